"""`opctl doctor`, with each obstacle really in the way of the test's own processes."""

import errno
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from opcollect.perf import probes, refusals
from opcore.diagnosis.installation import architecture_of
from opctl.cli import COMMANDS
from tests.support import perffiles, replay
from tests.support.checks import assert_refused
from tests.support.command import ALICE, OPCTL, OPCTLD, unprivileged
from tests.support.programs import compile_c, run, waiting

pytestmark = pytest.mark.needs_perf
# Locked memory is charged by uid, so this one is used by no other test.
CAROL = 61003
PACKAGES = "opcore", "opcollect", "opctld", "opanalysis", "opctl", "oprofile"
HOG = """
import contextlib, mmap
from opcollect.events.event import DUMMY
from opcollect.perf import syscalls
rings = []
for pages in (128, 16, 1):
    with contextlib.suppress(PermissionError):
        while True:
            event = syscalls.perf_event_open(DUMMY, 0, -1)
            rings.append(mmap.mmap(event, (pages + 1) * mmap.PAGESIZE))
print("ready", flush=True)
input()
"""
needs_perf_for_users = pytest.mark.skipif(
    refusals.sysctl("perf_event_paranoid") not in (1, 2),
    reason="needs a perf_event_paranoid that allows ordinary users their own processes alone",
)


def checks_in(result):
    report = json.loads(result.stdout)
    has_failed = any(check["status"] == "failed" for check in report["checks"])
    assert (result.returncode, report["ok"], result.stderr) == (has_failed, not has_failed, "")
    return {check["check"]: check for check in report["checks"]}


def doctor(cli, prefix=()):
    return checks_in(cli.attempt("doctor", "--json", prefix=prefix))


def start(cli, prefix=()):
    return cli.attempt("start", "--image", cli.own_images, prefix=prefix)


def assert_fails_as(result, check):
    assert check["status"] == "failed"
    assert_refused(result, 1, check["message"], *check["cures"])
    assert " log" not in result.stderr


def with_file(scratch, target, text):
    """A prefix under which `target` holds this text, in a mount namespace of its own."""
    if not os.path.exists(target):
        pytest.skip(f"this machine has no {target}")
    (scratch / "stand-in").write_text(text)
    script = 'mount --bind "$0" "$1" && shift && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, scratch / "stand-in", target]


@pytest.fixture(scope="module")
def forbid(public):
    return compile_c(public / "forbid", "forbid.c")


class Installation:
    """A copy of opctl to damage, in an environment that links to this one's other packages."""

    def __init__(self, folder, cli):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.python, self.cli = folder / "bin/python", cli
        (self.packages,) = folder.glob("lib/python*/site-packages")
        for entry in Path(sysconfig.get_path("platlib")).iterdir():
            if entry.name not in PACKAGES and entry.suffix != ".pth":
                (self.packages / entry.name).symlink_to(entry)
        for name in PACKAGES:
            shutil.copytree(__import__(name).__path__[0], self.packages / name)

    def __call__(self, command, *arguments):
        line = [self.python, "-m", "opctl", command, "--session-dir", self.cli.session_dir]
        return subprocess.run([*line, *arguments], capture_output=True, text=True, cwd="/")

    def doctor(self):
        return checks_in(self("doctor", "--json"))

    def start(self):
        return self("start", "--image", self.cli.own_images)


@pytest.fixture
def copy(scratch, cli):
    return Installation(scratch / "venv", cli)


def test_sound_machine_passes_and_is_left_as_it_was(cli, scratch):
    checks = doctor(cli)

    for name in ("architecture", "daemon", "perf-events", "paranoid", "session-dir"):
        assert checks[name]["status"] == "ok"
    assert (checks["pmu"]["status"] == "ok") == (probes.default_event(199).name == "cycles")
    assert list(scratch.iterdir()) == []
    text = cli("doctor")
    assert "Profiling works" in text
    assert all(words in text for words in (checks["pmu"]["message"], *checks["pmu"]["cures"]))


def test_running_daemon_is_no_obstacle(cli):
    daemon = cli.start()

    assert "in use" in doctor(cli)["session-dir"]["message"]
    assert cli.client.status()["pid"] == daemon.pid


@pytest.mark.parametrize("event", ["cycles", "r00c0"])
def test_missing_pmu_is_explained_alike_by_start(cli, event):
    if not refusals.lacks_pmu():
        pytest.skip("this machine has a PMU")
    check = doctor(cli)["pmu"]

    result = cli.attempt("start", "--image", cli.own_images, "--event", event)

    assert_refused(result, 1, "--event cpu-clock", check["message"], *check["cures"])


@needs_perf_for_users
def test_ordinary_user_is_limited_but_can_profile(cli, scratch):
    os.chown(scratch, ALICE, ALICE)

    checks = doctor(cli, unprivileged(ALICE))

    assert checks["perf-events"]["status"] == checks["session-dir"]["status"] == "ok"
    assert checks["paranoid"]["status"] == "limited"
    assert "perf_event_paranoid" in checks["paranoid"]["message"]
    result = start(cli, unprivileged(ALICE))
    assert_refused(result, 1, "perf_event_paranoid", *checks["paranoid"]["cures"])


