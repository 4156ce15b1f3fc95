"""`opctl import` on what the real perf records, beside `perf report` on the same file."""

import json
import os
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import opctl
from opcore.store import access, layout
from tests.support import perffiles, replay
from tests.support.command import ALICE, OPCTL
from tests.support.perfdata import at_home, by_image, opctl_report, perf_report, record
from tests.support.programs import compile_c, compile_plugin, run, waiting
from tests.support.users import User

pytestmark = [
    pytest.mark.needs_perf,
    pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed"),
]
OWN_FUNCTIONS = ("in_", "hot", "cold", "touch", "spin", "jitted")


def storm(mode, count):
    def build(folder):
        # Both lie at the same addresses, so a sample that is put in the wrong one is misnamed.
        flags = "storm.c", "-pthread", "-ldl", "-no-pie"
        one, other = (compile_c(folder / n, *flags, f"-DNAME=in_{n}") for n in ("one", "other"))
        if mode == "load":
            return one, mode, count, *(compile_plugin(folder / f"{n}.so", f"in_{n}") for n in "abc")
        return one, mode, count, other, one

    return build


def program(source, *flags, arguments=()):
    def build(folder):
        if "-m32" in flags and os.uname().machine != "x86_64":
            pytest.skip("only x86-64 can be relied on to run 32-bit programs")
        return compile_c(folder / "program", source, *flags), *arguments

    return build


THREADS = program("family.c", "-pthread", arguments=["threads"])
CASES = {
    "threads": (THREADS, "--threads"),
    "first thread ends": (program("family.c", "-pthread", arguments=["headless"]), ""),
    "exec storm": (storm("exec", 150), ""),
    "exec from a thread": (storm("relay", 40), "-g -o -"),
    "dlopen storm": (storm("load", 400), "-z"),
    "jit": (program("jit.c", arguments=[5, "late"]), ""),
    "32-bit": (program("clock.c", "-m32"), ""),
    "static": (program("spin.c", "-static", arguments=[0.2]), "--buildid-mmap"),
    "no build ID": (program("spin.c", "-Wl,--build-id=none", arguments=[0.2]), "--per-thread"),
    "kernel, and events": (program("faults.c"), "-e cpu-clock:k,page-faults/period=7/ -d -W -g"),
    "group": (program("faults.c"), "-e {cpu-clock,page-faults}:S"),
}


def imported(cli, data, *options):
    return json.loads(cli("import", "--json", data, *options, env=at_home(data.parent)))


def recorded_and_reported(folder, command, options):
    """perf 6.1 now and then crashes on its own record of an exec from a thread. Record anew."""
    data = record(folder, command, *options)
    try:
        return data, perf_report(data)
    except subprocess.CalledProcessError as error:
        if error.returncode != -signal.SIGSEGV:
            raise
    data = record(folder, command, *options)
    return data, perf_report(data)


@pytest.fixture(scope="module")
def kernel_aliases():
    """A function that maps a kernel symbol to one name for all that share its address."""
    leader, first_at = {}, {}

    def find(name):
        while name in leader:
            name = leader[name]
        return name

    for line in Path("/proc/kallsyms").read_text().splitlines():
        address, _, name = line.split()[:3]
        if find(first := first_at.setdefault(address, name)) != find(name):
            leader[find(name)] = find(first)
    return find


@pytest.mark.parametrize("case", CASES)
def test_counts_equal_those_of_perf_report(cli, scratch, kernel_aliases, case):
    build, options = CASES[case]
    data, reported = recorded_and_reported(scratch, build(scratch), options.split())
    imported(cli, data, "--separate", "process")

    def comparable(counts):
        """perf picks other aliases and misnames PLT stubs, so elsewhere only the images agree."""
        named = Counter()
        for (image, symbol), samples in counts.items():
            if image == "[kernel]" and symbol and not symbol.startswith(("__pfx_", "__cfi_")):
                # opctl tells static functions of one name apart, as `get_file [0x6ee680]`.
                named[image, kernel_aliases(symbol.partition(" [0x")[0])] += samples
            elif symbol and symbol.startswith(OWN_FUNCTIONS):
                named[image, symbol] += samples
        return sorted(by_image(counts).items()), sorted(named.items())

    theirs = sorted(map(comparable, reported))
    assert sorted(map(comparable, opctl_report(cli.session_dir))) == theirs
    assert all(named for _, named in theirs)
    assert cli.json("verify")["ok"]
    for row in opctl.load(cli.session_dir).rows("image,pid") if case == "jit" else ():
        Path(f"/tmp/perf-{row['pid']}.map").unlink(missing_ok=True)


