"""`opctl import` of OProfile's sessions."""

import errno
import os
import shutil
from collections import Counter

import pytest

import opctl
from opcore.store import journal
from tests.support import oldsessions as old
from tests.support.binaries import functions_of
from tests.support.oldsessions import APP, CHECKSUM, LIBRARY, MAIN, RELAX, SOLVE
from tests.support.programs import run


@pytest.fixture
def heat(tmp_path):
    return old.unpack_heat(tmp_path / "root")


@pytest.fixture
def take(capfd, tmp_path, heat):
    """Imports into tmp_path/store."""

    def take(path, *words, root=tmp_path / "root"):
        words += ("--root", root) if root else ()
        return old.call(capfd, "opctl", "import", path, "--session-dir", tmp_path / "store", *words)

    return take


@pytest.fixture
def stored(tmp_path):
    def stored(by):
        counts = Counter()
        for row in opctl.load(tmp_path / "store").rows(by):
            values = tuple(row[name] for name in by.split(","))
            counts[values if values[1:] else values[0]] += row["samples"]
        return counts

    return stored


def callers(store, function):
    (row,) = opctl.load(store).calls(function)["rows"]
    return {call["symbol"]: call["samples"] for call in row["callers"]}


def test_names_and_calls_outlast_the_binaries(take, stored, heat, tmp_path):
    assert take(heat / "oprofile_data") == (0, "", "")
    shutil.rmtree(heat)

    assert stored("app,symbol") == {
        (APP, "relax"): 655,
        (APP, "residual"): 178,
        (APP, "checksum"): 133,
    }
    assert callers(tmp_path / "store", "solve") == {"main": 833}
    assert opctl.load(tmp_path / "store").rows("event")[0]["events"] == 966 * 1_000_000


@pytest.mark.parametrize(
    "how",
    [{}, {"version": 0x12}, {"order": ">"}, {"version": 0x12, "order": ">"}, {"is_32_bit": True}],
    ids=str,
)
def test_each_layout_gives_the_same_counts(take, stored, tmp_path, how):
    # A count that outgrew its node goes on in another.
    old.write(tmp_path / "old", APP, [(CHECKSUM, 2**32 - 1), (MAIN, 3), (CHECKSUM, 5)], **how)
    if how.get("is_32_bit"):
        assert "32-bit" in take(tmp_path / "old").err
        (tmp_path / "old" / "abi").write_text(old.I386_ABI)

    assert take(tmp_path / "old").status == 0
    assert stored("symbol") == {"checksum": 2**32 + 4, "main": 3}


def test_older_session_is_read_beside_the_abi_of_a_newer_release(take, stored, heat):
    old.write(heat / "oprofile_data", APP, {MAIN: 3}, version=0x12, session="saved")

    assert "--from-session chooses saved" in take(heat / "oprofile_data").err
    assert take(heat / "oprofile_data" / "samples" / "saved").status == 0
    assert stored("symbol") == {"main": 3}


def test_separation_and_events_are_kept(take, stored, tmp_path):
    for samples, leaf in enumerate(("{}.7.7.0", "{}.7.8.1", "MISSES.50.65.9.9.1"), 1):
        old.write(tmp_path / "old", APP, {MAIN: samples}, leaf=leaf)

    take(tmp_path / "old")

    assert stored("event,pid,thread,cpu") == {
        ("CYCLES", 7, 7, 0): 1,
        ("CYCLES", 7, 8, 1): 2,
        ("MISSES:0x41", 9, 9, 1): 3,
    }


def test_binary_that_is_not_the_sampled_one_gives_no_names(take, stored, heat):
    os.utime(heat / "libgrid.so", (0, old.HEAT_MTIME + 1))

    result = take(heat / "oprofile_data")

    assert f"{LIBRARY} gets no names" in result.err
    names = stored("symbol")
    assert names.pop("checksum") == 133
    assert all(name.startswith("libgrid.so+0x") for name in names)
    assert names.total() == 833


