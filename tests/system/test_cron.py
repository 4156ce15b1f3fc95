"""The examples in etc/cron, run as they are. A guest test has a real cron run them."""

import datetime
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.checks import wait_until
from tests.support.command import FREQUENCY, OPCTL
from tests.support.metrics import checked_metrics
from tests.support.programs import run
from tests.support.stores import MINUTE
from tests.support.verdicts import Job, write_jobs

pytestmark = pytest.mark.needs_perf
EXAMPLES = Path(__file__).parents[2] / "etc" / "cron"


@pytest.fixture
def job(cli, tmp_path):
    # Noon, wherever that is now, so that no test sees midnight.
    zone = f"NOON{int(run('date', '-u', '+%H')) - 12}"
    environment = {
        "PATH": f"{Path(OPCTL).parent}:/usr/bin:/bin",
        "OPCTL_SESSION_DIR": cli.session_dir,
        "TZ": zone,
    }

    def run_job(name, *arguments, **variables):
        result = subprocess.run(
            [EXAMPLES / name, *arguments],
            env=environment | variables,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return result.returncode, result.stdout

    return run_job


def saved(cli):
    sessions = cli.json("sessions")["sessions"]
    return {row["name"]: row["samples"] for row in sessions if row["name"] != "current"}


def test_overlapping_nightly_runs_save_once_and_leave_one_whole_report(cli, job, spin, tmp_path):
    folder = tmp_path / "the reports"
    cli.start("--flush-interval", "1h")
    run(spin, 0.3)

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: job("nightly", folder), range(4)))

    assert outcomes == [(0, "")] * 4
    ((session, samples),) = saved(cli).items()
    status = cli.client.status()
    assert (status["state"], status["samples"]["stored"]) == ("running", samples)
    (report,) = folder.iterdir()
    assert re.fullmatch(r"nightly-\d{4}-\d\d-\d\d", session)
    assert report.name.endswith(f"{session.removeprefix('nightly')}.txt")
    assert report.stat().st_mode & 0o777 == 0o640
    assert cli("report", "--session", session, "--by", "app,image,symbol").count(" hot") == 1
    assert report.read_text().count(" hot") == 1


def test_nightly_saves_what_a_daemon_that_is_gone_left(cli, job, spin, tmp_path):
    cli("record", "--", spin, 0.1)

    assert job("nightly", tmp_path, "--by", "user") == (0, "")

    (report,) = tmp_path.iterdir()
    assert "root" in report.read_text()
    assert "hot" not in report.read_text()


def test_nightly_removes_its_own_old_sessions_only_when_asked(cli, job, tmp_path):
    cli.start()
    job("nightly", tmp_path)
    (today,) = saved(cli)
    date = datetime.date.fromisoformat(today.removeprefix("nightly-"))
    yesterday, *old = (f"nightly-{date - datetime.timedelta(days)}" for days in (1, 2, 400))
    others = ["baseline", f"{old[1]}-keep"]
    for name in (yesterday, *old, *others):
        cli.client.save(name)

    assert job("nightly", tmp_path) == (0, "")
    assert job("nightly", tmp_path, KEEP_DAYS="0")[0] == 2
    assert set(old) < set(saved(cli))

    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(lambda _: job("nightly", tmp_path, KEEP_DAYS="2"), range(3)))

    assert outcomes == [(0, "")] * 3
    assert set(saved(cli)) == {today, yesterday, *others}


def test_nightly_with_a_clock_years_ahead_leaves_the_newest_sessions(cli, job, tmp_path):
    cli.start()
    earlier = [f"nightly-2001-01-0{day}" for day in (1, 2, 3)]
    for name in earlier:
        cli.client.save(name)

    assert job("nightly", tmp_path, KEEP_DAYS="3") == (0, "")

    assert sorted(saved(cli))[:-1] == earlier[1:]


def test_a_night_without_samples_is_no_failure(cli, job, tmp_path):
    cli.start()

    assert job("nightly", tmp_path) == (0, "")
    assert list(saved(cli).values()) == [0]


def test_nightly_tells_of_a_failed_report_and_keeps_the_last_good_one(cli, job, spin, tmp_path):
    cli("record", "--", spin, 0.1)
    job("nightly", tmp_path)
    before = {path: path.read_text() for path in tmp_path.iterdir()}

    status, mail = job("nightly", tmp_path, "--by", "colour")

    assert (status, "colour" in mail, len(before)) == (1, True, 1)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_nightly_tells_of_a_failed_save(job, tmp_path):
    status, mail = job("nightly", tmp_path)

    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "there is no session directory" in mail


def test_overlapping_metrics_runs_leave_one_file_with_the_status(cli, job, spin, tmp_path):
    cli.start()
    run(spin, 0.2)
    cli("dump")

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: job("metrics", tmp_path), range(4)))

    assert outcomes == [(0, "")] * 4
    (file,) = tmp_path.iterdir()
    assert (file.name, file.stat().st_mode & 0o777) == ("opctl.prom", 0o644)
    metrics = checked_metrics(file.read_text())
    assert (metrics["opctl_up"], metrics["opctl_running"]) == (1, 1)
    assert metrics['opctl_event_frequency_hertz{event="cpu-clock"}'] == FREQUENCY
    assert metrics["opctl_samples_stored_total"] == cli.stored("app").total() > 0


def test_metrics_have_the_size_of_the_store_and_the_overhead(cli, job, tmp_path):
    cli.start("--max-overhead", "5%")
    wait_until(lambda: cli.client.status()["store"]["bytes"] and cli.client.status()["overhead"])

    job("metrics", tmp_path)

    metrics = checked_metrics((tmp_path / "opctl.prom").read_text())
    assert metrics["opctl_store_bytes"] > 0
    assert metrics["opctl_overhead_percent"] > 0
    assert metrics["opctl_overhead_budget_percent"] == 5


def test_metrics_do_not_outlive_the_daemon(cli, job, tmp_path):
    cli.start()
    job("metrics", tmp_path, "second")
    cli.kill()

    assert job("metrics", tmp_path, "second") == (0, "")
    assert checked_metrics((tmp_path / "second.prom").read_text()) == {"opctl_up": 0}


def test_stuck_daemon_counts_as_down(cli):
    cli.start().suspend()

    assert checked_metrics(cli("status", "--prometheus", "--timeout", "200ms")) == {"opctl_up": 0}


def test_metrics_tell_of_a_missing_folder(job):
    status, mail = job("metrics", "absent")

    assert (status, "absent" in mail) == (1, True)


def test_weekly_ranks_the_finished_jobs_and_gives_their_totals(cli, job, tmp_path):
    yesterday_ns = (time.time_ns() // MINUTE - 24 * 60) * MINUTE
    wasteful = Job("8", start=yesterday_ns).run("solve", 1).threads(1)
    write_jobs(cli.session_dir, Job("7").threads(0), wasteful)

    assert job("weekly", "the reports", tmp_path) == (0, "")

    table, text = sorted((tmp_path / "the reports").iterdir())
    assert [line.split(",")[0] for line in table.read_text().splitlines()] == ["job", "8"]
    assert text.read_text().count("idle-cores") == 2
    assert "opctl_jobs_wasted_core_seconds 1800.0" in (tmp_path / "opctl-jobs.prom").read_text()
    status, complaint = job("weekly", "the reports", OPCTL_SESSION_DIR="/nowhere/*")
    assert (status, "nothing matches" in complaint) == (1, True)
    assert sorted((tmp_path / "the reports").iterdir()) == [table, text]
