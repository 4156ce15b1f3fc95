"""Attaches counters to each process of the listed programs, and keeps their totals afterwards."""

import contextlib
import functools
import logging
import os
import resource
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opcore import patterns
from opcore.errors import OpctlError
from opctld.counting.counter import Counter, Reading
from opctld.counting.tallies import Query, Row, Tally, summed
from opctld.drain.arrivals import Arrival
from opctld.drain.drain import Drain
from opctld.sampling import probes
from opctld.sampling.events import Event
from opctld.tracking import procfs
from opctld.tracking.errands import Errands

log = logging.getLogger(__name__)

_MAX_GROUPS = 16384
_MAX_ENDED = 4096


class _Group(NamedTuple):
    app: str
    owner: int | None
    cgroup: str | None


@dataclass
class _Process:
    arrival: Arrival
    group: _Group
    counter: Counter
    since_ns: int

    def tally(self) -> Tally:
        names = (event.name for event in self.counter.events)
        return Tally(self.since_ns, dict(zip(names, self.counter.read(), strict=True)), processes=1)


class AttachedCounters:
    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        self._errands = Errands("attach", patience_seconds=5)
        self._lock = threading.Lock()
        self._events: Sequence[Event] = ()
        self._scope = Query()
        self._running: dict[int, _Process] = {}
        self._groups: dict[_Group, Tally] = {}
        self._ended: dict[int, tuple[_Group, Tally]] = {}
        self._descriptors = 0
        self._last_refusal: str | None = None

    def begin(self, events: Sequence[Event], cgroups: list[str] | None) -> None:
        """Attach to the processes that run now, and from now on to new ones."""
        self._events, self._scope = events, Query(cgroups=cgroups)
        self._drain.track()
        self._drain.announce_programs(True)
        self.attach_arrivals()
        self._errands.wait()

    def end(self) -> None:
        self._drain.drain()
        self._drain.announce_programs(False)
        self.attach_arrivals()
        self._errands.wait()
        with self._lock:
            self._events = ()
            for pid in list(self._running):
                self._retire(pid)

    def attach_arrivals(self) -> None:
        """In the background, since opening an event waits for a task that is in a hung exec."""
        for arrival in self._drain.processes.arrivals.take():
            self._errands.submit(arrival.pid, functools.partial(self._attach, arrival))

    def sweep(self) -> None:
        """Let go of processes that have ended or run another program now, in the background."""
        if self._running:
            self._errands.submit("sweep", self._sweep)

    def _sweep(self) -> None:
        with self._lock:
            for pid, process in list(self._running.items()):
                if not self._still_runs(process.arrival):
                    self._retire(pid)
                elif not probes.supports("stays_in_program"):
                    # Before Linux 5.13, an event that followed threads would follow forks too.
                    self._descriptors -= len(process.counter.descriptors)
                    with contextlib.suppress(ProcessLookupError, OpctlError):
                        if process.counter.add_new_threads(pid):
                            process.counter.enable()
                    self._descriptors += len(process.counter.descriptors)

    def rows(self, query: Query) -> list[Row]:
        def is_wanted(group: _Group) -> bool:
            return (
                (query.owner is None or group.owner == query.owner)
                and (query.spellings is None or patterns.matches(group.app, query.spellings))
                and query.covers_cgroup(group.cgroup)
            )

        with self._lock:
            parts: list[tuple[int | None, _Group, Tally]]
            if query.pids is None:
                parts = [(None, group, tally) for group, tally in self._groups.items()]
            else:
                parts = [(pid, *self._ended[pid]) for pid in query.pids & self._ended.keys()]
            parts += [
                (None if query.pids is None else pid, process.group, process.tally())
                for pid, process in self._running.items()
                if (query.pids is None or pid in query.pids) and is_wanted(process.group)
            ]
            sums = summed(
                ((group.app, pid), tally) for pid, group, tally in parts if is_wanted(group)
            )
        return [
            row
            for (app, pid), tally in sorted(sums.items())
            for row in tally.rows({"app": app} | ({"pid": pid} if pid else {}), is_complete=False)
        ]

    def _attach(self, arrival: Arrival) -> None:
        events, pid = self._events, arrival.pid
        group = _Group(os.fsdecode(arrival.app.removesuffix(procfs.DELETED)), arrival.owner, None)
        with self._lock:
            if pid in self._running and self._running[pid].arrival[:3] == arrival[:3]:
                return
        counter = Counter(events)
        try:
            real_uid, effective_uid = procfs.read_uids(pid)
            group = _Group(group.app, real_uid and effective_uid, procfs.read_cgroup(pid))
            if not (events and self._scope.covers_cgroup(group.cgroup)):
                return
            self._check_descriptors()
            counter.add_process(pid, stays_in_program=probes.supports("stays_in_program"))
            counter.enable()
            process = _Process(arrival, group, counter, time.monotonic_ns())
            self._drain.track()  # It may have begun another program before the events were open.
            with self._lock:
                if events is self._events and self._still_runs(arrival):
                    self._retire(pid)
                    self._ended.pop(pid, None)
                    self._running[pid] = process
                    self._descriptors += len(counter.descriptors)
                    return
        except (FileNotFoundError, ProcessLookupError):
            pass
        except OpctlError as error:
            if error.message != self._last_refusal:
                log.warning("%s; %s", error.message, error.hint)
            self._last_refusal = error.message
        counter.close()
        self._miss(arrival, group, events)

    def _check_descriptors(self) -> None:
        """Half are left for the rest of the daemon, however many threads a user starts."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if self._descriptors > limit // 2:
            raise OpctlError(
                f"too many threads to count with {limit} descriptors",
                hint="raise ulimit -n or LimitNOFILE, or count a --cgroup",
            )

    def _miss(self, arrival: Arrival, group: _Group, events: Sequence[Event]) -> None:
        now = self._drain.processes.program_of(arrival.pid)
        # A child that was forked only to exec never did any of this program's work.
        if not (arrival.is_fork and now and now != arrival[1:3]):
            nothing = {event.name: Reading() for event in events}
            with self._lock:
                self._add(group, Tally(time.monotonic_ns(), nothing, missed=1))

    def _still_runs(self, arrival: Arrival) -> bool:
        return self._drain.processes.program_of(arrival.pid) == arrival[1:3]

    def _retire(self, pid: int) -> None:
        if process := self._running.pop(pid, None):
            tally = process.tally()
            self._descriptors -= len(process.counter.descriptors)
            process.counter.close()
            self._add(process.group, tally)
            self._ended[pid] = process.group, tally
            if len(self._ended) > _MAX_ENDED:
                del self._ended[next(iter(self._ended))]

    def _add(self, group: _Group, tally: Tally) -> None:
        total = self._groups.pop(group, None) or Tally(tally.since_ns)
        total.add(tally)
        self._groups[group] = total  # The one that was added to longest ago comes first.
        if len(self._groups) > _MAX_GROUPS:
            del self._groups[next(iter(self._groups))]
