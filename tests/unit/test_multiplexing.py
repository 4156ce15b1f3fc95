"""Events that share a counter: the drain's scaling, and what readers make of it."""

import struct
from collections import Counter

import pytest

import opctl
from opanalysis.archives.sessions import write_session
from opanalysis.reports.jobs import list_jobs
from opcore.store import layout
from opcore.store.entries import Flush
from opcore.store.journal import Journal
from opcore.store.user_view import journal_of
from tests.support.replay import Machine, launch, sample
from tests.support.stores import counts, writing

MILLISECOND = 10**6
PERIOD = 1001
_TIMES_IN_PAGE = 24


def scaled_costs(*passes):
    """Return each program's cost in periods, and the drain's counters.

    A pass has, for each CPU, its program, its samples, and the ms that it ran of a hundred.
    """
    machine, running = Machine(len(passes[0]), period=PERIOD), Counter()
    machine.processes[0].write(launch(1, 1, "/a"), launch(2, 2, "/b"))
    for ring in machine.samples:
        ring.ring.expect_multiplexing()
    for number, cpus in enumerate(passes, 1):
        now = number * 100 * MILLISECOND
        for ring, (app, samples, ran) in zip(machine.samples, cpus, strict=True):
            running[ring] += ran * MILLISECOND
            struct.pack_into("=QQ", ring.memory, _TIMES_IN_PAGE, now, running[ring])
            ring.write(*[sample(now - 1, " ab".index(app), 0x1000)] * samples)
        machine.drain.drain(now)
    costs = Counter()
    for series in machine.series(now):
        costs[series.app.decode()[1:]] += series.histogram.events / PERIOD
    return costs, machine.counters()


def test_each_cpu_and_each_pass_has_its_own_factor():
    costs, counters = scaled_costs(
        [("a", 25, 25), ("b", 100, 100)],
        [("a", 40, 40), ("b", 100, 100)],
        [("a", 100, 100), ("b", 100, 100)],
    )

    assert costs == {"a": 300, "b": 300}
    assert (counters["multiplexed"], counters["accepted"]) == (65, 465)
    assert "off_counter_ms" not in counters


def test_time_without_a_counter_is_not_charged_to_whoever_runs_next():
    costs, counters = scaled_costs(
        *[[("b", 100, 100)], [("b", 50, 50)]],
        *[[("a", 0, 0)], [("b", 2, 2)], [("a", 0, 0)]],
        *[[("b", 30, 30)], [("b", 100, 100)]],
    )

    assert costs == {"b": 282}
    assert counters["off_counter_ms"] == pytest.approx(418, abs=1)


# At 199 Hz, a second of a CPU at 1.99 GHz. Job 1 had a counter for a quarter of its time.
MULTIPLEXED = {"multiplexed": 199, "multiplexed_cycles": 3980, "multiplexed_cycles_ns": 2000}


@pytest.fixture
def store(tmp_path):
    with writing(tmp_path / "store") as store:
        store.begin("cycles")
        shared = counts("/a", {1: 199}, owner=7, event="cycles", job="1", period=4 * 10**7)
        faster = counts("/b", {1: 199}, owner=8, event="cycles", job="2", period=10_500_000)
        store.flush(shared | faster, **MULTIPLEXED)
    return tmp_path / "store"


def test_cpu_time_is_scaled_for_the_multiplexed_job_alone(store):
    assert [job["cpu_seconds"] for job in list_jobs(opctl.load(store))] == [4, 1]
    for job, seconds in (("1", 4), ("2", 1)):
        summary = opctl.load(store, job=job).summary()
        assert sum(filter(None, summary["seconds"].values())) == pytest.approx(seconds)


def test_users_view_says_so_without_the_amounts():
    counters = MULTIPLEXED | {"off_counter_ms": 9000}

    (flush,) = journal_of(Journal([Flush(counters=counters)]), 7).entries

    assert flush.counters == {
        "multiplexed_flushes": 1,
        "starved_flushes": 1,
        "multiplexed_cycles": 1_990_000_000,
        "multiplexed_cycles_ns": 10**9,
    }


def test_archive_of_a_users_job_says_so_too(store, tmp_path):
    profile = opctl.load(store, job="1")
    (journal,) = profile.coverage.journals.values()
    folder = str(tmp_path / "copy" / layout.SAMPLES / layout.CURRENT)

    write_session(folder, profile.series, journal_of(journal, 7), [])

    copy = opctl.load(tmp_path / "copy")
    assert copy.context()["accounting"]["multiplexed_flushes"] == 1
    assert list_jobs(copy)[0]["cpu_seconds"] == 4
