"""Counting mode gives each job its own totals, and groups open on the real kernel."""

import json

import pytest

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcore.settings import Settings
from opctld.counting.counting import Counting
from opctld.resolve.cgroup_resolver import CgroupResolver
from opctld.resolve.fairness import FairWorkerPool
from tests.support.checks import assert_refused, wait_until
from tests.support.jobs import scheduler_in
from tests.support.programs import compile_c, inside, run, waiting

pytestmark = pytest.mark.needs_perf
FAULTS = 20_000


@pytest.fixture
def scheduler(scratch):
    with scheduler_in("v2", scratch.name) as made:
        made.cgroup("")
        yield made


@pytest.fixture
def drain():
    return Drain(is_live=True)


@pytest.fixture
def counting(drain, scheduler):
    resolver = CgroupResolver(drain)
    resolver.patterns = scheduler.options[1:]
    counting = Counting(drain, resolver, FairWorkerPool("attach", timeout_seconds=5))
    yield counting
    counting.end()


def test_jobs_under_a_counted_cgroup_keep_their_totals(counting, scheduler, scratch):
    faults = compile_c(scratch / "faults", "faults.c")
    scheduler.cgroup("job_1/step_0")
    settings = Settings(
        count=("{page-faults,task-clock}",),
        cgroup=(str(scheduler.folder),),
        job_pattern=scheduler.options[1:],
    )
    assert counting.counted_by_job() == {}

    counting.begin(counting.prepare(settings))
    scheduler.cgroup("job_2/step_0")
    wait_until(lambda: "2" in counting.counted_by_job())
    counting.begin(counting.prepare(settings))  # As after a pause. It returns with all jobs open.
    for job in (1, 2, 2):
        run(*inside(scheduler.cgroup(f"job_{job}/step_0"), faults))
    scheduler.remove("job_1")
    while_counting = counting.counted_by_job()
    counting.end()

    for totals in (while_counting, counting.counted_by_job()):
        found = {job: events["page-faults"] for job, events in totals.items()}
        assert found == pytest.approx({"1": FAULTS, "2": 2 * FAULTS}, abs=1000)


def test_job_has_the_totals_of_its_counted_processes(counting, drain, scheduler, spin):
    with waiting(*inside(scheduler.cgroup("job_1/step_0"), spin, 0.2, "wait")) as process:
        drain.adopt(procfs.read_snapshot(process.pid, lambda _: 0))
        counting.begin(counting.prepare(Settings(count=("task-clock",), image=(str(spin),))))
        process.step()
        first = counting.counted_by_job()["1"]["task-clock"]
        process.finish()
    counting.end()

    assert 0.19e9 < first < counting.counted_by_job()["1"]["task-clock"] - 0.19e9


def test_group_is_sampled_and_counted(cli, spin):
    cli.start("--event", "{cpu-clock,page-faults}", "--count", "{task-clock,minor-faults}")
    run(spin, 0.2)

    assert cli.dumped("event")["cpu-clock"] > 100
    assert "in {cpu-clock,page-faults}" in cli("report")
    assert "multiplexed" not in cli.json("report")["accounting"]
    assert 'event="cpu-clock"' in cli("counters", "--prometheus")
    rows = json.loads(cli("stat", "--json", "-e", "{task-clock,faults}", "--", spin, 0.01))["rows"]
    assert all(row["value"] and row["exact"] for row in rows)


def test_clock_has_no_precise_mode(cli):
    refusal = cli.attempt("start", "--event", "cpu-clock:pp", "--image", cli.own_images)

    assert_refused(refusal, 1, "at the precision :pp")
