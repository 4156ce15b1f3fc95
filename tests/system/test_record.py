"""`opctl record`: one command, with no service."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import opctl
from tests.support.checks import assert_refused, assert_share, wait_until
from tests.support.command import ALICE, OPCTL, has_ended, unprivileged
from tests.support.programs import run, waiting

pytestmark = pytest.mark.needs_perf


def record_line(cli, *command):
    return OPCTL, "record", "--session-dir", cli.session_dir, "--", *command


def test_default_directory_is_the_one_that_reports_prefer(scratch, spin):
    environment = {"PATH": os.environ["PATH"]}
    with waiting(spin, 60, "wait") as stranger:
        print(file=stranger.process.stdin, flush=True)
        assert run(OPCTL, "record", spin, 1, cwd=scratch, env=environment) == ""

    report = json.loads(run(OPCTL, "report", "-l", "--json", cwd=scratch, env=environment))

    symbols = {row["symbol"]: row["samples"] for row in report["rows"]}
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75)
    assert report["events"][0]["frequency"] == 1999
    assert report["total"] < 1.6 * 1999  # Its own second, and not the stranger's as well.
    assert (scratch / "opctl_data/samples/current").is_dir()
    assert {series.duration_ns for series in opctl.load(scratch / "opctl_data").series} == {10**9}


def test_processes_shorter_than_a_period_are_not_missed(cli, spin):
    loop = f"for i in $(seq 500); do {spin} 0.001; done"
    cli("record", "--event", "cpu-clock", "--frequency", "200", "--", "sh", "-c", loop)

    assert cli.stored("app")[str(spin)] > 0.5 * 500 * 0.001 * 200
    assert not any("python" in app for app in cli.stored("app"))


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", 137), ("kill -PIPE $$", 141)],
)
def test_exit_status_is_the_commands(cli, script, status):
    assert cli.attempt("record", "--", "sh", "-c", script).returncode == status


def test_command_runs_as_a_shell_would_run_it(cli, scratch):
    script = scratch / "script"
    script.write_text('echo "$1"\n')
    script.chmod(0o755)

    assert cli("record", "--", script, "no #! line") == "no #! line\n"
    assert cli("record", "--", "/usr/bin/env", env={"A": "b"}) == "A=b\n"


def test_command_keeps_its_arguments_streams_and_descriptors(cli):
    script = 'cat; echo "$@"; ls /proc/self/fd'

    output = cli("record", "--", "sh", "-c", script, "sh", "--", "--help", input="in\n")

    assert output.split() == ["in", "--", "--help", "0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["--", "no-such-program"], 127, "not found"),
        (["--", "/etc/passwd"], 126, "not executable"),
        ([], 2, "no command"),
        (["--event", "cylces", "--", "touch", "ran"], 2, "cycles"),
    ],
)
def test_refusal_runs_nothing_and_keeps_the_last_recording(
    cli, scratch, spin, arguments, status, phrase
):
    cli("record", "--", spin, 0.1)

    assert_refused(cli.attempt("record", *arguments, cwd=scratch), status, phrase)
    assert not (scratch / "ran").exists()
    assert cli.stored("symbol")["hot"] > 0


@pytest.mark.parametrize("how", ["terminal", "interrupt", "terminate", "kill"])
def test_interruption_keeps_the_samples(cli, spin, how):
    with waiting(*record_line(cli, spin, 0.3, "wait"), start_new_session=True) as recorder:
        recorder.step()
        children = psutil.Process(recorder.pid).children()
        number = {"terminate": signal.SIGTERM, "kill": signal.SIGKILL}.get(how, signal.SIGINT)
        (os.killpg if how == "terminal" else os.kill)(recorder.pid, number)

        assert recorder.process.wait() == (-number if how == "kill" else 128 + number)
    wait_until(lambda: all(map(has_ended, children)))
    assert cli.stored("symbol")["hot"] > 200


@pytest.mark.skipif(
    not Path("/proc/self/autogroup").exists(), reason="this kernel has no autogroups"
)
@pytest.mark.parametrize(("nice", "expected"), [(-7, -7), (7, 0)])
def test_daemon_and_inspectors_are_never_below_the_commands_priority(cli, spin, nice, expected):
    line = "nice", "-n", nice - os.nice(0), *record_line(cli, spin, 0.1, "wait")
    with waiting(*line) as recorder:
        recorder.step()
        family = psutil.Process(recorder.pid).children(recursive=True)
        leaders = [one.pid for one in family if os.getsid(one.pid) == one.pid]

        found = {Path(f"/proc/{pid}/autogroup").read_text().split()[-1] for pid in leaders}

    assert found == {str(expected)}


def test_earlier_recordings_are_set_aside_unless_appended_to(cli, spin, faults):
    cli("record", "--", faults)
    cli("record", "--", spin, 0.1)
    cli("record", "--", faults)
    cli("record", "--append", "--", spin, 0.1)

    apps = {
        name: set(cli.stored("app", session=name)) for name in ("previous-1", "previous", "current")
    }

    assert apps == {
        "previous-1": {str(faults)},
        "previous": {str(spin)},
        "current": {str(faults), str(spin)},
    }


def test_with_a_pid_the_command_only_keeps_time(cli, spin, faults):
    with waiting(spin, 60, "wait") as busy:
        print(file=busy.process.stdin, flush=True)
        cli("record", "--pid", busy.pid, "--", "sh", "-c", f"{faults}; sleep 0.3")

    assert set(cli.stored("app")) == {str(spin)}


def test_directory_of_a_running_daemon_is_left_alone(cli):
    cli.start()

    assert_refused(cli.attempt("record", "--", "true"), 1, "of its own")


def test_command_too_short_for_a_sample_says_so(cli):
    result = cli.attempt("record", "--event", "major-faults:1000000", "--", "true")

    assert (result.returncode, "0 samples" in result.stderr) == (0, True)
    assert cli.json("report")["why_empty"]


def test_without_root(cli, scratch, spin):
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    os.chown(scratch, ALICE, ALICE)
    command = "--event", "cpu-clock", "--", "sh", "-c", f"{spin} 0.5; exit 3"

    result = cli.attempt("record", *command, prefix=unprivileged(ALICE))

    if paranoid > 2 and result.returncode == 1:  # Only some distributions' kernels go above 2.
        assert_refused(result, 1, "perf_event_paranoid")
        return
    assert result.returncode == 3, result.stderr
    rate = cli.json("report")["events"][0]["frequency"]  # It goes by the user's locked memory.
    assert cli.stored("user,app,symbol")[str(ALICE), str(spin), "hot"] > rate / 4
    (event,) = cli.json("report")["events"]
    assert event["name"] == ("cpu-clock:u" if paranoid >= 2 else "cpu-clock")
    assert ("perf_event_paranoid" in (event["note"] or "")) == (paranoid >= 2)


def test_shares_agree_with_perf(cli, scratch, spin):
    data = scratch / "perf.data"
    perf = "perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "1999", "-o", data, "--"
    cli("record", "--event", "cpu-clock", "--image", spin, "--", *perf, spin, 2)
    table = run(
        "perf", "report", "-i", data, "-F", "sample,sym", "--stdio", stderr=subprocess.DEVNULL
    )

    theirs = {
        row[-1]: int(row[0])
        for row in map(str.split, table.splitlines())
        if row[1:] and row[0].isdigit()
    }
    ours = cli.stored("symbol")

    for name in ("hot", "cold"):
        # Two draws differ by root two times the error of one, as a draw of half the size does.
        assert_share(ours[name] / 2, ours.total() / 2, theirs[name] / sum(theirs.values()))


@pytest.mark.parametrize(
    ("options", "has_stacks"),
    [
        ([], True),
        (["--event", "cpu-clock:1000000"], True),
        (["--event", "page-faults:1"], False),
        (["--event", "page-faults:100", "--callgraph", "dwarf"], True),
        (["--buffer-size", "64K"], False),
        (["--frequency", "20000"], False),
    ],
)
def test_stacks_are_the_default_where_they_cost_no_samples(cli, faults, options, has_stacks):
    cli("record", *options, "--", faults)

    report = cli.json("report")
    assert bool(report.get("stacks")) == has_stacks
    assert report["accounting"]["lost"] == 0