def test_process_that_was_running_before_perf_is_named(cli, scratch, spin):
    with waiting(spin, 1000, "wait") as running:
        print(file=running.process.stdin, flush=True)
        busy = f'n() {{ cut -d" " -f14 /proc/{running.pid}/stat; }}; end=$(($(n) + 20))'
        busy += "; while [ $(n) -lt $end ]; do sleep 0.05; done"
        data = record(scratch, ["sh", "-c", busy], "-p", running.pid)
    imported(cli, data)

    (theirs,) = perf_report(data)
    assert cli.stored("app,symbol")[str(spin), "hot"] == theirs["spin", "hot"] > 0


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-O0 -fno-omit-frame-pointer", "-g"),
        ("-O2 -fomit-frame-pointer", "--call-graph dwarf,4096 -F 999"),
        ("-O2 -fomit-frame-pointer", "--call-graph dwarf,4096 -F 999 -z"),
    ],
)
def test_callers_get_the_samples_of_what_they_call(cli, scratch, flags, options):
    flags = *flags.split(), "-fno-optimize-sibling-calls"
    spin = compile_c(scratch / "spin", "spin.c", *flags)
    imported(cli, record(scratch, [spin, 0.3], *options.split()))

    stacks = Counter()
    for line in cli("export", "--format", "folded", "-o", "-").splitlines():
        frames, samples = line.rsplit(" ", 1)
        stacks[frames] += int(samples)
    in_hot = {frames: n for frames, n in stacks.items() if frames.endswith(";hot")}
    assert sum(in_hot.values()) == cli.stored("symbol")["hot"] > 0
    # A frame pointer is not set up yet at a function's first instructions.
    assert sum(n for frames, n in in_hot.items() if ";main;" not in frames) <= 2 * (options == "-g")


@pytest.mark.parametrize("options", ["", "-N", "-z", "-o -"])
@pytest.mark.parametrize("how", ["cp", "cp -p", "mv"])
def test_file_that_has_taken_the_path_since_gives_no_names(cli, scratch, options, how):
    impostor = compile_c(scratch / "impostor", "spin.c", "-DHOT=impostor")
    spin = compile_c(scratch / "spin", "spin.c")
    data = record(scratch, [spin, 0.05], *options.split())
    run(*how.split(), impostor, spin)
    imported(cli, data)

    symbols = cli.stored("symbol")
    assert "impostor" not in symbols
    # perf's cache holds a hard link, which only `mv` leaves as it was.
    assert ("hot" in symbols) == (options == "" and how == "mv")


@pytest.mark.parametrize("how", ["cp", "mv"])
def test_program_that_is_replaced_while_perf_runs_is_not_misnamed(cli, scratch, how):
    compile_c(scratch / "impostor", "spin.c", "-DHOT=impostor")
    compile_c(scratch / "spin", "spin.c")
    script = f"./spin 0.1; sleep 0.05; {how} impostor spin; ./spin 0.1"
    data = record(scratch, ["sh", "-c", script], "-N", "-k", "monotonic")
    imported(cli, data, "--separate", "process")

    named = {pid for pid, symbol in cli.stored("pid,symbol") if symbol == "impostor"}
    ran = {pid for pid, image in cli.stored("pid,image") if image.endswith("/spin")}
    assert len(ran) == 2
    assert len(named) <= 1


@pytest.mark.parametrize(("how", "options"), [("mv", []), ("mv", ["-N"]), ("cp -p", ["-N"])])
def test_older_file_that_takes_the_path_before_perf_ends_gives_no_names(cli, scratch, how, options):
    os.utime(compile_c(scratch / "impostor", "spin.c", "-DHOT=impostor"), (1, 1))
    compile_c(scratch / "spin", "spin.c")
    script = f"./spin 0.1; sleep 0.05; {how} impostor spin"
    imported(cli, record(scratch, ["sh", "-c", script], *options, "-k", "monotonic"))

    assert cli.stored("image")[str(scratch / "spin")] > 0
    assert "impostor" not in cli.stored("symbol")


def test_file_of_the_host_gives_no_names_to_a_container_that_has_ended(cli, scratch):
    compile_c(scratch / "spin", "spin.c", "-DHOT=impostor")
    compile_c(scratch / "inside", "spin.c")
    script = "mount --bind inside spin && ./spin 0.1"
    imported(cli, record(scratch, ["unshare", "--mount", "sh", "-c", script]))

    assert cli.stored("image")[str(scratch / "spin")] > 0
    assert "impostor" not in cli.stored("symbol")


def test_names_outlive_the_binary_and_root_finds_one_that_has_moved(cli, scratch):
    spin = compile_c(scratch / "spin", "spin.c")
    data = record(scratch, [spin, 0.05], "-N")
    moved = scratch / "root" / spin.relative_to("/")
    moved.parent.mkdir(parents=True)
    spin.rename(moved)
    imported(cli, data, "--root", scratch / "root")
    moved.unlink()

    assert cli.stored("symbol")["hot"] > 0


