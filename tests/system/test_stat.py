"""`opctl stat` on the real kernel."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.checks import assert_refused, wait_until
from tests.support.command import ALICE, OPCTL, has_ended, unprivileged
from tests.support.programs import run, waiting

pytestmark = pytest.mark.needs_perf

FAULTS = 20_000  # Those of faults.c, apart from its start.
OCOUNT = Path(OPCTL).with_name("ocount")
SOFTWARE = ["task-clock", "context-switches", "cpu-migrations", "page-faults"]


def values_of(counts):
    return {row["event"]: row["value"] for row in counts["rows"]}


@contextlib.contextmanager
def counting(*arguments):
    """Run stat by interval, and yield it once its first line has proved that it counts."""
    line = OPCTL, "stat", "--json", "--interval", "50ms", "-e", "page-faults", *map(str, arguments)
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stdout.readline())["rows"]
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("children", [0, 3])
def test_page_faults_agree_with_perf(cli, scratch, faults, children):
    command = ["sh", "-c", f"{faults} & " * children + "wait"] if children else [faults]
    run("perf", "stat", "-x,", "-e", "page-faults", "-o", scratch / "perf", "--", *command)
    theirs = int((scratch / "perf").read_text().splitlines()[-1].split(",")[0])

    (row,) = cli.json("stat", "--count", "page-faults", "--", *command)["rows"]

    assert row["value"] == pytest.approx(theirs, rel=0.01)
    assert row["value"] >= FAULTS * max(children, 1)
    assert (row["exact"], row["scaled"], row["running"]) == (True, False, 1.0)


def test_default_events_are_those_that_open_and_no_file_is_left(cli, scratch, faults):
    result = cli.attempt("stat", "--json", faults, cwd=scratch)

    counts = json.loads(result.stdout)
    assert list(values_of(counts))[:4] == SOFTWARE
    assert {row["app"] for row in counts["rows"]} == {str(faults)}
    assert 0 < values_of(counts)["task-clock"] <= counts["seconds"] * 1e9
    for name in ("cycles", "instructions", "branches", "branch-misses"):
        alone = cli.attempt("stat", "--event", name, "true")
        assert (name in values_of(counts)) == (alone.returncode == 0) == (name not in result.stderr)
    assert list(scratch.iterdir()) == []


def test_command_keeps_its_streams_and_descriptors(cli, scratch):
    command = "--", "sh", "-c", "cat; ls /proc/self/fd"

    plain = cli.attempt("stat", *command, input="in\n")
    to_file = cli.attempt("stat", "-e", "cs", "-o", scratch / "out", *command, input="in\n")

    assert plain.stdout.split() == to_file.stdout.split() == ["in", "0", "1", "2", "3"]
    assert "page-faults" in plain.stderr
    assert (to_file.stderr, "context-switches" in (scratch / "out").read_text()) == ("", True)


@pytest.mark.parametrize(
    "wrapper",
    [[OPCTL, "stat", "-o", os.devnull, "-e"], [OCOUNT, "-f", os.devnull, "-e"]],
    ids=["stat", "ocount"],
)
def test_command_gets_neither_the_raised_limits_nor_any_descriptor(wrapper):
    limits = "prlimit", "--nofile=12:4096", "--memlock=0:65536"  # 12 is too few for the counters.
    events = "task-clock,cpu-clock,faults,minor-faults,major-faults,cs,migrations,alignment-faults"
    command = "sh", "-c", "cat /proc/self/limits; ls /proc/self/fd"

    assert run(*limits, *wrapper, events, *command) == run(*limits, *command)


def test_each_hard_limit_on_descriptors_gives_counts_or_names_the_cure(cli):
    statuses = set()
    for limit in range(10, 16):
        line = "stat", "--interval=10ms", "-e", "cs,faults", "-o", os.devnull, "echo", "ran"
        result = cli.attempt(*line, prefix=["prlimit", f"--nofile={limit}"])

        statuses.add(result.returncode)
        if result.returncode:
            assert_refused(result, 1, "ulimit -Hn", f"the limit is {limit}")
        assert result.stdout == ("" if result.returncode else "ran\n")
    assert statuses == {0, 1}


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill -KILL $$", 137)])
def test_exit_status_is_the_commands(cli, script, status):
    result = cli.attempt("stat", "--", "sh", "-c", script)

    assert (result.returncode, "elapsed" in result.stderr) == (status, True)


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["--event", "cylces"], 2, "cycles"),
        (["--pid", "99999999"], 1, "no process 99999999"),
        (["--cpu", "60000"], 2, "not online"),
        (["--cpu", "0", "--pid", "1"], 2, "not allowed"),
        (["--interval", "0"], 2, "too short"),
        (["-o", "no/such/folder"], 1, "cannot write"),
        (["no-such-program"], 127, "not found"),
    ],
)
def test_refusal_runs_nothing(cli, scratch, arguments, status, phrase):
    result = cli.attempt("stat", *arguments, "--", "touch", "ran", cwd=scratch)

    assert_refused(result, status, phrase)
    assert list(scratch.iterdir()) == []


def test_nothing_to_count_is_refused(cli):
    assert_refused(cli.attempt("stat"), 2, "no command")


def test_failed_write_still_waits_for_the_command(cli, scratch):
    command = "sh", "-c", "sleep 0.2; touch ran"

    result = cli.attempt("stat", "--interval", "10ms", "-o", "/dev/full", *command, cwd=scratch)

    assert_refused(result, 1, "No space left")
    assert (scratch / "ran").exists()


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_interruption_still_prints(spin, send):
    line = OPCTL, "stat", "--json", spin, 0.3, "wait"
    with waiting(*line, start_new_session=True) as stat:
        stat.step()
        children = psutil.Process(stat.pid).children()
        send(stat.pid, signal.SIGINT)

        assert values_of(json.loads(stat.process.stdout.read()))["task-clock"] > 0.25e9
        assert stat.process.wait() == 130
    wait_until(lambda: all(map(has_ended, children)))


def test_intervals_add_up_to_the_whole(cli, faults):
    command = "-e", "page-faults", "sh", "-c", f"{faults}; sleep 0.5; {faults}"

    intervals = list(
        map(json.loads, cli("stat", "--json", "--interval=50ms", *command).splitlines())
    )

    values = [values_of(each)["page-faults"] for each in intervals]
    assert sum(values) == pytest.approx(values_of(cli.json("stat", *command))["page-faults"], 0.01)
    assert 0 in values
    assert intervals[-1]["time"] == pytest.approx(sum(each["seconds"] for each in intervals))


def test_processes_are_counted_apart_with_their_children_until_they_end(faults):
    with (
        waiting("sh", "-c", f"echo ready; read _; {faults}; true") as busy,
        waiting("sh", "-c", "echo ready; read _") as idle,
        counting("--pid", f"{busy.pid},{idle.pid}") as stat,
    ):
        busy.finish()
        idle.process.kill()  # It stays a zombie.
        rows = [row for line in stat.stdout for row in json.loads(line)["rows"]]

        assert stat.wait() == 0
    totals = [sum(row["value"] for row in rows if row["pid"] == each.pid) for each in (busy, idle)]
    assert FAULTS <= totals[0] < 1.05 * FAULTS
    assert totals[1] < 0.01 * FAULTS


def test_without_a_command_an_interrupt_is_the_normal_end():
    with waiting("sh", "-c", "echo ready; read _") as idle, counting("--pid", idle.pid) as stat:
        stat.send_signal(signal.SIGINT)

        assert json.loads(stat.stdout.readlines()[-1])["rows"]
        assert stat.wait() == 0


def test_cpu_counts_what_runs_on_it(cli, faults):
    cpu = min(os.sched_getaffinity(0))

    counts = cli.json("stat", "--cpu", cpu, "--", "taskset", "-c", cpu, faults)

    assert values_of(counts)["page-faults"] >= FAULTS
    assert counts["rows"][0]["app"] == f"[cpu {cpu}]"


def test_without_root(cli, faults):
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())

    result = cli.attempt("stat", "--json", faults, prefix=unprivileged(ALICE))

    if paranoid > 2 and result.returncode == 1:  # Only some distributions' kernels go above 2.
        assert_refused(result, 1, "perf_event_paranoid")
        return
    values = values_of(json.loads(result.stdout))
    assert values["page-faults:u" if paranoid >= 2 else "page-faults"] >= FAULTS
    assert "context-switches:u" not in values
    assert ("perf_event_paranoid" in result.stderr) == (paranoid >= 2)


def test_process_of_another_user_is_refused(cli):
    with waiting("sh", "-c", "echo ready; read _") as roots:
        result = cli.attempt("stat", "--pid", roots.pid, "true", prefix=unprivileged(ALICE))

    assert_refused(result, 1, "another user's")
