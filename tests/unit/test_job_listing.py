"""`opctl jobs`: its verdicts, orders and sums, and what it and one job's report need not read."""

import csv
import io
import shutil
import subprocess
from collections import Counter
from unittest import mock

import pytest

import opctl
from opanalysis.summary.judge import Judge
from opanalysis.summary.node import NodeVerdict
from opcore.store import blocks, job_files, layout, owned
from opctld.jobs.meter import Measurement
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, writing
from tests.support.verdicts import Job, write_jobs

ANN, BEN = 61007, 61008
FIGURES = "elapsed_seconds", "cpus", "used_percent", "useful_percent", "wasted_seconds"


def jobs():
    return [
        Job("1", owner=ANN).run("solve", 4).threads(4),
        Job("2", owner=ANN, start=NOON + 10 * MINUTE).run("solve", 1).threads(1),
        Job("3", owner=BEN, start=NOON + 20 * MINUTE, minutes=20).threads(0),
        Job("4", owner=BEN, start=NOON + 40 * MINUTE).run("slow", 4, app="/=other").threads(4),
    ]


@pytest.fixture
def cli(tmp_path):
    return Opctl(write_jobs(tmp_path / "store", *jobs()))


def leave_verdicts(path, host="node1"):
    """Do as the epilogs would."""
    for job in jobs():
        profile = opctl.load(path, job=job.job)
        judged = Judge(profile).judge(profile.series, profile.coverage.records_of(job.job))
        with writing(path) as store, layout.open_session(store.root, "current") as session:
            verdict = judged.nodes[host].encode()
            store.writer.job_records.add_verdict(session, job.job, host, verdict)


def column(cli, key, *options):
    return [row[key] for row in cli.json("jobs", *options)["jobs"]]


def test_rows_have_the_figures_of_the_summaries(cli):
    rows = cli.json("jobs")["jobs"]

    assert [row["finding"] for row in rows] == [None, "idle-cores", "waiting", "unoptimised-build"]
    for row in rows:
        summary = cli.json("summary", "--job", row["job"])
        assert [row[key] for key in FIGURES] == [summary[key] for key in FIGURES]
    assert (rows[2]["samples"], rows[2]["app"], rows[2]["uid"]) == (0, None, BEN)


def test_orders_and_limit(cli):
    assert column(cli, "job", "--sort", "wasted") == ["3", "2", "4", "1"]
    assert column(cli, "job", "--sort", "cpu") == ["1", "4", "2", "3"]
    assert column(cli, "job", "--sort", "elapsed", "--limit", 2) == ["3", "1"]


def test_job_that_overlaps_the_time_is_listed_whole(cli):
    window = "--since", "2026-01-01T12:15Z", "--until", "2026-01-01T12:25Z"

    assert column(cli, "cpu_seconds", *window) == [600, 0]
    assert column(cli, "job", "--user", BEN) == ["3", "4"]


def test_sums_as_text_json_and_csv(cli, golden):
    by_user = cli.json("jobs", "--by", "user")["rows"]
    by_app = list(csv.DictReader(io.StringIO(cli("jobs", "--by", "app", "--csv"))))
    listed = list(csv.DictReader(io.StringIO(cli("jobs", "--csv"))))

    assert [(row["user"], row["jobs"], row["wasted_seconds"]) for row in by_user] == [
        (str(BEN), 2, 6400),
        (str(ANN), 2, 1800),
    ]
    assert by_user[1]["used_percent"] == 62.5
    assert {row["app"]: row["jobs"] for row in by_app} == {"": "1", "/app": "2", "/=other": "1"}
    assert [row["wasted_seconds"] for row in listed] == ["0.0", "1800.0", "4800.0", "1600.0"]
    text = cli("jobs", env={"TZ": "UTC"}) + cli("jobs", "--by", "finding")
    golden("jobs.txt", text.replace(str(cli.session_dir), "STORE"))


def test_prometheus_has_totals_and_no_label_for_a_job(cli):
    text = cli("jobs", "--prometheus")

    values = dict(line.split() for line in text.splitlines() if not line.startswith("#"))
    assert values["opctl_jobs"] == "4"
    assert values['opctl_jobs_core_seconds{category="idle"}'] == "6600.0"
    assert values['opctl_jobs_finding_core_seconds{kind="idle-cores"}'] == "1800.0"
    assert len(values) == 2 + 9 + 12
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_stored_verdicts_give_the_same_rows_with_no_sample_or_journal(cli):
    computed = cli.json("jobs")["jobs"]
    leave_verdicts(cli.session_dir)
    for folder in (str(ANN), str(BEN)):
        shutil.rmtree(cli.session_dir / "samples/current" / folder)

    assert cli.json("jobs")["jobs"] == computed


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", "[2]", "[" * 9999, "[1,1,[1],{},1,1,1,1,0,0,3,[]]"]
)
def test_verdict_that_cannot_be_read_is_none(text):
    assert NodeVerdict.decode(text) is None