@needs_perf_for_users
def test_root_without_capabilities_is_told_which_it_lacks(cli):
    prefix = ["setpriv", "--bounding-set=-all,+dac_read_search"]

    assert "CAP_PERFMON" in doctor(cli, prefix)["paranoid"]["message"]
    assert_refused(start(cli, prefix), 1, "CAP_PERFMON")


@pytest.mark.parametrize("code", [errno.EPERM, errno.EACCES, errno.ENOSYS, 0])
def test_seccomp_filter(cli, forbid, code):
    prefix = ["prlimit", "--core=0", forbid, code]

    check = doctor(cli, prefix)["perf-events"]

    assert "seccomp" in check["message"]
    assert_fails_as(start(cli, prefix), check)
    assert_fails_as(cli.attempt("record", "--", "true", prefix=prefix), check)
    assert_fails_as(cli.attempt("stat", "--", "true", prefix=prefix), check)


def test_filter_that_kills_is_explained_by_commands_that_open_events_themselves(forbid, scratch):
    """With SIGCHLD ignored there is no status to learn it from, and no core may be left."""
    prefix = ["env", "--ignore-signal=CHLD", forbid, "0"]
    ophelp, ocount = (Path(OPCTL).with_name(name) for name in ("ophelp", "ocount"))

    for line in ([OPCTL, "events"], [ophelp], [ocount, "touch", "ran"]):
        result = subprocess.run([*prefix, *line], capture_output=True, text=True, cwd=scratch)
        assert_refused(result, 1, "seccomp")
    assert list(scratch.iterdir()) == []


def test_import_does_without_perfs_clock_under_a_filter_that_kills(cli, forbid, scratch):
    here = {3: perffiles.text(os.uname().nodename), 4: perffiles.text(os.uname().release)}
    records = replay.launch(10, 7, "/a"), replay.sample(20, 7, 0x1010)
    data = perffiles.in_file_mode(*records, machine=os.uname().machine, features=here)
    (scratch / "perf.data").write_bytes(data)

    result = cli.attempt("import", "--json", scratch / "perf.data", prefix=[forbid, 0])

    assert (result.returncode, json.loads(result.stdout)["samples"]) == (0, 1)


def test_seccomp_filter_is_not_taken_for_paranoid(cli, scratch, forbid):
    os.chown(scratch, ALICE, ALICE)

    result = start(cli, [*unprivileged(ALICE), forbid, errno.EPERM])

    assert_refused(result, 1, "seccomp")
    assert "paranoid" not in result.stderr


def test_paranoid_above_two_is_not_taken_for_a_filter(cli, scratch, forbid):
    os.chown(scratch, ALICE, ALICE)
    setting = with_file(scratch, "/proc/sys/kernel/perf_event_paranoid", "4\n")

    check = doctor(cli, [*setting, *unprivileged(ALICE), forbid, errno.EACCES])["perf-events"]

    assert (check["status"], check["message"]) == ("failed", "kernel.perf_event_paranoid is 4")


@pytest.mark.parametrize("limit", [7, 12, 14, 16, 19])
def test_too_few_descriptors(cli, limit):
    prefix = ["prlimit", f"--nofile={limit}"]

    check = next(check for check in doctor(cli, prefix).values() if check["status"] == "failed")

    assert "ulimit" in check["cures"][0]
    assert_refused(start(cli, prefix), 1, "ulimit", str(limit))


def test_few_descriptors_are_only_a_limit(cli):
    prefix = ["prlimit", f"--nofile={2 * os.cpu_count() + 64}"]

    assert doctor(cli, prefix)["descriptors"]["status"] == "limited"
    assert cli.attempt("record", "--", "true", prefix=prefix).returncode == 0


@needs_perf_for_users
def test_locked_memory_used_up_by_another_profiler(cli, scratch):
    os.chown(scratch, CAROL, CAROL)
    prefix = ["prlimit", "--memlock=0", *unprivileged(CAROL)]

    with waiting(*prefix, sys.executable, "-c", HOG):
        check = doctor(cli, prefix)["perf-events"]
        result = cli.attempt("record", "--", "true", prefix=prefix)

    assert "cannot lock memory" in check["message"]
    assert_fails_as(result, check)


def test_nmi_watchdog(cli, scratch):
    check = doctor(cli, with_file(scratch, "/proc/sys/kernel/nmi_watchdog", "1\n"))["nmi-watchdog"]

    assert ("no counter" if refusals.lacks_pmu() else "holds a counter") in check["message"]


