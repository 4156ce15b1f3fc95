"""--guest-kallsyms and --image, on stores with samples from virtual machines."""

import pytest

import opctl
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, counts, writing

TEXT, MODULES = 0xFFFFFFFF_9A000000, 0xFFFFFFFF_C0400000
SLIDE = 0x4000000
QEMU = "/usr/bin/qemu-system-x86_64"
KERNEL = [
    (0x000, "T _stext"),
    (0x100, "T schedule"),
    (0x200, "T __memcpy"),
    (0x200, "T memcpy"),
    (0x300, "T _etext"),
    (0x400, "D jiffies"),
]
# As the kernel lists them: in no order.
OUTSIDE = [
    (0x8000, "t virtnet_poll\t[virtio_net]"),
    (0x0080, "t ext4_write\t[ext4]"),
    (0x0000, "T ext4_read\t[ext4]"),
    (0x3000, "d ext4_table\t[ext4]"),
    (0x8100, "t bpf_prog_1\t[bpf]"),
]


def kallsyms(text=TEXT):
    placed = [(text + at, rest) for at, rest in KERNEL]
    placed += [(MODULES + at, rest) for at, rest in OUTSIDE]
    return "".join(f"{address:016x} {rest}\n" for address, rest in [(0, "A percpu"), *placed])


def vm(pid, addresses, side="kernel", **key):
    return counts(f"[guest-{side}:{pid}]", addresses, app=QEMU, pid=pid, guest=str(pid), **key)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="kallsyms"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def stored(tmp_path):
    def write(series, name="store", host="node1"):
        with writing(tmp_path / name) as store:
            store.begin(host=host)
            store.flush(series)
        return Opctl(tmp_path / name)

    return write


@pytest.fixture
def two_vms(stored):
    return stored(
        vm(7, {TEXT + 0x100: 1})
        | vm(7, {0x401000: 2}, "user")
        | vm(70, {TEXT + SLIDE + 0x200: 4})
        | vm(70, {0x401000: 8}, "user")
        | counts("[hypervisor]", {0x10: 16})
        | counts(QEMU, {0x10: 32})
    )


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_functions_of_the_kernel_and_its_modules_are_named(stored, saved, ending):
    in_modules = {MODULES + 0x7F: 3, MODULES + 0x80: 4, MODULES + 0x80FF: 5}
    cli = stored(vm(7, {TEXT + 0x1FF: 1, TEXT + 0x2FF: 2} | in_modules))

    report = cli.json("report", "-l", "--guest-kallsyms", saved(kallsyms().replace("\n", ending)))

    named = {row["symbol"]: row["samples"] for row in report["rows"]}
    assert named == {"schedule": 1, "memcpy": 2, "ext4_read": 3, "ext4_write": 4, "virtnet_poll": 5}
    assert report["warnings"] == []


def test_file_sorted_by_name_gives_the_same_names(stored, saved):
    by_name = sorted(kallsyms().splitlines(keepends=True), key=lambda line: line.split()[2])
    cli = stored(vm(7, {TEXT + 0x100: 1, TEXT + 0x200: 2}))

    found = cli.stored("symbol", guest_kallsyms=saved("".join(by_name)))

    assert found == {"schedule": 1, "memcpy": 2}


@pytest.mark.parametrize(
    "address",
    [0, TEXT - 1, TEXT + 0x300, TEXT + 0x400, 2**64 - 1]
    + [MODULES + offset for offset in (-1, 0x1000, 0x3000, 0x7FFF, 0x8100, 0x9000)],
    ids=hex,
)
def test_address_outside_every_function_stays_unnamed(stored, saved, address):
    cli = stored(vm(7, {TEXT + 0x100: 99, address: 1}))

    found = cli.stored("symbol", guest_kallsyms=saved(kallsyms()))

    assert found == {"schedule": 99, f"[guest-kernel:7]+{address:#x}": 1}


def test_only_the_guests_kernel_is_named_from_the_file(stored, saved):
    at = {TEXT + 0x100: 1}
    cli = stored(vm(7, at) | vm(7, at, "user") | counts("[hypervisor]", at))

    assert set(cli.stored("symbol,line", guest_kallsyms=saved(kallsyms()))) == {
        (name, f"??:0 ({name})")
        for name in ("schedule", f"[guest-user:7]+{min(at):#x}", f"[hypervisor]+{min(at):#x}")
    }


def test_guest_has_no_names_without_a_file(stored):
    profile = opctl.load(stored(vm(7, {0x100: 1})).session_dir)

    assert [row["symbol"] for row in profile.rows("symbol")] == ["[guest-kernel:7]+0x100"]
    assert profile.warnings == []


def test_each_vm_takes_its_own_file(two_vms, saved):
    given = [f"7={saved(kallsyms(), 'a=b')}", f"70={saved(kallsyms(TEXT + SLIDE))}"]

    both = two_vms.stored("symbol", image="[guest-kernel]", guest_kallsyms=given)
    first = two_vms.stored("symbol", image="[guest-kernel]", guest_kallsyms=given[0])
    selected = two_vms.stored("symbol", image="[guest-kernel:7]", guest_kallsyms=given)

    assert both == {"schedule": 1, "memcpy": 4}
    assert first == {"schedule": 1, f"[guest-kernel:70]+{TEXT + SLIDE + 0x200:#x}": 4}
    assert selected == {"schedule": 1}