def test_running_job_is_listed_unless_only_finished_ones_are_asked_for(tmp_path):
    running = Job("5", is_running=True, end_ns=NOON + MINUTE, cpu_ns=1).run("solve", 4)
    cli = Opctl(write_jobs(tmp_path / "store", running, jobs()[1]))
    with writing(cli.session_dir) as store:
        store.begin(at=NOON + 30 * MINUTE)

    assert column(cli, "elapsed_seconds") == [600, 600]
    assert column(cli, "job", "--finished") == ["2"]


def test_clusters_do_not_add_up_their_jobs_of_one_number(tmp_path):
    for cluster, cores in (("alpha", 1), ("beta", 3)):
        write_jobs(tmp_path / cluster, Job().run("solve", cores), cluster=cluster)
    both = Opctl(tmp_path / "*a")

    assert column(both, "cluster") == ["alpha", "beta"]
    assert column(both, "cpu_seconds") == [600, 1800]
    assert_refused(both.attempt("report", "--job", 7), 2, "alpha and beta", "--cluster alpha")
    assert both.json("report", "--job", 7, "--cluster", "Beta")["total"] == 180_000


def files_read(path, **selection):
    with mock.patch.object(layout, "reading", wraps=layout.reading) as reading:
        total = opctl.load(path, **selection).total
    names = (call.args[1] for call in reading.call_args_list)
    return total, sum(name.endswith(".samples") for name in names)


def test_one_job_is_read_from_its_own_files_in_every_session(tmp_path):
    path = write_jobs(tmp_path / "store", Job().run("solve", 1), Job("8").run("dgemm_", 1))
    with owned.own(str(path)) as root:
        owned.save_current(root, "monday")
    later = NOON + 10 * MINUTE
    write_jobs(path, Job(start=later).run("malloc", 2), Job("9", start=later).run("spin", 1))

    assert files_read(path, job=7) == (180_000, 2)
    assert files_read(path, job=10) == (0, 0)
    (path / "samples/monday/jobs/complete").unlink()
    assert files_read(path, job=7) == (180_000, 3)
    next(path.glob("samples/current/jobs/*/*.jobs")).write_bytes(b"damage")
    assert files_read(path, job=7) == (180_000, 4)


def test_samples_are_stored_and_found_though_their_record_cannot_be(tmp_path):
    path = write_jobs(tmp_path / "store", Job("6").run("spin", 1))
    (day,) = (folder for folder in path.glob("samples/current/jobs/*") if folder.is_dir())
    shutil.rmtree(day)
    day.touch()

    write_jobs(path, Job().run("solve", 1))

    assert opctl.load(path, job=7).total == 60_000


def test_job_of_many_nodes_is_one_row(tmp_path):
    for node in range(40):
        job = Job(minutes=1).run("solve", 1).threads(1)
        write_jobs(tmp_path / f"node{node}", job, host=f"node{node}")

    (row,) = Opctl(tmp_path / "node*").json("jobs")["jobs"]

    assert (len(row["hosts"]), row["cpus"], row["findings"]) == (40, 160, {"idle-cores": 7200})


def test_owners_dumps_add_few_revisions_and_finished_jobs_are_forgotten(tmp_path):
    record = Job(is_running=True).record("node1")
    with writing(tmp_path / "store") as store:
        store.begin()
        records = store.writer.job_records
        for second in range(200):
            records.note([Measurement(record.replace(cpu_ns=second), Counter())])
            records.hurry(record.owner)
            store.writer.commit_job_records()
        records.note([])
        store.writer.commit_job_records()
        assert records._entries == {}

    (path,) = (tmp_path / "store").glob("samples/current/jobs/*/*.jobs")
    revisions = blocks.scan(path.read_bytes(), job_files.MAGIC, path.name).blocks
    assert len(revisions) == 1 + 30 + 1
    assert revisions[-1].content()["cpu_ns"] == 199


def test_job_is_whole_across_a_save_and_runs_on_only_in_current(tmp_path):
    running = {"is_running": True, "cpu_ns": 600 * 10**9}
    path = write_jobs(tmp_path / "store", *(Job(n, **running).run("slow", 1) for n in "78"))
    with owned.own(str(path)) as root:
        owned.save_current(root, "monday")
    cli = Opctl(write_jobs(path, Job("8", minutes=20, **running)))

    assert column(cli, "is_running") == [False, True]
    assert column(cli, "cpu_seconds") == [600, 600]
