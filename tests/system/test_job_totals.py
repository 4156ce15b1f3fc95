"""What the daemon and `record` note of a job on the real kernel, and who may see it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import opctl
from tests.support.checks import assert_refused, wait_until
from tests.support.command import ALICE, BOB, OPCTL, has_ended, unprivileged
from tests.support.jobs import scheduler_in
from tests.support.programs import inside, run, waiting
from tests.support.users import User

pytestmark = pytest.mark.needs_perf

CPU = min(os.sched_getaffinity(0))
WRITER = """
import os
null = os.open("/dev/null", os.O_WRONLY)
for _ in range(5000):
    os.write(null, b"0123456789")
memory = b"x" * (64 << 20)
print("ready", flush=True)
input()
"""
either_version = pytest.mark.parametrize("scheduler", ["v2", "v1"], indirect=True)


@pytest.fixture
def scheduler(request, scratch):
    with scheduler_in(getattr(request, "param", "v2"), scratch.name) as made:
        yield made


def record_of(cli, job):
    cli.client.dump()
    (record,) = opctl.load(cli.session_dir, job=job).coverage.records_of(str(job))
    return record


@either_version
def test_record_has_the_true_span_owner_cpus_and_totals(cli, scheduler):
    cli.start(*scheduler.options)
    command = "taskset", "-c", CPU, *unprivileged(ALICE), sys.executable, "-c", WRITER
    folder = scheduler.cgroup("job_1/step_0")
    before_ns = time.time_ns()
    with waiting(*inside(folder, *command)) as process:
        ready_ns = time.time_ns()
        wait_until(lambda: time.time_ns() > ready_ns + 2 * 10**8)  # Its mask has settled.
        assert record_of(cli, 1).is_running
        cpu_seconds = sum(psutil.Process(process.pid).cpu_times()[:2])
        ending_ns = time.time_ns()
        process.finish()
    scheduler.remove("job_1")

    record = record_of(cli, 1)
    tick_ns = 10**7
    assert before_ns - 2 * tick_ns <= record.start_ns <= ready_ns
    assert ending_ns <= record.end_ns <= time.time_ns()
    assert (record.owner, record.cpus, record.is_running) == (ALICE, [CPU], False)
    assert cpu_seconds * 1e9 - 2 * tick_ns <= record.cpu_ns <= record.elapsed_ns + 2 * tick_ns
    assert (record.write_calls, record.write_bytes) == pytest.approx((5001, 50006), abs=20)
    assert 64 << 20 < record.memory_peak_bytes < 128 << 20
    assert record.cpu_wait_ns is not None


@either_version
def test_job_that_only_sleeps_is_listed_without_a_dump_and_ends_with_its_process(cli, scheduler):
    cli.start("--flush-interval", "100ms", *scheduler.options)
    run(*inside(scheduler.cgroup("job_2"), "sleep", 1.5))

    wait_until(lambda: cli.json("jobs", "--finished")["jobs"])

    (row,) = cli.json("jobs")["jobs"]
    assert (row["job"], row["samples"], row["finding"]) == ("2", 0, "waiting")
    assert row["elapsed_seconds"] >= 1.48
    assert row["wasted_seconds"] > 0.9 * row["cpus"] * row["elapsed_seconds"]


@either_version
@pytest.mark.parametrize("ending", ["shutdown", "kill", "save"])
def test_totals_survive_a_restart_and_a_save(cli, scheduler, spin, ending):
    cli.start(*scheduler.options)
    with waiting(*inside(scheduler.cgroup("job_3"), spin, 0.3, "wait")) as process:
        process.step()
        first = record_of(cli, 3)
        if ending == "save":
            cli("save", "monday")
        else:
            cli.kill() if ending == "kill" else cli("shutdown")
            cli.start(*scheduler.options)
        process.step()
        cpu_seconds = sum(psutil.Process(process.pid).cpu_times()[:2])
        whole = record_of(cli, 3)

    assert whole.start_ns == first.start_ns
    assert whole.cpu_ns / 1e9 == pytest.approx(cpu_seconds, abs=0.03)
    assert cli.json("summary", "--job", 3)["seconds"]["unknown"] < 0.1


def test_steps_with_cgroups_of_their_own_add_up(cli, scheduler, spin):
    cli.start(*scheduler.options)
    for step in (1, 2):
        run(*inside(scheduler.cgroup("job_4"), spin, 0.2))
        assert record_of(cli, 4).cpu_ns / 1e9 == pytest.approx(0.2 * step, rel=0.25)
        scheduler.remove("job_4")
        assert not record_of(cli, 4).is_running

    assert record_of(cli, 4).gap_ns > 0


def test_job_that_ends_while_the_daemon_is_down_is_not_left_running(cli, scheduler, spin):
    cli.start(*scheduler.options)
    with waiting(*inside(scheduler.cgroup("job_5"), spin, 0.1, "wait")) as process:
        process.step()
        assert record_of(cli, 5).is_running
        cli.kill()
    scheduler.remove("job_5")
    cli.start(*scheduler.options)

    assert (record_of(cli, 5).is_running, record_of(cli, 5).missed_end) == (False, True)
    assert "last part is missing" in " ".join(cli.json("summary", "--job", 5)["notes"])


@either_version
def test_daemon_holds_nothing_of_jobs_that_are_gone(cli, scheduler):
    daemon = cli.start(*scheduler.options)

    def held_after(jobs):
        for job in jobs:
            run(*inside(scheduler.cgroup(f"job_{job}"), "sleep", 0.02))
            scheduler.cgroup(f"job_{job}x{job}")
            cli.client.dump()
            scheduler.remove(f"job_{job}")
            scheduler.remove(f"job_{job}x{job}")
        cli.client.dump()
        texts = []
        for path in Path(f"/proc/{daemon.pid}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                texts.append(path.read_text())
        return Counter(re.findall(r"(?m)^(Pid:|inotify wd)", "".join(texts)))

    assert held_after([0]) == held_after(range(1, 20))
    assert len(cli.json("jobs", "--finished")["jobs"]) == 20


def test_only_the_owner_and_administrators_see_a_record(cli, scheduler, spin, scratch):
    cli.start(*scheduler.options)
    run(*inside(scheduler.cgroup("job_6"), *unprivileged(ALICE), spin, 0.2))
    run(*inside(scheduler.cgroup("job_6"), *unprivileged(BOB), spin, 0.1))
    run(*inside(scheduler.cgroup("job_7"), *unprivileged(ALICE), "sleep", 0.3))
    cli.client.dump()
    alice, bob = (User(uid, scratch, cli.session_dir) for uid in (ALICE, BOB))

    assert [row["job"] for row in alice.json("jobs")["jobs"]] == ["6", "7"]
    assert alice.json("summary", "--job", 6)["cpus"] == len(os.sched_getaffinity(0))
    assert [(row["job"], row["cpus"]) for row in bob.json("jobs")["jobs"]] == [("6", None)]
    assert bob.json("summary", "--job", 6)["cpus"] is None
    assert bob.json("report", "--job", 6)["total"] == cli.stored("user", job=6)[str(BOB)]
    assert_refused(bob.attempt("summary", "--job", 7), 1, "nothing to summarise")


def test_recording_has_a_record_that_sessions_and_diff_show(cli):
    script = "dd if=/dev/zero of=/dev/null bs=10 count=5000 status=none; sleep $0; exit 3"
    for seconds in (1.2, 0.2):
        pinned = "taskset", "-c", CPU
        assert (
            cli.attempt("record", "--", "sh", "-c", script, seconds, prefix=pinned).returncode == 3
        )

    summary = cli.json("summary", "--session", "previous")
    assert (summary["job"], summary["cpus"], summary["exit_status"]) == (None, 1, 3)
    assert summary["io"]["write_calls"] == 5000
    assert sum(summary["seconds"].values()) == pytest.approx(summary["elapsed_seconds"])
    new, old = cli.json("sessions")["sessions"]
    assert (new["command"], new["exit_status"]) == (["sh", "-c", script, "0.2"], 3)
    assert old["elapsed_seconds"] >= 1.2
    assert "3  sh -c 'dd if=" in cli("sessions")
    change = new["elapsed_seconds"] - old["elapsed_seconds"]
    assert cli("diff").startswith(f"Elapsed:  {old['elapsed_seconds']:.2f} s to ")
    assert f"{change:+.2f} s" in cli("diff").partition("\n")[0]


def test_appended_runs_add_up_and_a_signal_is_named(cli):
    cli("record", "--", "sleep", 0.3)
    cli.attempt("record", "--append", "--", "sh", "-c", "sleep 0.3; kill -9 $$ # " + "x" * 99_999)

    (session,) = cli.json("sessions")["sessions"]
    assert session["exit_status"] == -signal.SIGKILL
    assert session["elapsed_seconds"] >= 0.6
    assert "ended by SIGKILL" in cli("summary")


def test_record_ends_with_the_summarys_first_lines_on_a_terminal(cli, spin):
    reader, terminal = os.openpty()
    command = OPCTL, "record", "--session-dir", cli.session_dir, "--", spin, "0.2"
    with subprocess.Popen(command, stderr=terminal) as process:
        os.close(terminal)
        told = b""
        with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as screen:
            while True:
                told += screen.read(4096)
        wait_until(lambda: has_ended(psutil.Process(process.pid)))

    assert told.decode().splitlines()[-4:-1] == cli("summary").splitlines()[:3]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU leaves none for housekeeping")
def test_daemon_keeps_off_the_cpus_of_jobs_while_others_are_free(cli, scheduler):
    daemon, every = cli.start(*scheduler.options), os.sched_getaffinity(0)

    def runs_on(cpus):
        with contextlib.suppress(ProcessLookupError):
            return all(os.sched_getaffinity(thread.id) == cpus for thread in daemon.threads())

    def job(number, cpus):
        command = inside(scheduler.cgroup(f"job_{number}"), "sh", "-c", "echo ready; read _")
        return waiting("taskset", "-c", ",".join(map(str, cpus)), *command)

    with job(1, [CPU]):
        wait_until(lambda: runs_on(every - {CPU}))
        with job(2, every - {CPU}):
            wait_until(lambda: runs_on(every))
        scheduler.remove("job_2")
        wait_until(lambda: runs_on(every - {CPU}))
    scheduler.remove("job_1")
    wait_until(lambda: runs_on(every))
