"""However long the store is out of order, memory has a bound, and what exceeds it is counted.

The kernel would take many minutes to reach the bounds, so these records are replayed.
"""

import errno
import os
import threading
import time
from unittest import mock

import psutil
import pytest

import opctl
from opcollect.drain.unresolved import UnresolvedMapping
from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.store import stalls
from opctld.flush.backlog import MAX_ROWS
from opctld.flush.flusher import Flusher
from opctld.maintenance.rationing import Rations
from opctld.resolve import identifier, images, versions
from opctld.resolve.tracker import Tracker
from tests.support import replay
from tests.support.checks import assert_balanced, wait_until
from tests.support.replay import SECOND, Machine
from tests.support.stores import writing

BATCH = 64
MEGABYTE = 2**20


class Load:
    """Samples that never repeat: each at a new address, or each in a new mapping."""

    def __init__(self):
        self.machine = Machine(1, size=MEGABYTE)
        self.machine.drain.adopt(replay.snapshot(1, 7, "/a"))
        self.taken = 0

    def addresses(self, count):
        for numbers in self._batches(count):
            self.machine.samples[0].write(*(replay.sample(10, 7, 2**20 + n) for n in numbers))
            self.machine.drain.drain(SECOND)

    def mappings(self, count):
        for numbers in self._batches(count):
            times = [(n + 1) * SECOND // 50 for n in numbers]
            self.machine.processes[0].write(
                *(replay.mmap(t, 7, 0x1000, 0x1000, "/b", offset=t % 3 << 12) for t in times)
            )
            self.machine.samples[0].write(*(replay.sample(t + 1, 7, 0x1000) for t in times))
            self.machine.drain.drain(times[-1] + 2)

    def _batches(self, count):
        for _ in range(count // BATCH):
            self.taken += BATCH
            yield range(self.taken - BATCH, self.taken)


@pytest.fixture
def load():
    return Load()


@pytest.fixture
def store(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        yield store


@pytest.fixture
def flusher(load, store):
    drain = load.machine.drain
    tracker = Tracker(drain, store.root)

    def resolve_mappings(_):
        for source, mappings in drain.unresolved.take_new().items():
            number = tracker.images.number_of(Image(source.name.decode()))
            drain.unresolved.resolve([mapping.number for mapping in mappings], number)

    # The processes are made up, so the real ones must not be looked at.
    tracker.catch_up, tracker.resolve_mappings = lambda _: None, resolve_mappings
    return Flusher(drain, tracker, store.writer, ["cpu-clock"], Rations(store.root).admit)


def assert_all_is_accounted_for(load, flusher, session_dir, reason):
    totals, reasons = flusher.accounting()
    profile = opctl.load(session_dir)
    assert_balanced(totals)
    assert (totals["received"], totals["pending"]) == (load.taken, 0)
    assert profile.total == totals["stored"] > 0
    assert profile.context()["accounting"][reason] == reasons[reason] == totals["dropped"] > 0


@pytest.mark.parametrize(("kind", "bound"), [("addresses", 2**20), ("mappings", 2**18)])
def test_drain_stops_growing_while_a_flush_hangs(load, flusher, tmp_path, kind, bound):
    memory = psutil.Process().memory_info
    getattr(load, kind)(bound + BATCH)
    full, kept = memory().rss, load.machine.counters()["accepted"]

    getattr(load, kind)(bound // 2)

    assert load.machine.counters()["accepted"] == kept
    assert memory().rss - full < 4 * MEGABYTE
    flusher.flush()
    assert_all_is_accounted_for(load, flusher, tmp_path, "dropped_table_full")


def test_backlog_gives_up_its_oldest_while_flushes_fail(load, flusher, tmp_path):
    refusal = OSError(errno.EROFS, os.strerror(errno.EROFS))
    for minute in range(5):
        load.machine.drain.samples.configure(slice_ns=(minute + 1) * SECOND)
        load.addresses(MAX_ROWS // 4)
        with mock.patch("os.fdatasync", side_effect=refusal), pytest.raises(StoreError):
            flusher.flush()
        assert flusher.accounting()[0]["pending"] <= MAX_ROWS

    flusher.flush()

    assert_all_is_accounted_for(load, flusher, tmp_path, "dropped_store_behind")


def test_a_full_backlog_asks_for_a_flush_and_drops_nothing_if_the_store_works(load, flusher):
    load.addresses(MAX_ROWS // 2)
    once = OSError(errno.EIO, os.strerror(errno.EIO))
    with mock.patch("os.fdatasync", side_effect=once), pytest.raises(StoreError):
        flusher.flush()
    flusher.make_room()
    assert not flusher.is_overdue

    load.addresses(MAX_ROWS // 2 + BATCH)
    flusher.recent(None, None)
    assert flusher.is_overdue

    assert flusher.flush() == load.taken
    assert not flusher.is_overdue


def test_files_that_wait_behind_a_stuck_one_hold_a_bounded_number_of_descriptors(
    load, store, tmp_path
):
    stuck, inspectors = threading.Event(), mock.Mock()

    def inspect(*_):
        stuck.wait()
        raise OSError

    inspectors.inspect = inspect
    subject = identifier.Identifier(load.machine.drain, images.Images(store.root), inspectors)
    descriptors = psutil.Process().num_fds
    before = descriptors()
    try:
        for number in range(1000):
            (path := tmp_path / f"app{number}").write_text(str(number))
            source, later = replay.source_of(path), time.monotonic_ns() + 10 * SECOND
            subject.identify({source: [UnresolvedMapping(number, 7, 0, 0, later, later, 0, True)]})
        subject._opening.wait()

        assert 0 < descriptors() - before <= versions._MAX_DESCRIPTORS // 2 + 1
    finally:
        stuck.set()
    subject.release_files(later, unless_busy=False)
    wait_until(lambda: descriptors() <= before)


def test_symbols_wait_in_memory_up_to_a_bound_and_then_are_not_referenced(store, tmp_path):
    table = images.Images(store.root)
    refusal = StoreError("the disk is full")
    with mock.patch.object(images.kept, "store", side_effect=refusal):
        found = [table.keep(Image(f"/{n}"), lambda n=n: [bytes([n]) * MEGABYTE]) for n in range(20)]
    with mock.patch.object(stalls, "describe", return_value="the store hangs"):
        large = table.keep(Image("/large"), None, lambda: [bytes(20 * MEGABYTE)])

    table.store_held_back(table.held_back())

    assert [bool(image.symbols) for image in found] == [True] * 16 + [False] * 4
    assert large.binary is None
    assert {path.stem for path in tmp_path.glob("images/*")} == {i.symbols for i in found[:16]}
