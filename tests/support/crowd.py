"""Replays a large, busy node through the drain, the tracker and the store, on its own clock.

`python -m tests.support.crowd FOLDER CPUS PROCESSES SECONDS` prints a line of JSON. The seconds
follow a first flush interval, in which the files are identified and which is not timed.

Each job has its own program and cgroup, and each user two jobs. Every process maps 20 libraries.
A CPU switches to its next process every 4 ms, and a hundredth of the processes are replaced each
second. 80% of the samples fall in the program, 15% in three libraries and 5% in the kernel, each
of which has 2,000 functions with weights of 1/n, and 8 instructions in a function.
"""

import json
import os
import random
import resource
import shutil
import sys
import time
from array import array
from pathlib import Path

import opctl
from opcollect.drain.drain import Wakeup
from opcollect.perf import syscalls
from opcore import kallsyms
from opcore.settings import Settings
from opcore.store import owned
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.maintenance.rationing import Rations
from opctld.resolve.tracker import Tracker
from tests.support import replay
from tests.support.replay import SECOND

JOBS, LIBRARIES, FUNCTIONS = 50, 20, 2000
PASSES_A_SECOND, SAMPLES_A_PASS, SAMPLES_A_TURN = 10, 100, 4
FLUSH_SECONDS = Settings().flush_interval // SECOND
# Beyond the kernel's largest pid, so that none is found in /proc.
_PARENT = 1 << 23
_SPAN = 1 << 20  # of each mapping
_POOL = 1 << 18
_WORDS = 5  # of a sample


