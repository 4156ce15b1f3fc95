"""Attaches counters to each process of the listed programs, and sums them after it ends.

A forked child is attached to by itself, and counting ends at an exec, so another program's work is
never included. With --cgroup, the cgroup at the attach decides, and `missed` may include processes
outside it. Before Linux 5.13, new threads and execs are noticed up to a second late.
"""

import contextlib
import functools
import logging
import os
import resource
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from opcollect import procfs
from opcollect.counting.counter import Counter, Reading
from opcollect.drain.drain import Drain
from opcollect.drain.process_starts import Origin, ProcessStart
from opcollect.events.event import Event
from opcollect.perf import cgroups, probes
from opcore.errors import OpctlError
from opctld.counting.interfaces import CgroupLookup, Workers
from opctld.counting.live_counter import LiveCounter, Query, Row, Scales, subject_of, summed

log = logging.getLogger(__name__)

_MAX_GROUPS = 16384
_MAX_PIDS = 4096
_Key = TypeVar("_Key")


class _Group(NamedTuple):
    """The key under which processes' totals are summed."""

    app: str
    owner: int | None
    cgroup: str | None = None
    job: str | None = None


@dataclass
class _Process:
    start: ProcessStart
    group: _Group
    counter: Counter
    since_ns: int
    is_new: bool  # False if it was counted before, as before a stop.

    def read(self) -> LiveCounter:
        return LiveCounter(self.since_ns, self.counter.read_by_name(), processes=int(self.is_new))


class _History(NamedTuple):
    """The totals of one process from counters that have been detached."""

    started_at: int
    totals: dict[_Group, LiveCounter]


