"""Each bounded table, queue and cache leaves room for a second owner."""

import threading

import pytest

from opcollect.support import Lock
from opcollect.unwind.tables import Tables
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opctld.flush.backlog import Backlog
from opctld.resolve.fairness import FairCache, FairWorkerPool, Quota, TimeBudget
from tests.support import replay
from tests.support.command import ALICE, BOB
from tests.support.replay import SECOND, Machine
from tests.support.unwinding import Unwinder, plain_table, user_sample

PIDS = {ALICE: 7, BOB: 8}


def with_two_owners(machine):
    for uid, pid in PIDS.items():
        machine.drain.adopt(replay.snapshot(1, pid, f"/app{uid}", uid=uid))
    return machine


def test_quota_gives_one_owner_half_and_the_next_half_of_the_rest():
    quota = Quota(100)

    taken = [sum(quota.take(owner) for _ in range(100)) for owner in (1, 2, 3)]

    assert taken == [50, 25, 12]
    quota.release(1, 50)
    assert quota.take(3, 10)


def test_cache_evicts_from_the_largest_owner():
    cache = FairCache(10)
    cache.put(BOB, "his", 1)
    for number in range(100):
        cache.put(ALICE, number, 2)

    assert cache.get("his") == 1
    assert [number for number in range(100) if cache.get(number)] == list(range(91, 100))


def test_hung_work_of_one_owner_takes_no_thread_and_no_second_wait_from_another():
    pool, recovered, done = FairWorkerPool("test", timeout_seconds=3600), threading.Event(), []
    for key in range(300):
        pool.submit(ALICE, key, recovered.wait)
    pool.submit(BOB, 0, lambda: done.append("his"))
    first, second = TimeBudget(lambda: 0.5), TimeBudget(lambda: 0.5)

    pool.wait(first)
    pool.wait(second)
    recovered.set()

    assert done == ["his"]
    assert first.spent[ALICE] > 0
    assert second.spent == {}


@pytest.mark.parametrize("table", ["rows", "series"])
def test_full_count_table_drops_only_the_samples_of_who_filled_it(table):
    machine = with_two_owners(Machine(1, size=1 << 22))
    machine.drain.samples.configure(separate=["thread"])

    def take(uid, numbers):
        pid = PIDS[uid]
        machine.samples[0].write(
            *(
                replay.sample(10, pid, 2**20 + n)
                if table == "rows"
                else replay.sample(10, pid, 0x1000, tid=n + 1)
                for n in numbers
            )
        )
        machine.drain.drain(SECOND)

    for first in range(0, 2**20, 2**16):
        take(ALICE, range(first, first + 2**16))
        if dropped := machine.counters().get("dropped_table_full"):
            break
    take(BOB, range(1000))

    assert machine.counters()["dropped_table_full"] == dropped > 0


def test_full_call_tree_truncates_only_the_stacks_of_who_filled_it():
    machine = with_two_owners(Unwinder({f"/app{uid}": plain_table() for uid in PIDS}, size=1 << 22))
    for pid in PIDS.values():
        machine.samples[0].write(user_sample(5, pid, 0x1200, [0x1010]))
    machine.stacks()

    def take(uid, numbers):
        for number in numbers:
            callers = [0x1200] * 400 + [0x1200 + number % 0x400, 0x1200 + number // 0x400, 0x1010]
            machine.samples[0].write(user_sample(10, PIDS[uid], 0x1200, callers))
            machine.drain.drain(SECOND)

    take(ALICE, range(1400))
    truncated = machine.outcomes()["truncated_no_room"]
    take(BOB, range(50))

    assert machine.outcomes()["truncated_no_room"] == truncated > 0


def test_full_queue_of_parked_stacks_truncates_only_the_stacks_of_who_filled_it():
    machine = with_two_owners(Unwinder({f"/app{uid}": plain_table() for uid in PIDS}))
    machine.unwinder.max_parked_bytes = 20_000
    machine.samples[0].write(*[user_sample(10, PIDS[ALICE], 0x1200, [0x1010])] * 200)
    machine.samples[0].write(*[user_sample(11, PIDS[BOB], 0x1200, [0x1010])] * 5)

    stacks = machine.stacks()

    assert machine.outcomes()["truncated_table_late"] > 0
    assert stacks[True, (f"/app{BOB}", 0x200), (f"/app{BOB}", 0xF)] == 5


def test_unwind_tables_are_evicted_from_the_largest_owner():
    tables = Tables(Lock(), 10 * len(plain_table()))
    his = tables.put(plain_table(), BOB)

    hers = [tables.put(plain_table(), ALICE) for _ in range(100)]

    assert his in tables
    assert [number in tables for number in hers] == [False] * 91 + [True] * 9


def test_full_backlog_drops_only_the_counts_of_the_largest_owner():
    backlog = Backlog()
    for owner, slices in ((BOB, 2), (ALICE, 100)):
        for start in range(slices):
            address = SeriesKey(owner, Image("/app"), start, 1, Key("cycles", "/app"))
            backlog.add(address, Histogram([(0, 1, 1)]))

    backlog.trim(backlog.rows() // 2)

    assert backlog.totals_of(BOB)["dropped"] == 0
    assert backlog.totals_of(ALICE)["dropped"] == 51


def test_work_that_got_no_thread_outlasts_another_owners_arrival(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    pool, done = FairWorkerPool("test", timeout_seconds=5), []
    with monkeypatch.context() as at_the_limit:
        at_the_limit.setattr(threading.Thread, "start", refuse)
        pool.submit(1, "queue", lambda: done.append("first"))

    pool.submit(2, "queue", lambda: None)
    pool.submit(1, "queue", lambda: done.append("second"))
    pool.wait()

    assert done == ["first", "second"]