@pytest.mark.parametrize(("option", "is_told"), [("--no-timestamp", True), ("--per-thread", False)])
def test_records_that_cannot_be_put_in_order_are_told_of(cli, scratch, spin, option, is_told):
    warnings = imported(cli, record(scratch, [spin, 0.05], option))["warnings"]

    assert any("have no times" in warning for warning in warnings) == is_told


def test_perf_can_be_piped_in(cli, scratch, spin):
    line = f"perf record -q -e cpu-clock -o - -- {spin} 0.1 | {OPCTL} import - && {OPCTL} report -l"
    environment = {k: v for k, v in at_home(scratch).items() if k != "OPCTL_SESSION_DIR"}

    assert " hot" in run("sh", "-c", line, cwd=scratch, env=environment)


def made_up(folder, samples, name="perf.data"):
    listed = (replay.sample(20 + n, 7, 0x1010) for n in range(samples))
    (folder / name).write_bytes(perffiles.in_file_mode(replay.launch(10, 7, "/a"), *listed))
    return folder / name


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_import_becomes_current_once_and_the_journal_says_whence(cli, scratch):
    first = made_up(scratch, 3, "first")
    imported(cli, first)
    imported(cli, made_up(scratch, 5))
    before = contents(cli.session_dir)

    again = cli.attempt("import", shutil.copy(first, scratch / "copy"))

    assert again.returncode == 1
    assert "already imported, as the session 'previous'" in again.stderr
    assert contents(cli.session_dir) == before
    assert imported(cli, first, "--force", "--session", "twin")["session"] == "twin"
    totals = [cli.stored("host", session=name) for name in ("current", "previous", "twin")]
    assert totals == [{"elsewhere": 5}, {"elsewhere": 3}, {"elsewhere": 3}]
    with access.open_for_reading(str(cli.session_dir)) as root:
        entry = layout.read_journal(layout.open_session(root, "twin")).entries[0]
    assert (entry.kind, entry.profiler, entry.path) == (
        "import",
        "perf",
        bytes(first),
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:300], "is truncated"),
        (lambda data: data[:5], "is truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: b"\x1f\x8b" + data, "gzip"),
        (lambda data: b"# samples\n", "not a perf.data file"),
    ],
)
def test_failure_makes_no_store_and_changes_none(cli, scratch, damage, cause):
    bad = scratch / "bad"
    bad.write_bytes(damage(made_up(scratch, 3).read_bytes()))

    refusal = cli.attempt("import", bad)
    assert (refusal.returncode, cause in refusal.stderr) == (1, True)
    assert not cli.session_dir.exists()

    imported(cli, scratch / "perf.data")
    before = contents(cli.session_dir)
    assert cli.attempt("import", bad).returncode == 1
    assert contents(cli.session_dir) == before


def test_store_that_fills_up_is_left_as_it_was(cli, scratch, spin):
    data, small = record(scratch, [spin, 0.05]), made_up(scratch, 3, "small")
    cli.session_dir.mkdir()
    line = f"""
        mount -t tmpfs -o size=24k,mode=700 none $1 && {OPCTL} import --session-dir $1 {small} &&
        find $1 -type f > before && ! {OPCTL} import --session-dir $1 {data} 2> said &&
        find $1 -type f > after"""
    subprocess.run(
        ["unshare", "-m", "sh", "-c", line, "sh", cli.session_dir], cwd=scratch, check=True
    )

    assert "No space left" in (scratch / "said").read_text()
    assert (scratch / "after").read_text() == (scratch / "before").read_text()


def test_beside_a_daemon_it_is_a_session_of_its_own(cli, scratch, spin):
    data = record(scratch, [spin, 0.05])
    cli.start()

    told = cli.attempt("import", data, env=at_home(scratch))
    cli("reset")

    assert "--session perf.data" in told.stderr
    assert cli.stored("symbol", session="perf.data")["hot"] > 0
    assert cli.json("verify")["ok"]
    assert (
        "a daemon is recording"
        in cli.attempt("import", data, "--force", "--session=current").stderr
    )


def test_ordinary_user_imports_into_a_store_of_their_own_and_not_into_roots(cli, scratch, spin):
    data = record(scratch, [spin, 0.05])
    imported(cli, data)
    data.chmod(0o644)
    alice = User(ALICE, scratch)

    alice("import", data)

    assert " hot" in alice("report", "-l")
    refusal = alice.attempt("import", data, "--session-dir", cli.session_dir)
    assert (refusal.returncode, "--session-dir" in refusal.stderr) == (1, True)