class AttachedCounters:
    """The per-process counters. `refusal` says why the latest attach failed, if one has."""

    def __init__(self, drain: Drain, lookup: CgroupLookup, workers: Workers) -> None:
        self._drain = drain
        self._lookup = lookup
        self._workers = workers
        self._lock = threading.Lock()
        self._events: Sequence[Event] = ()
        self._scope = Query()
        self._running: dict[int, _Process] = {}
        self._groups: dict[_Group, LiveCounter] = {}
        self._by_job: dict[str, LiveCounter] = {}
        self._by_pid: dict[int, _History] = {}
        self._descriptors: defaultdict[int | None, int] = defaultdict(int)  # by owner
        self.refusal: str | None = None

    def begin(self, events: Sequence[Event], scope: list[str] | None) -> None:
        """Attach to the processes that run now, and from now on to new ones."""
        self._events, self._scope = events, Query(cgroups=scope)
        self._drain.track()
        self._drain.announce_programs(True)
        self.attach_new_processes()
        self._workers.wait()

    def end(self) -> None:
        """Detach from every process. The totals stay."""
        self._drain.drain()
        self._drain.announce_programs(False)
        self.attach_new_processes()
        self._workers.wait()
        with self._lock:
            self._events = ()
            for pid in list(self._running):
                self._detach(pid)

    def attach_new_processes(self) -> None:
        """Attach to the processes that the drain has announced.

        It happens in the background, since opening an event waits for a task that hangs in exec.
        """
        for start in self._drain.processes.starts.take():
            self._submit(start)

    def sweep(self) -> None:
        """Detach, in the background, from processes that have ended or run another program now."""
        if self._running:
            self._workers.submit(0, "sweep", self._sweep)

    def forget(self) -> None:
        with self._lock:
            self._groups, self._by_job, self._by_pid, self.refusal = {}, {}, {}, None

    def rows(self, query: Query, scales: Scales) -> list[Row]:
        def is_wanted(group: _Group) -> bool:
            return (
                (query.owner is None or group.owner == query.owner)
                and query.covers_app(group.app)
                and query.covers_cgroup(group.cgroup)
                and query.covers_job(group.job)
            )

        def label(group: _Group, pid: int) -> tuple[str, int, str]:
            return group.app, pid, group.job if group.job and query.jobs else ""

        parts: list[tuple[tuple[str, int, str], LiveCounter]] = []
        with self._lock:
            histories = {0: self._groups}
            if query.pids is not None:
                histories = {
                    pid: self._by_pid[pid].totals for pid in query.pids & self._by_pid.keys()
                }
            for pid, history in histories.items():
                parts += [
                    (label(group, pid), history[group]) for group in filter(is_wanted, history)
                ]
            for pid, process in self._running.items():
                if (query.pids is None or pid in query.pids) and is_wanted(process.group):
                    parts.append((label(process.group, pid if query.pids else 0), process.read()))
            sums = summed(parts)
        return [
            row
            for subject, counts in sorted(sums.items())
            for row in counts.rows(subject_of(*subject), scales, is_system_wide=False)
        ]

    def by_job(self) -> list[tuple[str, LiveCounter]]:
        """Return the parts of each batch job's totals."""
        with self._lock:
            ended = list(self._by_job.items())
            running = self._running.values()
            return ended + [(one.group.job, one.read()) for one in running if one.group.job]

    def _submit(self, start: ProcessStart) -> None:
        work = functools.partial(self._attach, start)
        self._workers.submit(start.owner or 0, start.pid, work)

    def _sweep(self) -> None:
        with self._lock:
            for pid, process in list(self._running.items()):
                if not self._still_runs(process.start):
                    self._detach(pid)
                elif not probes.supports("stays_in_program"):
                    # Before Linux 5.13, an event that followed threads would follow forks too.
                    self._descriptors[process.group.owner] -= len(process.counter.descriptors)
                    with contextlib.suppress(OSError, OpctlError):
                        self._check_descriptors(pid, process.group.owner)
                        if process.counter.add_new_threads(pid):
                            process.counter.enable()
                    self._descriptors[process.group.owner] += len(process.counter.descriptors)
            running = list(self._running.items())
        for pid, process in running:
            with contextlib.suppress(OSError):
                if self._lookup.job_of_process(pid) != process.group.job:
                    moved = process.start._replace(origin=Origin.EARLIER)
                    self._submit(moved)

    def _attach(self, start: ProcessStart) -> None:
        events, pid = self._events, start.pid
        group = _Group(os.fsdecode(start.app.removesuffix(procfs.DELETED)), start.owner)
        counter = Counter(events)
        try:
            real_uid, effective_uid = procfs.read_uids(pid)
            place = cgroups.of_process(pid), self._lookup.job_of_process(pid)
            group = _Group(group.app, real_uid and effective_uid, *place)
            known = self._running.get(pid)
            if known and (known.start[:3], known.group) == (start[:3], group):
                return
            if not (events and self._scope.covers_cgroup(group.cgroup)):
                return
            self._check_descriptors(pid, group.owner)
            counter.add_process(pid, stays_in_program=probes.supports("stays_in_program"))
            counter.enable()
            since_ns = time.monotonic_ns()
            self._drain.track()  # It may have begun another program before the events were open.
            with self._lock:
                if events is self._events and self._still_runs(start):
                    self._detach(pid)
                    is_new = group not in self._history_of(start).totals
                    self._running[pid] = _Process(start, group, counter, since_ns, is_new)
                    self._descriptors[group.owner] += len(counter.descriptors)
                    return
        except (FileNotFoundError, ProcessLookupError):
            if start.origin == Origin.EARLIER:
                counter.close()
                return
        except OpctlError as error:
            if (refusal := f"{error.message}; {error.hint}") != self.refusal:
                log.warning("%s", refusal)
            self.refusal = refusal
        counter.close()
        self._count_as_missed(start, group, events)

    def _check_descriptors(self, pid: int, owner: int | None) -> None:
        """Raise if counting this process would take too many descriptors.

        Half of them are left for the rest of the daemon, and no owner takes more than stays free.
        """
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        each = sum(len(event.on_any_cpu()) for event in self._events)
        needed = each * len(os.listdir(f"/proc/{pid}/task"))
        used = self._descriptors.copy()
        if used[owner] + needed > limit // 2 - sum(used.values()) - needed:
            raise OpctlError(
                f"too many threads to count with {limit} descriptors",
                hint="raise ulimit -n or LimitNOFILE, or count a --cgroup",
            )

    def _count_as_missed(self, start: ProcessStart, group: _Group, events: Sequence[Event]) -> None:
        self._drain.track()
        now = self._drain.processes.program_of(start.pid)
        # A child that was forked only to exec never did any of this program's work.
        if not (start.origin == Origin.FORK and now and now != start[1:3]):
            nothing = {event.name: Reading() for event in events}
            with self._lock:
                _add(self._groups, group, LiveCounter(time.monotonic_ns(), nothing, missed=1))

    def _still_runs(self, start: ProcessStart) -> bool:
        return self._drain.processes.program_of(start.pid) == start[1:3]

    def _detach(self, pid: int) -> None:
        if process := self._running.pop(pid, None):
            counts = process.read()
            self._descriptors[process.group.owner] -= len(process.counter.descriptors)
            process.counter.close()
            _add(self._groups, process.group, counts)
            if process.group.job:
                _add(self._by_job, process.group.job, counts)
            _add(self._history_of(process.start).totals, process.group, counts)

    def _history_of(self, start: ProcessStart) -> _History:
        """Return what was counted of this process before, but not of an earlier one of its pid."""
        history = self._by_pid.pop(start.pid, None)
        if history is None or history.started_at != start.started_at:
            history = _History(start.started_at, {})
        self._by_pid[start.pid] = history
        if len(self._by_pid) > _MAX_PIDS:
            del self._by_pid[next(iter(self._by_pid))]
        return history


def _add(totals: dict[_Key, LiveCounter], group: _Key, counts: LiveCounter) -> None:
    total = totals.pop(group, None)
    totals[group] = total.plus(counts) if total else counts  # The latest to grow come last.
    if len(totals) > _MAX_GROUPS:
        del totals[next(iter(totals))]
