"""`opctl pause`, which releases the counters for a command or a job."""

import signal
from pathlib import Path

import psutil
import pytest

import opcore.jobs  # noqa: F401 - for as_user
import opctl
from tests.support.checks import assert_balanced, assert_refused, wait_until
from tests.support.command import ALICE, BOB, OPCTL, as_user, unprivileged
from tests.support.jobs import scheduler_in
from tests.support.programs import inside, run, waiting

pytestmark = pytest.mark.needs_perf


def state(cli):
    return cli.client.status()["state"]


def holder(cli, spin, *prefix):
    return waiting(*prefix, OPCTL, "pause", "--session-dir", cli.session_dir, "--", spin, 0, "wait")


def open_events(daemon):
    links = (str(link.resolve()) for link in Path(f"/proc/{daemon.pid}/fd").iterdir())
    return sum(link.endswith("[perf_event]") for link in links)


def test_command_runs_with_the_events_closed_and_reports_say_so(cli, spin):
    daemon = cli.start("--count", "page-faults")
    cli.client.stop()
    when_stopped = open_events(daemon)
    cli.client.start()
    run(spin, 0.1)
    before = cli.dumped("app")

    result = cli.attempt("pause", "--", "sh", "-c", f"{spin} 0.1; sleep 1; exit 7")

    assert (result.returncode, result.stderr, state(cli)) == (7, "", "running")
    assert cli.dumped("app") == before
    with cli.client.paused():
        assert (state(cli), open_events(daemon)) == ("paused", when_stopped)
        assert f"for pid {psutil.Process().pid}" in cli("status")
    run(spin, 0.1)
    assert cli.dumped("app").total() > before.total()
    assert_balanced(cli.client.status()["samples"])
    report = cli.json("report", "--by", "time")
    assert [pause["seconds"] > 1 for pause in report["pauses"]][:1] == [True]
    assert "paused" in [gap["cause"] for gap in report["gaps"]]
    assert "Paused:   2 times" in cli("report")
    cli("archive", "-o", cli.session_dir.with_name("copy"), "--no-binaries")
    archived = opctl.load(archive=cli.session_dir.with_name("copy")).report()
    assert archived["pauses"][0] == report["pauses"][0]


def test_pauses_overlap_and_each_ends_with_its_holder_even_if_killed(cli, spin):
    cli.start()
    with holder(cli, spin) as first, holder(cli, spin) as second:
        assert [pause["pid"] for pause in cli.client.status()["pauses"]] == [first.pid, second.pid]
        first.finish()
        assert state(cli) == "paused"
        second.process.send_signal(signal.SIGKILL)  # It stays a zombie for now.
        wait_until(lambda: state(cli) == "running")
    assert cli.client.status()["pauses"] == []


def test_pause_outlasts_start_and_a_crash_and_does_not_undo_stop(cli, spin):
    cli.start()
    with cli.client.paused():
        cli.kill()
        cli.start("--frequency", 1000, "--separate", "cpu")
        assert state(cli) == "paused"
        assert_refused(cli.attempt("start", "--event", "no-such-event"), 2)
    run(spin, 0.1)
    assert cli.client.status()["events"][0]["frequency"] == 1000
    assert cli.dumped("cpu").total() > 0

    with cli.client.paused():
        cli.client.stop()
    assert state(cli) == "stopped"


def test_resuming_is_tried_again_until_it_works(cli, cgroup):
    cli.start("--cgroup", cgroup / "step")
    with cli.client.paused():
        (cgroup / "step").rmdir()
    assert "no cgroup" in cli.client.status()["resume_error"]

    (cgroup / "step").mkdir()
    wait_until(lambda: state(cli) == "running")


@pytest.mark.parametrize("version", ["v2", "v1"])
def test_jobs_pause_ends_with_its_cgroup_or_when_told(cli, scratch, version):
    with scheduler_in(version, scratch.name) as scheduler:
        cli.start(*scheduler.options)
        scheduler.cgroup("job_1/step_0")
        scheduler.cgroup("job_2/step_0")
        cli("pause", "--job", 1)
        cli.client.pause(job=1)
        cli("pause", "--job", 2, "--linger", "1h")
        cli.client.pause(job=3)  # As from a prolog, before it has a cgroup.

        def jobs():
            return [pause["job"] for pause in cli.client.status()["pauses"]]

        assert (state(cli), jobs()) == ("paused", ["1", "2", "3"])
        scheduler.remove("job_2")
        scheduler.remove("job_1")
        wait_until(lambda: jobs() == ["2", "3"])
        cli("pause", "--job", 2, "--end")
        cli.client.resume(job=3)
        assert state(cli) == "running"


def test_jobs_pause_costs_no_other_job_its_samples_where_no_counter_is_held(cli, scratch, spin):
    with scheduler_in("v2", scratch.name) as scheduler:
        cli.start(*scheduler.options)
        with waiting(*inside(scheduler.cgroup("job_1/step_0"), spin, 0, "wait")):
            cli("pause", "--job", 1)
            assert state(cli) == "paused"

            with waiting(*inside(scheduler.cgroup("job_2/step_0"), spin, 0.2, "wait")) as other:
                wait_until(lambda: state(cli) == "running")
                other.step()
                assert cli.dumped("job")["2"] > 400

            wait_until(lambda: state(cli) == "paused")


def test_ordinary_users_pause_only_where_allowed_and_only_for_themselves(cli, spin):
    cli.start()
    refused = cli.attempt("pause", "--", "echo", "ran", prefix=unprivileged(ALICE))
    assert_refused(refused, 1, "allow_pause")

    cli.start("--allow-pause", "anyone")
    bobs = opctl.Client(cli.session_dir)
    with holder(cli, spin, *unprivileged(ALICE)) as alices:
        assert isinstance(as_user(BOB, lambda: bobs.pause(job=1)), opctl.OpctlError)
        assert isinstance(as_user(BOB, lambda: bobs.resume(job=1)), opctl.OpctlError)
        as_user(BOB, bobs.resume)
        seen = as_user(BOB, bobs.status)
        assert (seen["state"], seen["pauses"]) == ("paused", [])
        assert [pause["uid"] for pause in cli.client.status()["pauses"]] == [ALICE]
        alices.finish()
    assert state(cli) == "running"


def test_without_a_daemon_the_command_just_runs(cli):
    assert cli("pause", "--", "echo", "ran") == "ran\n"
    assert not cli.session_dir.exists()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([], 2),
        (["--job", "1", "--", "true"], 2),
        (["--job", "../1"], 2),
        (["--end", "--", "true"], 2),
        (["--", "no-such-command"], 127),
    ],
)
def test_bad_usage_is_explained(cli, arguments, status):
    assert_refused(cli.attempt("pause", *arguments), status)
