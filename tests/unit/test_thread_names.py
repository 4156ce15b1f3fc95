"""The names of threads, from replayed records and from /proc."""

import contextlib
import os
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import opctl
from opcollect.drain.processes import Wanted
from opcore.settings import Settings
from opcore.store import owned
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.maintenance.rationing import Rations
from opctld.resolve.tracker import Tracker
from tests.support import replay
from tests.support.replay import SECOND, comm, fork, leave, lost, sample

# Beyond the kernel's largest pid, so that none is found in /proc.
PID = 1 << 23
A, B, CHILD = PID + 1, PID + 2, PID + 3


class Machine(replay.Machine):
    def __init__(self, **options):
        super().__init__(1, **options)
        self.drain.samples.configure(separate=["thread"])
        self.write = self.processes[0].write
        self.write(comm(1, PID, is_exec=True, name="app"), replay.mmap(2, PID, 0x1000, 16, "/app"))

    def run(self, tid, *times, pid=PID):
        self.samples[0].write(*(sample(at, pid, 0x1000, tid=tid) for at in times))

    def by_name(self, now=SECOND):
        counts = Counter()
        for series in self.series(now):
            counts[series.tid, series.thread_name] += series.histogram.samples
        return counts

    def unnamed(self):
        processes = self.drain.processes
        wanted = [pid for pid, flags in processes.take_wanted() if flags & Wanted.THREAD_NAMES]
        return [tid for pid in wanted for tid in processes.take_unnamed_threads(pid)]


@pytest.fixture
def machine():
    return Machine()


def test_sample_has_the_name_of_its_own_time(machine):
    machine.write(fork(10, PID, PID, tid=A), comm(20, PID, tid=A, name="io"))
    machine.write(comm(30, PID, tid=A, name="fifteen-letters"), leave(40, PID, tid=A))
    machine.run(A, 11, 21, 22, 31, 41, 19)
    machine.run(PID, 25)

    assert machine.by_name() == {
        (A, b"app"): 2,
        (A, b"io"): 2,
        (A, b"fifteen-letters"): 2,
        (PID, b"app"): 1,
    }


def test_name_is_inherited_from_the_creating_thread_until_an_exec(machine):
    machine.write(fork(10, PID, PID, tid=A), comm(11, PID, tid=A, name="pool"))
    machine.write(fork(12, PID, PID, tid=B, parent_tid=A), fork(13, CHILD, PID, parent_tid=A))
    machine.write(comm(14, PID, tid=A, name="other"), comm(30, CHILD, is_exec=True, name="sh"))
    machine.run(B, 20)
    machine.run(CHILD, 20, 40, pid=CHILD)

    assert machine.by_name() == {(B, b"pool"): 1, (CHILD, b"pool"): 1, (CHILD, b"sh"): 1}


def test_thread_whose_tid_is_already_freed_has_none(machine):
    machine.run(0xFFFFFFFF, 20)

    assert machine.by_name() == {(None, None): 1}


@pytest.mark.parametrize(("creator", "name"), [(PID, b"app"), (B, None)])
def test_reused_tid_does_not_keep_the_old_name(machine, creator, name):
    machine.write(fork(10, PID, PID, tid=A), comm(11, PID, tid=A, name="old"))
    machine.write(leave(20, PID, tid=A), fork(30, PID, PID, tid=A, parent_tid=creator))
    machine.run(A, 15, 35)
    machine.run(A, 50, 51, pid=CHILD)

    assert machine.by_name() == Counter({(A, b"old"): 1, (A, name): 1}) + Counter({(A, None): 2})


def test_thread_that_takes_the_first_ones_tid_in_an_exec_does_not_take_its_name(machine):
    machine.write(fork(10, PID, PID, tid=A), leave(20, PID), comm(30, PID, is_exec=True, name="sh"))
    machine.run(PID, 15, 25, 35)

    assert machine.by_name() == {(PID, b"app"): 1, (PID, None): 1, (PID, b"sh"): 1}