def test_hidden_kernel_addresses(cli, scratch):
    os.chown(scratch, ALICE, ALICE)
    if run(*unprivileged(ALICE), "tail", "-n1", "/proc/kallsyms").split()[0].strip("0"):
        pytest.skip("this machine shows kernel addresses to everyone")
    setting = with_file(scratch, "/proc/sys/kernel/kptr_restrict", "2\n")

    check = doctor(cli, [*setting, *unprivileged(ALICE)])["kptr-restrict"]

    assert check["status"] == "limited"
    assert "kptr_restrict is 2" in check["message"]
    assert "kptr_restrict=1" in check["cures"][0]


@pytest.mark.parametrize(("name", "file"), [("libdw", "libdw.so.1"), ("libpfm4", "libpfm.so.4")])
def test_library_that_does_not_load(cli, scratch, name, file):
    (scratch / file).touch()

    check = doctor(cli, ["env", f"LD_LIBRARY_PATH={scratch}"])[name]

    assert check["status"] == "limited"
    assert f"install {name}" in check["cures"][0]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda path: path.touch(), id="a file"),
        pytest.param(lambda path: path.symlink_to("nowhere"), id="a dangling link"),
        pytest.param(lambda path: (path.mkdir(), path.chmod(0o777)), id="open to all"),
        pytest.param(lambda path: (path.mkdir(), os.chown(path, ALICE, ALICE)), id="another's"),
    ],
)
def test_unusable_session_directory(cli, spoil):
    spoil(cli.session_dir)

    assert_fails_as(start(cli), doctor(cli)["session-dir"])


def test_session_directory_that_cannot_be_created(cli):
    check = doctor(cli, unprivileged(ALICE))["session-dir"]

    assert check["message"] == f"cannot create {cli.session_dir}: Permission denied"
    assert_fails_as(start(cli, unprivileged(ALICE)), check)


@pytest.mark.parametrize(("name", "status"), [("\udcff\n", "ok"), ("x" * 300, "failed")])
def test_awkward_directory_name(cli, scratch, name, status):
    result = cli.attempt("doctor", "--json", "--session-dir", scratch / name)

    assert checks_in(result)["session-dir"]["status"] == status


def test_full_disk(cli, scratch):
    script = 'mount -t tmpfs -o size=4k,mode=755 none "$0" && echo >"$0/filler" && exec "$@"'

    check = doctor(cli, ["unshare", "--mount", "sh", "-c", script, scratch])["session-dir"]

    assert check["status"] == "failed"
    assert "No space left" in check["message"]


def test_installation_for_another_architecture(copy):
    for extension in [path for name in PACKAGES for path in (copy.packages / name).rglob("*.so")]:
        with extension.open("r+b") as file:
            file.seek(18)
            file.write((243).to_bytes(2, sys.byteorder))

    check = copy.doctor()["architecture"]

    assert "built for riscv" in check["message"]
    assert f"is for {architecture_of(Path(sys.executable))}" in check["message"]
    assert_fails_as(copy.start(), check)
    for line in ("record -- true", "stat -- true", "events", "report"):
        assert_fails_as(copy(*line.split()), check)
    for command in COMMANDS:
        result = copy(command, "--help")
        assert (result.returncode, result.stdout.split()[:3]) == (0, ["usage:", "opctl", command])


@pytest.mark.parametrize("package", ["msgpack", "psutil", "zstandard"])
def test_missing_package(copy, package):
    (copy.packages / package).unlink()

    check = copy.doctor()["packages"]

    assert f"package {package}" in check["message"]
    assert_fails_as(copy.start(), check)
    assert copy("start", "--help").returncode == 0


def test_missing_package_that_profiling_does_without(copy):
    (copy.packages / "capstone").unlink()

    checks = copy.doctor()

    assert (checks["packages"]["status"], checks["perf-events"]["status"]) == ("limited", "ok")


def test_missing_extension(copy):
    next((copy.packages / "opcollect/drain").glob("count_table.*.so")).unlink()

    check = next(check for check in copy.doctor().values() if check["status"] == "failed")

    assert "opcollect.drain.count_table" in check["message"]
    assert_fails_as(copy.start(), check)


@pytest.mark.parametrize("name", ["Profiler", "Profiler.start"])
def test_fault_that_no_check_explains_is_quoted(copy, name):
    with (copy.packages / "opctld/app.py").open("a") as source:
        source.write(f"def fault(*_, **__): raise RuntimeError('out of tune')\n{name} = fault\n")

    result = copy.start()

    assert_refused(result, 1, "RuntimeError", "out of tune")
    assert " log" not in result.stderr


@pytest.mark.parametrize(
    "line",
    [[OPCTLD], [OPCTL], *([OPCTL, command] for command in COMMANDS)],
    ids=lambda line: Path(line[-1]).name,
)
def test_help_needs_neither_root_nor_perf_events(forbid, line):
    text = run(*unprivileged(ALICE), forbid, 0, *line, "--help")

    assert text.startswith(" ".join(["usage:", Path(line[0]).name, *line[1:]]))
    assert ("--session-dir" in text) == (line != [OPCTL])
