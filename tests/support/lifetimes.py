"""Replays process lifetimes through the drain, the tracker and the store, on its own clock.

`python -m tests.support.lifetimes FOLDER COUNT NOVEL_EVERY` prints a line of JSON for each flush.
It is a process of its own, so that its memory is that of the daemon's parts and nothing else.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import psutil

from opcollect.drain.drain import Wakeup
from opcollect.perf import syscalls
from opcore.settings import Settings
from opcore.store import owned
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.maintenance.rationing import Rations
from opctld.resolve.tracker import Tracker
from tests.support import replay
from tests.support.replay import SECOND

A_SECOND, A_FLUSH = 500, 5000
SAMPLES_A_PROCESS = 3
# Beyond the kernel's largest pid, so that none is found in /proc. They are never used twice.
_PARENT = 1 << 23
_PROGRAM, _LIBRARY, _JIT_CODE = 0x1000, 0x7000_0000, 0x9000_0000
_OWNERS = 4


class Node:
    """One process in `novel_every` runs a program that never ran before, and has JIT code.

    Half of those programs are gone before anyone can look. Every fifth process begins a new cgroup.
    """

    def __init__(self, root, folder, novel_every):
        self._folder, self._novel_every = folder, novel_every
        self._program, self._library = (shutil.copy("/bin/true", folder / name) for name in "ab")
        self._status = os.stat(self._program)
        self._library_status = os.stat(self._library)
        self._machine = replay.Machine(1, size=1 << 20, has_cgroup=True)
        self._drain = self._machine.drain
        self._tracker = Tracker(self._drain, root, has_one_owner=True)
        self._tracker.configure(Settings(separate=("process",)))
        self.flusher = Flusher(
            self._drain, self._tracker, SessionWriter(root), ["cpu-clock"], Rations(root).admit
        )
        # Ahead of the real clock, by which the files' times are judged.
        self._now = time.monotonic_ns() + 86400 * SECOND
        self._drain.adopt(replay.snapshot(self._now, _PARENT, str(self._program)))
        self._links = []
        self.started = 0

    def run_until_flushed(self):
        for _ in range(A_FLUSH // A_SECOND):
            for _ in range(A_SECOND):
                self._run_process()
            self._drain.drain(self._now)
            self._tracker.answer(self._drain.take_wakeups() & Wakeup.PROCESSES)
        self.flusher.flush()
        while self._links:
            self._links.pop().unlink()

    @property
    def processes_known(self):
        return self._drain.processes.count

    def close(self):
        self._tracker.inspectors.close()

    def _run_process(self):
        self.started += 1
        now, pid, cgroup = self._now + 10, _PARENT + self.started, 1 + self.started // 5
        self._now += SECOND // A_SECOND
        program, is_novel = self._program, self.started % self._novel_every == 0
        if is_novel:
            program = self._folder / f"novel-{self.started}"
            if self.started // self._novel_every % 2:
                program.hardlink_to(self._program)
                self._links.append(program)
        records = [
            replay.fork(now, pid, _PARENT),
            replay.execute(now + 2, pid),
            replay.mmap_of(now + 3, pid, _PROGRAM, 0x1000, program, self._status),
            replay.mmap_of(now + 4, pid, _LIBRARY, 0x1000, self._library, self._library_status),
        ]
        if is_novel:
            records.append(replay.mmap(now + 5, pid, _JIT_CODE, 0x1000, "//anon"))
        if self.started % 5 == 0 or self.started == 1:
            records.append(replay.new_cgroup(now + 6, cgroup, f"/jobs/job-{cgroup}"))
        self._machine.processes[0].write(*records, replay.leave(now + 2000, pid))
        owner = 61000 + self.started // 7 % _OWNERS
        self._drain.sideband.replay_owner_change(now + 1, pid, owner, owner)
        places = _PROGRAM, _LIBRARY, _JIT_CODE if is_novel else _PROGRAM + 8
        self._machine.samples[0].write(
            *(replay.sample(now + 1000, pid, place, extras=[cgroup]) for place in places)
        )


def main(folder, count, novel_every):
    syscalls.keep_heap_small()  # As the daemon does.
    process = psutil.Process()
    with owned.own(str(folder / "store")) as root:
        node = Node(root, folder, novel_every)
        while node.started < count:
            node.run_until_flushed()
            reading = {
                "processes": node.started,
                "rss_bytes": process.memory_info().rss,
                "objects": sys.getallocatedblocks(),
                "descriptors": process.num_fds(),
                "threads": process.num_threads(),
                "samples": node.flusher.accounting()[0],
            }
            print(json.dumps(reading), flush=True)
        node.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