def test_after_a_loss_names_are_unknown_until_a_record_or_proc_gives_them(machine):
    machine.write(fork(10, PID, PID, tid=A), lost(100, 1), fork(110, PID, PID, tid=B, parent_tid=A))
    machine.write(comm(130, PID, tid=B, name="later"))
    machine.drain.track(200)
    machine.drain.processes.confirm_thread_names(PID, 200, {A: b"reborn", B: b"later"})
    machine.run(PID, 5, 150)
    machine.run(A, 50, 150)
    machine.run(B, 120, 140)

    assert machine.by_name() == {
        (PID, b"app"): 1,
        (PID, None): 1,
        (A, None): 1,
        (A, b"reborn"): 1,
        (B, None): 1,
        (B, b"later"): 1,
    }


@pytest.mark.parametrize("answer", [b"early", None])
def test_sample_of_an_unknown_thread_waits_for_proc(machine, answer):
    machine.run(A, SECOND - 1)
    machine.drain.drain(SECOND, is_final=False)
    assert (machine.counters(), machine.unnamed()) == ({}, [A])

    machine.drain.processes.confirm_thread_names(PID, SECOND, {A: answer})
    machine.drain.drain(SECOND + 1, is_final=False)

    assert (machine.counters()["received"], machine.unnamed()) == (1, [])
    assert machine.by_name(SECOND + 2) == {(A, answer): 1}


def test_name_that_was_read_before_its_tid_was_reused_is_ignored(machine):
    machine.write(leave(20, PID, tid=A), fork(30, PID, PID, tid=A, parent_tid=B))
    machine.drain.track(40)
    machine.drain.processes.confirm_thread_names(PID, 10, {A: b"old"})
    machine.run(A, 35)

    assert machine.by_name() == {(A, None): 1}


def test_nothing_is_followed_or_asked_unless_threads_are_separated(machine):
    machine.drain.track(5)
    machine.drain.samples.configure(separate=["process"])
    machine.write(comm(10, PID, name="renamed"))
    machine.run(A, 20)
    assert (machine.by_name(), machine.unnamed()) == ({(None, None): 1}, [])

    machine.drain.samples.configure(separate=["thread"])
    machine.run(PID, SECOND + 1)
    assert machine.by_name(SECOND + 2) == {(PID, None): 1}


def test_one_owners_threads_take_at_most_half_of_the_table_and_give_it_back():
    machine, half = Machine(size=1 << 23), 1 << 17
    machine.drain.adopt(replay.snapshot(3, CHILD, "/other", uid=1000))
    machine.write(b"".join(fork(10, PID, PID, tid=tid) for tid in range(1, half + 1)))
    machine.write(comm(20, CHILD, name="other"))
    machine.run(1, 30)
    machine.run(half, 30)
    machine.run(CHILD, 30, pid=CHILD)
    assert machine.by_name() == {(1, b"app"): 1, (half, None): 1, (CHILD, b"other"): 1}

    machine.write(*(leave(SECOND + 1, PID, tid=tid) for tid in range(1, 10)))
    machine.drain.drain(3 * SECOND)
    machine.write(fork(3 * SECOND + 1, PID, PID, tid=A))
    machine.run(A, 3 * SECOND + 2)
    assert machine.by_name(4 * SECOND) == {(A, b"app"): 1}


@contextlib.contextmanager
def named_thread(name):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        Path(f"/proc/self/task/{thread.native_id}/comm").write_bytes(name)
        yield thread.native_id
    finally:
        done.set()
        thread.join()


def test_names_from_proc_and_from_records_reach_the_store(tmp_path):
    pid, name = os.getpid(), "naïve\n名".encode()[:-1]  # The kernel too may split a character.
    machine = replay.Machine(1)
    machine.drain.adopt(replay.snapshot(1, pid, "/app"))
    with owned.own(str(tmp_path)) as root:
        tracker = Tracker(machine.drain, root, has_one_owner=True)
        with named_thread(name) as early:
            tracker.configure(Settings(separate=("thread",)))
        with named_thread(b"unannounced") as late:
            now = time.monotonic_ns()
            machine.processes[0].write(comm(now, pid, tid=A, name="worker"))
            machine.samples[0].write(*(sample(now, pid, 0x9000, tid=t) for t in (early, A, late)))
            machine.drain.drain(now, is_final=False)
            Flusher(
                machine.drain, tracker, SessionWriter(root), ["cpu-clock"], Rations(root).admit
            ).flush()

    stored = {(one.key.thread, one.key.thread_name) for one in opctl.load(tmp_path).series}
    assert stored == {(early, os.fsdecode(name)), (A, "worker"), (late, "unannounced")}
