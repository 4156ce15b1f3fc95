"""Adds up what /proc has counted for a changing set of processes, and for their threads."""

import contextlib
import itertools
import mmap
import os
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from opcollect import procfs
from opcore import proc

# A thread is busy if it runs, or waits for a CPU, for this share of the time between two readings.
_BUSY_SHARE = 0.1
# A younger process may be a launcher that is about to narrow its affinity mask.
_SETTLED_NS = 100_000_000


class Process(NamedTuple):
    """`counters` include those of the children that it has reaped."""

    parent_pid: int
    started_ns: int
    resident_bytes: int
    counters: dict[str, int]


class ProcessTotals:
    """Totals since the processes started, in `counters`, under the names of a job record.

    What a process does after the last reading is lost, unless its parent is in the set and reaps
    it. A thread's own figures are lost in any case. `concurrency` has the nanoseconds spent at each
    number of busy threads, and of the CPUs that those may run on.
    """

    def __init__(self) -> None:
        self.processes: dict[int, Process] = {}
        self.counters: Counter[str] = Counter()
        self.concurrency: Counter[tuple[int, int]] = Counter()
        self.peak_resident_bytes = 0
        self._departed: Counter[str] = Counter()
        self._threads: dict[tuple[int, int], tuple[int, int]] = {}
        self._settled_cpus: set[int] = set()
        self._latest_cpus: set[int] = set()

    @property
    def cpus(self) -> set[int]:
        """The union of their affinity masks."""
        return self._settled_cpus or self._latest_cpus

    def read(self, pids: Iterable[int], now_ns: int, interval_ns: int) -> None:
        """Take a reading. `interval_ns` is the time since the last, or 0 if that is not known."""
        before, self.processes = self.processes, {}
        # A parent comes first, as a rule, so a child that it reaps meanwhile is not counted twice.
        for pid in sorted(pids):
            with contextlib.suppress(OSError):
                self.processes[pid] = _read_process(pid)
        self._add_processes(before)
        self._add_threads(now_ns, interval_ns)

    def _add_processes(self, before: dict[int, Process]) -> None:
        now = self.processes
        living = {pid for pid in before.keys() & now.keys() if before[pid][1] == now[pid][1]}
        for pid in before.keys() - living:
            ancestor, seen = pid, set()
            while ancestor in before and ancestor not in living and ancestor not in seen:
                seen.add(ancestor)
                ancestor = before[ancestor].parent_pid
            if ancestor not in living:
                self._departed.update(before[pid].counters)
        totals = self._departed.copy()
        for process in now.values():
            totals.update(process.counters)
        for name, total in totals.items():
            self.counters[name] = max(self.counters[name], total)
        resident_bytes = sum(process.resident_bytes for process in now.values())
        self.peak_resident_bytes = max(self.peak_resident_bytes, resident_bytes)

    def _add_threads(self, now_ns: int, interval_ns: int) -> None:
        before, self._threads = self._threads, {}
        busiest_ns = 0
        busy: list[tuple[int, int]] = []
        busy_cpus: set[int] = set()
        all_cpus: set[int] = set()
        for pid, process in self.processes.items():
            for tid, (run_ns, wait_ns), cpus in _read_threads(pid):
                key = tid, process.started_ns
                self._threads[key] = run_ns, wait_ns
                ran_ns, waited_ns = before.get(key, (0, 0))
                ran_ns, waited_ns = max(run_ns - ran_ns, 0), max(wait_ns - waited_ns, 0)
                self.counters.update(thread_cpu_ns=ran_ns, cpu_wait_ns=waited_ns)
                busiest_ns = max(busiest_ns, ran_ns + waited_ns)
                if ran_ns + waited_ns >= _BUSY_SHARE * interval_ns:
                    busy.append((pid, tid))
                    busy_cpus |= cpus
                all_cpus |= cpus
                if now_ns - process.started_ns >= _SETTLED_NS:
                    self._settled_cpus |= cpus
        self._latest_cpus = all_cpus or self._latest_cpus
        # Without CONFIG_SCHED_INFO every thread has zeros.
        if interval_ns and self._threads and self.counters["thread_cpu_ns"]:
            self.concurrency[len(busy), len(busy_cpus)] += interval_ns
            self.counters.update(
                busiest_thread_ns=min(busiest_ns, interval_ns),
                multithreaded_ns=interval_ns * (len(dict(busy)) < len(busy)),
                seen_asleep_ns=interval_ns * (not any(itertools.starmap(_is_runnable, busy))),
            )

    def add_empty_time(self, time_ns: int) -> None:
        """Count a time between two sets of processes."""
        self.concurrency[0, 0] += time_ns
        self.counters["seen_asleep_ns"] += time_ns


def _is_runnable(pid: int, tid: int) -> bool:
    with contextlib.suppress(OSError):
        return proc.stat_fields(f"{pid}/task/{tid}")[0] == b"R"
    return False


def _read_process(pid: int) -> Process:
    fields = proc.stat_fields(pid)
    counters = {
        "cpu_ns": sum(map(int, fields[11:15])) * procfs.TICK_NS,
        "page_faults": sum(map(int, fields[7:11])),
    }
    with contextlib.suppress(PermissionError, FileNotFoundError):
        counters |= proc.io_counters(pid)
    stat = procfs.parse_stat(fields)
    return Process(stat.parent_pid, stat.started_ns, int(fields[21]) * mmap.PAGESIZE, counters)


def _read_threads(pid: int) -> Iterable[tuple[int, tuple[int, int], set[int]]]:
    with contextlib.suppress(OSError):
        for tid in map(int, os.listdir(f"/proc/{pid}/task")):
            with contextlib.suppress(OSError):
                yield tid, procfs.read_schedstat(pid, tid), os.sched_getaffinity(tid)