def test_call_at_the_end_of_a_function_is_not_given_to_the_next(take, tmp_path):
    # solve ends where main begins, so that is where a last call of it would return to.
    old.write(tmp_path / "old", LIBRARY, {RELAX: 4})
    old.write(tmp_path / "old", APP, {MAIN << 32 | RELAX: 4}, callee=LIBRARY)
    old.write(tmp_path / "old", APP, {(CHECKSUM + 9) << 32 | MAIN: 4}, callee=APP)

    take(tmp_path / "old")

    assert callers(tmp_path / "store", "relax") == {"solve": 4}
    assert callers(tmp_path / "store", "solve") == {"checksum": 4}


def test_kernel_modules_and_regions(take, stored, tmp_path):
    vmlinux = tmp_path / "root" / "vmlinux-1"
    (tmp_path / "k.c").write_text("void _stext(void) {} void schedule(void) {}")
    run("cc", "-nostdlib", "-static", "-Wl,-e,_stext", "-o", vmlinux, tmp_path / "k.c")
    os.utime(vmlinux, (0, old.HEAT_MTIME))
    at = functions_of(vmlinux)
    schedule, place = at["schedule"][0] - at["_stext"][0], tmp_path / "old"
    old.write(place, "/vmlinux-1", {schedule: 1}, kernel=(1, 0))
    old.write(place, APP, {SOLVE << 32 | schedule: 1}, callee="/vmlinux-1", kernel=(0, 1))
    old.write(place, "{kern}/no-vmlinux", {2**64 - 9: 2}, app="{kern}/no-vmlinux", kernel=(1, 0))
    old.write(place, "{kern}/snd-hda", {16: 3}, kernel=(1, 0), mtime=0)
    old.write(place, "{anon:anon}/7.0x7000.0x8000", {16: 4}, mtime=0)
    old.write(place, "{anon:[vdso]}/7.0x9000.0xa000", {16: 5}, mtime=0)

    assert take(place).status == 0

    assert stored("app,image,symbol") == {
        (APP, "[kernel]", "schedule"): 1,
        ("[kernel]", "[kernel]", "[kernel]+0x0"): 2,
        (APP, "[snd_hda]", "[snd_hda]+0x10"): 3,
        (APP, "[anon]", "[anon]+0x7010"): 4,
        (APP, "[vdso]", "[vdso]+0x10"): 5,
    }
    assert callers(tmp_path / "store", "schedule") == {"solve": 1}


def test_oparchive_tree_is_its_own_root(take, stored, heat, tmp_path):
    shutil.move(heat / "oprofile_data", tmp_path / "root" / "var" / "lib" / "oprofile")

    assert take(tmp_path / "root", root=None).status == 0
    assert stored("symbol")["relax"] == 655


def test_same_data_is_not_imported_twice(take, heat, tmp_path):
    take(heat / "oprofile_data")

    copy = shutil.copytree(heat / "oprofile_data", tmp_path / "copy")

    assert "was already imported" in take(copy).err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is truncated: it ends in its header"),
        (lambda data: data[:90], "is truncated: it ends in its header"),
        (lambda data: data[:-1], "is truncated: it has 2,663 of 2,664 bytes"),
        (lambda data: b"\x7fELF" + data[4:], "is not a sample file of OProfile"),
        (lambda data: data[:4] + b"\x11" + data[5:], "has OProfile's format 0x11"),
        (lambda data: data[:76] + b"\xff" + data[77:], "is damaged"),
    ],
)
def test_bad_file_is_named_and_the_store_stays_as_it_was(take, heat, tmp_path, damage, cause):
    def content():
        return {p: p.is_file() and p.read_bytes() for p in (tmp_path / "store").rglob("*")}

    take(old.write(tmp_path / "first", APP, {MAIN: 1}) and tmp_path / "first")
    before = content()
    path = max((heat / "oprofile_data").rglob("CPU_CLK*"))
    path.write_bytes(damage(path.read_bytes()))

    result = take(heat / "oprofile_data")

    assert result.status == 1
    assert f"{path} {cause}" in result.err
    assert content() == before