@pytest.mark.parametrize(
    ("image", "total"),
    [
        ("[guest-kernel]", 1 + 4),
        ("[guest-user]", 2 + 8),
        ("[guest-kernel:7]", 1),
        ("[guest-kernel:70],[guest-user:70]", 4 + 8),
        ("[hypervisor]", 16),
        (QEMU, 1 + 2 + 4 + 8 + 32),
    ],
)
def test_image_selects_every_vm_or_one(two_vms, image, total):
    assert two_vms.json("report", "--image", image)["total"] == total


@pytest.mark.parametrize("command", ["report", "annotate"])
def test_file_without_a_pid_is_refused_among_several_vms(two_vms, saved, command):
    result = two_vms.attempt(command, "--guest-kallsyms", saved(kallsyms()))

    assert_refused(result, 1, "VMs: 7, 70", "--guest-kallsyms 7=")


def test_file_without_a_pid_is_for_the_one_selected_vm(two_vms, saved):
    found = two_vms.stored("symbol", image="[guest-kernel:7]", guest_kallsyms=saved(kallsyms()))

    assert found == {"schedule": 1}


def test_diff_counts_the_vms_of_both_sides(stored, saved):
    old, new = (stored(vm(pid, {TEXT + 0x100: 5}), f"store{pid}") for pid in (7, 8))
    sides, file = (old.session_dir, new.session_dir), saved(kallsyms())
    each = [f"--guest-kallsyms={pid}={file}" for pid in (7, 8)]

    assert_refused(old.attempt("diff", *sides, "--guest-kallsyms", file), 1, "VMs: 7, 8")
    rows = old.json("diff", *sides, "--by", "symbol", *each)["rows"]
    assert [row["symbol"] for row in rows] == ["schedule"]


def test_unknown_pid_is_refused(two_vms, saved):
    result = two_vms.attempt("report", "--guest-kallsyms", f"8={saved(kallsyms())}")

    assert_refused(result, 1, "no samples", "7, 70")


def test_profile_without_guests_is_refused(stored, saved):
    result = stored(counts(QEMU, {0: 1})).attempt("report", "--guest-kallsyms", saved(kallsyms()))

    assert_refused(result, 1, "no sample was taken in a guest")


@pytest.mark.parametrize("given", [["7=a", "7=b"], ["a", "b"], ["7=a", "b"], ["7="]])
def test_one_file_for_each_vm(two_vms, given):
    result = two_vms.attempt("report", *(f"--guest-kallsyms={text}" for text in given))

    assert_refused(result, 2, "PID=FILE")


def test_one_pid_on_two_hosts_is_two_vms(stored, saved):
    stores = [stored(vm(7, {TEXT + 0x100: 1}), host, host).session_dir for host in "ab"]
    given = f"7={saved(kallsyms())}"

    with pytest.raises(opctl.OpctlError, match="pid 7 on a, b"):
        opctl.load(stores, guest_kallsyms=given)
    (row,) = opctl.load(stores, guest_kallsyms=given, host="a").rows("symbol")
    assert row["symbol"] == "schedule"


def test_reused_pid_is_two_vms(stored, saved):
    at = {TEXT + 0x100: 1}
    cli = stored(
        vm(7, at, process_start_ns=MINUTE)
        | vm(7, at, process_start_ns=2 * MINUTE, start=NOON + MINUTE)
    )

    result = cli.attempt("report", "--guest-kallsyms", saved(kallsyms()))

    assert_refused(result, 1, "at different times", "--since")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("".join(f"{0:016x} {rest}\n" for _, rest in KERNEL), "only zeros"),
        ("", "not a whole kallsyms"),
        (kallsyms().partition(f"{TEXT + 0x300:x}")[0], "not a whole kallsyms"),
        ("\x7fELF\2\1\1\0" * 1000, "line 1 is not a symbol"),
        (kallsyms().replace("T schedule", "T sche[ 12.5] eth0: up"), "line 3 is not a symbol"),
    ],
    ids=["hidden", "empty", "truncated", "binary", "garbled"],
)
def test_unusable_file_is_refused_with_the_cure(two_vms, saved, text, cause):
    result = two_vms.attempt("report", "--guest-kallsyms", f"7={saved(text)}")

    assert_refused(result, 1, cause, "sudo cat /proc/kallsyms")


@pytest.mark.parametrize("name", ["missing", "store"])
def test_unreadable_file_is_refused(two_vms, tmp_path, name):
    result = two_vms.attempt("report", "--guest-kallsyms", f"7={tmp_path / name}")

    assert_refused(result, 1, "cannot be read")


def test_file_of_another_boot_names_nothing_even_where_modules_overlap(stored, saved):
    cli = stored(vm(7, {TEXT + SLIDE + 0x100: 99, TEXT + 0x100: 1, MODULES: 900}))

    result = cli.attempt("report", "-l", "--guest-kallsyms", saved(kallsyms()))

    assert result.returncode == 0
    assert "[guest-kernel:7] has no names: only 1%" in result.stderr
    assert "KASLR" in result.stderr
    assert "schedule" not in result.stdout
    assert "ext4_read" not in result.stdout


def test_guest_that_rebooted_half_way_is_named_with_a_warning(stored, saved):
    cli = stored(vm(7, {TEXT + SLIDE + 0x100: 50, TEXT + 0x100: 50}))

    report = cli.json("report", "-l", "--guest-kallsyms", saved(kallsyms()))

    assert "schedule" in {row["symbol"] for row in report["rows"]}
    (warning,) = report["warnings"]
    assert "may have wrong names: only 50%" in warning
