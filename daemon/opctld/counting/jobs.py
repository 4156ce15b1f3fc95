"""Counts each batch job by itself, where the whole CPUs or a cgroup above the jobs are counted.

A job takes a descriptor for each event on each CPU of its cpuset, within a quarter of the daemon's
limit. Counting begins a moment after the cgroup is made, so it is never exact. The job must be in
the hierarchy of the perf_event controller, which Slurm's are not under cgroup v1.
"""

import contextlib
import logging
import os
import resource
import select
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opcollect.accounting import sluids
from opcollect.accounting.job_cgroups import JobWatcher
from opcollect.counting.counter import Counter
from opcollect.events.event import Event
from opcollect.perf import cgroups, opening
from opcore.errors import OpctlError
from opcore.metrics import events_of
from opcore.units import parse_numbers
from opctld.counting.live_counter import LiveCounter, summed

log = logging.getLogger(__name__)

# How often a job's cpuset is read. A scheduler sets it a moment after it has made the cgroup.
_FOLLOW_MS = 1000
_MAX_ENDED = 4096


class Place(NamedTuple):
    job: str
    cgroup: str


class JobScope(NamedTuple):
    """What to count in each job, and where. Without `cgroups`, every job is counted."""

    events: list[Event]
    cpus: Sequence[int]
    cgroups: list[str] | None
    patterns: tuple[str, ...]


@dataclass
class _Job:
    place: Place
    inode: int
    counters: dict[int, Counter] = field(default_factory=dict)  # by CPU
    since_ns: int = field(default_factory=time.monotonic_ns)


def events_for_jobs(events: list[Event]) -> list[Event]:
    """Return those that can be counted a second time, without being multiplexed for it.

    That is all of them, or else the two that give the IPC, and always the software events.
    """
    own = [event for event in events if not event.is_of_shared_pmu]
    hardware = [event for event in own if event.may_be_multiplexed]
    for_ipc = [event for event in hardware if event.name.partition(":")[0] in events_of("ipc")]
    fitting = (some for some in (hardware, for_ipc) if opening.open_together(hardware + some))
    twice = next(fitting, [])
    return [event for event in own if event in twice or event not in hardware]


class JobCounters:
    """Has an event on each CPU of each running job. Any thread may ask for the `totals`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[str, _Job] = {}  # by folder
        self._earlier: dict[Place, LiveCounter] = {}
        self._thread: threading.Thread | None = None
        self._stop = -1

    def begin(self, scope: JobScope) -> None:
        """Count the jobs that run now, and from now on each new one."""
        watcher = JobWatcher(scope.patterns)
        for job, folder in watcher.scan():
            self._notice(scope, job, folder)
        self._stop = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._watch, args=(scope, watcher), daemon=True)
        self._thread.start()

    def end(self) -> None:
        """Release the counters. The totals stay."""
        if thread := self._thread:
            self._thread = None
            os.eventfd_write(self._stop, 1)
            thread.join()
            os.close(self._stop)
        for folder in list(self._running):
            self._finish(folder)

    def forget(self) -> None:
        with self._lock:
            self._earlier = {}

    def totals(self, jobs: set[str] | None = None) -> dict[Place, LiveCounter]:
        def is_wanted(place: Place) -> bool:
            return jobs is None or sluids.number_of(place.job) in jobs

        with self._lock:
            parts = [part for part in self._earlier.items() if is_wanted(part[0])]
            for job in self._running.values():
                if is_wanted(job.place):
                    parts += _read(job, job.counters.values())
        return summed((Place(sluids.number_of(job), path), one) for (job, path), one in parts)

    def _watch(self, scope: JobScope, watcher: JobWatcher) -> None:
        poller = select.poll()
        for descriptor in (self._stop, watcher.descriptor):
            if descriptor is not None:
                poller.register(descriptor, select.POLLIN)
        with contextlib.closing(watcher):
            while True:
                is_due = self._running or watcher.is_blind
                if self._stop in dict(poller.poll(_FOLLOW_MS if is_due else None)):
                    return
                for folder in list(self._running):
                    self._follow(scope, folder)
                for job, folder in watcher.changes() + (watcher.scan() if watcher.is_blind else []):
                    self._notice(scope, job, folder)

    def _notice(self, scope: JobScope, job: str, folder: str) -> None:
        """Take on a job's cgroup, if it is in the hierarchy that perf events use."""
        if folder not in self._running:
            path = cgroups.path_of(folder)
            parents = tuple(f"{parent.rstrip('/')}/" for parent in scope.cgroups or ["/"])
            inodes = cgroups.identities([folder]) if path != folder else None
            if not (inodes and path.startswith(parents)):
                return
            with self._lock:
                self._running[folder] = _Job(Place(job, path), inodes[0])
        self._follow(scope, folder)

    def _follow(self, scope: JobScope, folder: str) -> None:
        """Have counters on just the CPUs that the job may use, or none once it has gone."""
        job = self._running[folder]
        if cgroups.identities([folder]) != [job.inode]:
            self._finish(folder)
            return
        cpus = _usable_cpus(folder, scope.cpus)
        self._release(job, job.counters.keys() - cpus)
        try:
            if missing := cpus - job.counters.keys():
                self._open(job, folder, scope.events, missing)
        except (OSError, OpctlError) as error:
            self._finish(folder)
            if os.path.isdir(folder):  # A part of its counts would pass for the whole.
                log.warning("job %s is not counted: %s", job.place.job, error)
                with self._lock:
                    self._earlier.pop(job.place, None)

    def _open(self, job: _Job, folder: str, events: list[Event], cpus: set[int]) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        places = len(cpus) + sum(len(one.counters) for one in self._running.values())
        if places * len(events) > limit // 4:
            raise OpctlError(f"the jobs' counters would take too many of {limit} descriptors")
        with cgroups.opened(folder) as descriptor:
            for cpu in cpus:
                with contextlib.ExitStack() as cleanup:
                    counter = cleanup.enter_context(contextlib.closing(Counter(events)))
                    counter.add_cpu(cpu, descriptor)
                    counter.enable()
                    cleanup.pop_all()
                with self._lock:
                    job.counters[cpu] = counter

    def _release(self, job: _Job, cpus: Iterable[int]) -> None:
        with self._lock:
            counters = [job.counters.pop(cpu) for cpu in list(cpus)]
            if counters:
                before = self._earlier.pop(job.place, LiveCounter(job.since_ns))
                self._earlier |= summed([(job.place, before), *_read(job, counters)])
            if len(self._earlier) > _MAX_ENDED:
                del self._earlier[next(iter(self._earlier))]
        for counter in counters:
            counter.close()

    def _finish(self, folder: str) -> None:
        """Read a job a last time, which works after its cgroup has been removed too."""
        self._release(self._running[folder], self._running[folder].counters)
        with self._lock:
            del self._running[folder]


def _read(job: _Job, counters: Iterable[Counter]) -> list[tuple[Place, LiveCounter]]:
    return [(job.place, LiveCounter(job.since_ns, counter.read_by_name())) for counter in counters]


def _usable_cpus(folder: str, counted: Sequence[int]) -> set[int]:
    with contextlib.suppress(OSError, OpctlError), open(f"{folder}/cpuset.cpus.effective") as file:
        return set(counted).intersection(parse_numbers(file.read().strip()))
    return set(counted)