class Node:
    def __init__(self, root, folder, cpus, processes):
        self._random = random.Random(0)
        self._programs = [self._file(folder / f"program-{job}") for job in range(JOBS)]
        self._libraries = [self._file(folder / f"lib{n}.so") for n in range(LIBRARIES)]
        self._machine = replay.Machine(cpus, has_cgroup=True, period=SECOND // 1000)
        self._drain = self._machine.drain
        self.tracker = Tracker(self._drain, root, has_one_owner=True)
        self.tracker.configure(Settings())
        self.tracker.kernel.scan()
        self.flusher = Flusher(
            self._drain, self.tracker, SessionWriter(root), ["cpu-clock"], Rations(root).admit
        )
        self._places = self._draw_places()
        self._headers = array("Q", (_header(place) for place in self._places))
        # Ahead of the real clock, by which the files' times are judged.
        self._now = time.monotonic_ns() + 86400 * SECOND
        self._drain.adopt(replay.snapshot(self._now, _PARENT, str(self._programs[0][0])))
        for job in range(JOBS):
            self._machine.processes[0].write(replay.new_cgroup(self._now, 1 + job, f"/job-{job}"))
        self._last_pid = _PARENT
        self._queues = [[] for _ in range(cpus)]
        for number in range(processes):
            self._queues[number % cpus].append(self._begin(number % cpus))
            if number % cpus == cpus - 1:
                self._drain.track(self._now)
        self._turnover = processes / 100 / PASSES_A_SECOND
        self._passes = self.written = 0

    def run(self, seconds):
        """Return the CPU seconds of the daemon's parts, with its threads and inspectors."""
        before, own = self._cpu_seconds(), 0
        for _ in range(seconds * PASSES_A_SECOND):
            began = time.thread_time()
            self._fill_rings()
            own += time.thread_time() - began
            self._drain.drain(self._now, is_final=False)
            wakeups = self._drain.take_wakeups()
            self.tracker.answer(wakeups)
            if wakeups & Wakeup.CROWDED:
                self.flusher.make_room()
            if self._passes % (FLUSH_SECONDS * PASSES_A_SECOND) == 0 or self.flusher.is_overdue:
                self.flusher.flush(is_periodic=True)
        return self._cpu_seconds() - before - own

    def _cpu_seconds(self):
        return time.process_time() + self.tracker.inspectors.cpu_seconds()

    @staticmethod
    def _file(path):
        return shutil.copy("/bin/true", path), os.stat(path)

    def _draw_places(self):
        """Return addresses in the kernel, or from the start of a process's first mapping."""
        text = kallsyms.read_kallsyms().landmarks.get(b"_stext") or 1 << 63
        starts = self._random.choices(
            [0, _SPAN, 2 * _SPAN, 3 * _SPAN, text], [16, 1, 1, 1, 1], k=_POOL
        )
        ranks = range(1, FUNCTIONS + 1)
        functions = self._random.choices(ranks, [1 / rank for rank in ranks], k=_POOL)
        return [
            start + rank * 997 % FUNCTIONS * 64 + 4 * self._random.randrange(8)
            for start, rank in zip(starts, functions, strict=True)
        ]

    def _begin(self, cpu):
        """Start a process there. Returns its pid, cgroup and first address."""
        self._last_pid += 1
        self._now += 100
        pid, job, now = self._last_pid, self._random.randrange(JOBS), self._now - 50
        base = self._random.randrange(1, 1 << 20) << 25
        self._machine.processes[cpu].write(
            replay.fork(now, pid, _PARENT),
            replay.execute(now + 2, pid),
            *(
                replay.mmap_of(now + 3 + number, pid, base + number * _SPAN, _SPAN, *file)
                for number, file in enumerate([self._programs[job], *self._libraries])
            ),
        )
        self._drain.sideband.replay_owner_change(now + 1, pid, *[61000 + job // 2] * 2)
        return pid, 1 + job, base

    def _fill_rings(self):
        self._passes += 1
        for _ in range(int(self._turnover + self._random.random())):
            cpu = self._random.randrange(len(self._queues))
            if queue := self._queues[cpu]:
                self._machine.processes[cpu].write(replay.leave(self._now, queue.pop()[0]))
                queue.insert(0, self._begin(cpu))
        step = SECOND // PASSES_A_SECOND // SAMPLES_A_PASS
        words = array("Q", bytes(8 * _WORDS * SAMPLES_A_PASS))
        words[3::_WORDS] = array("Q", range(self._now, self._now + step * SAMPLES_A_PASS, step))
        self._now += step * SAMPLES_A_PASS
        for ring, queue in zip(self._machine.samples, self._queues, strict=True):
            if queue:
                self._fill(words, queue)
                ring.write(words.tobytes())
                self.written += SAMPLES_A_PASS

    def _fill(self, words, queue):
        turns = SAMPLES_A_PASS // SAMPLES_A_TURN
        running = [queue[(self._passes * turns + turn) % len(queue)] for turn in range(turns)]
        tasks = array("Q", [pid << 32 | pid for pid, _, _ in running])
        cgroups = array("Q", [cgroup for _, cgroup, _ in running])
        first = self._random.randrange(_POOL - SAMPLES_A_PASS)
        words[0::_WORDS] = self._headers[first : first + SAMPLES_A_PASS]
        for index in range(SAMPLES_A_TURN):
            places = self._places[first + index : first + SAMPLES_A_PASS : SAMPLES_A_TURN]
            addresses = [
                place if place >> 63 else place + process[2]
                for place, process in zip(places, running, strict=True)
            ]
            at, step = index * _WORDS, SAMPLES_A_TURN * _WORDS
            words[at + 1 :: step] = array("Q", addresses)
            words[at + 2 :: step], words[at + 4 :: step] = tasks, cgroups


def _header(place):
    mode = replay.KERNEL if place >> 63 else replay.USER
    return int.from_bytes(replay.sample(0, 0, 0, mode=mode, extras=[0])[:8], sys.byteorder)


def main(folder, cpus, processes, seconds):
    syscalls.keep_heap_small()  # As the daemon does.
    with owned.own(str(folder / "store")) as root:
        node = Node(root, folder, cpus, processes)
        node.run(FLUSH_SECONDS)
        untimed = node.written
        cpu_seconds = node.run(seconds)
        node.flusher.flush()
        node.tracker.inspectors.close()
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    rows = opctl.load(folder / "store", by="app,image").rows("app,image")
    named = sum(
        row["samples"]
        for row in rows
        if "/program-" in row["app"]
        and (row["build"] or row["image"] == "[kernel]")
        and ("/program-" not in row["image"] or row["image"] == row["app"])
    )
    reading = {
        "session_dir": str(folder / "store"),
        "cpu_seconds": cpu_seconds,
        "peak_rss": peak_rss,
        "timed_samples": node.written - untimed,
        "written": node.written,
        "named": named,
        "samples": node.flusher.accounting()[0],
    }
    print(json.dumps(reading))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:5]))