def test_folder_of_something_else_is_refused(take, heat, tmp_path):
    assert "holds no samples of OProfile's" in take(heat / "expected").err
    assert "did you mean current?" in take(heat / "oprofile_data", "--from-session", "curent").err
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("refused", ["previous", "current", ".importing"])
def test_rename_that_fails_leaves_each_session_its_name(take, heat, tmp_path, monkeypatch, refused):
    def journals():
        sessions = (tmp_path / "store/samples").iterdir()
        return {folder.name: (folder / journal.FILE_NAME).read_bytes() for folder in sessions}

    def rename(source, target, **places):
        if source == refused:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(source, target, **places)

    for _ in range(2):
        take(heat / "oprofile_data", "--force")
    before, real = journals(), os.rename
    monkeypatch.setattr(os, "rename", rename)

    assert take(heat / "oprofile_data", "--force")[0] == 1
    assert journals() == before
    assert set(before) == {"current", "previous"}


def rewritten(path, mtime_ns):
    """As by `cp -p`, of a file with that time."""
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(mtime_ns, mtime_ns))


def after_the_next_tick(folder):
    """Return a file's time once that has moved on from the time of all that was written so far."""
    (probe := folder / "probe").touch()
    before = probe.stat().st_mtime_ns
    while probe.stat().st_mtime_ns <= before:
        probe.touch()
    return probe.stat().st_mtime_ns


@pytest.mark.parametrize("version", [0x12, 0x13])
@pytest.mark.parametrize("how", ["cp", "cp -p"])
def test_binary_that_changed_while_samples_were_added_gives_no_names(
    take, stored, heat, tmp_path, how, version
):
    old.write(tmp_path / "old", APP, {MAIN: 3}, version=version)
    now_ns = after_the_next_tick(tmp_path)
    mtime_ns = now_ns if how == "cp" else 10**18
    rewritten(heat / "heat", mtime_ns)
    # OProfile opens the file again, and puts the new time over the old.
    old.write(tmp_path / "old", APP, {MAIN: 5}, version=version, mtime=mtime_ns // 10**9)

    assert "was changed after OProfile had begun" in take(tmp_path / "old").err
    assert "main" not in stored("symbol")


def test_binary_that_was_rebuilt_within_the_same_second_gives_no_names(take, stored, heat):
    second_ns = old.HEAT_MTIME * 10**9
    for path in (heat / "oprofile_data").rglob("CPU_CLK*"):
        os.utime(path, ns=(second_ns + 300_000_000,) * 2)
    rewritten(heat / "heat", second_ns + 600_000_000)

    take(heat / "oprofile_data")

    assert ("checksum" in stored("symbol"), stored("symbol")["relax"]) == (False, 655)


def test_binary_that_was_built_just_before_the_session_keeps_its_names(
    take, stored, heat, tmp_path
):
    rewritten(heat / "heat", mtime_ns := after_the_next_tick(tmp_path))
    after_the_next_tick(tmp_path)
    old.write(tmp_path / "old", APP, {MAIN: 3}, mtime=mtime_ns // 10**9)

    assert take(tmp_path / "old").err == ""
    assert stored("symbol") == {"main": 3}


def test_session_with_parts_is_set_aside_whole_and_hides_no_repeat(take, heat, tmp_path):
    samples = tmp_path / "store" / "samples"
    take(heat / "oprofile_data", "--session", "saved")
    shutil.copytree(samples / "saved", samples / "current" / "parts" / "node-1")
    old.write(tmp_path / "old", APP, {MAIN: 3})

    assert "already imported, as the session 'saved'" in take(heat / "oprofile_data").err
    assert take(tmp_path / "old").status == 0
    assert opctl.load(tmp_path / "store", session="previous").rows("event")[0]["samples"] == 966


def test_import_takes_no_name_of_a_session_that_another_host_keeps(take, stored, heat, tmp_path):
    take(heat / "oprofile_data")
    other = tmp_path / "store" / "hosts" / "node-2"
    other.mkdir(parents=True)
    for name in ("samples", "images"):
        (tmp_path / "store" / name).rename(other / name)
    old.write(tmp_path / "old", APP, {MAIN: 3})

    assert "--session old" in take(tmp_path / "old").err
    assert stored("symbol").total() == 966
