"""Reads each batch job's totals while its cgroups exist."""

import contextlib
import math
import os
import select
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from opcollect.accounting import sluids
from opcollect.accounting.job_cgroups import Change, JobWatcher
from opcore.errors import UsageError
from opcore.jobs import local_cluster
from opcore.settings import Settings
from opcore.syscalls import pidfd_open
from opctld.jobs.meter import Measurement, Meter
from opctld.jobs.pacing import Pacing
from opctld.resolve.fairness import FairWorkerPool, TimeBudget

_BLIND_SCAN_SECONDS = 5
_WAIT_SECONDS = 1


class _Job:
    def __init__(self, name: str, meter: Meter) -> None:
        self.name, self.meter = name, meter
        self.folders: set[str] = set()
        self.pacing = Pacing()
        self.pidfds: dict[int, int] = {}  # By pid.


class JobMonitor:
    """`run` waits for changes and for the next reading. Workers read, since /proc can hang.

    A scheduler removes a cgroup, and so its totals, within milliseconds of the last exit. So a
    job is also read at once when one of its oldest processes exits, or a step comes or goes.
    """

    def __init__(self, on_cpus: Callable[[set[int]], None] = lambda _: None) -> None:
        """`on_cpus` is told which CPUs the jobs have, whenever that may have changed."""
        self._on_cpus = on_cpus
        self._lock = threading.Lock()
        self._poller = select.epoll()
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._poller.register(self._wakeup, select.EPOLLIN)
        self._pool = FairWorkerPool("jobs", timeout_seconds=_WAIT_SECONDS)
        self._watcher: JobWatcher | None = None
        self.cluster: str | None = None
        self._scanned_at = 0.0
        self._jobs: dict[str, _Job] = {}
        self._by_pidfd: dict[int, _Job] = {}
        self._closed: list[Meter] = []

    def begin(self, settings: Settings) -> set[str] | None:
        """Follow the jobs that these settings describe. If that is a change, return their IDs."""
        cluster = local_cluster(settings.cluster)
        if self._watcher and (self._watcher.patterns, self.cluster) == (
            settings.job_pattern,
            cluster,
        ):
            return None
        self.end()
        with self._lock:
            self._watcher, self.cluster = JobWatcher(settings.job_pattern), cluster
            if self._watcher.descriptor is not None:
                self._poller.register(self._watcher.descriptor, select.EPOLLIN)
            self._scan(self._watcher)
            os.eventfd_write(self._wakeup, 1)
            return set(map(sluids.number_of, self._jobs))

    def end(self) -> None:
        """Read every job a last time, and follow none until the next `begin`."""
        self.refresh()
        with self._lock:
            for job in list(self._jobs.values()):
                self._close(job)
            self._announce_cpus()
            if self._watcher:
                self._watcher.close()
            self._watcher = None

    def refresh(self, owner: int | None = None) -> None:
        """Read all jobs, or one owner's as their budgets allow, and wait a moment for that."""
        with self._lock:
            self._take_changes()
            for job in self._jobs.values():
                if owner is not None and job.meter.owner in (None, owner):
                    job.pacing.hurry()
                if owner is None or job.pacing.due_at <= time.monotonic():
                    self._submit(job)
            os.eventfd_write(self._wakeup, 1)  # This may have taken the news of a job.
        self._pool.wait(TimeBudget(lambda: _WAIT_SECONDS))

    def measurements(self) -> list[Measurement]:
        """Return the latest of each job, oldest first. Of one that is gone, it is returned once."""
        with self._lock:
            meters, self._closed = [*self._closed, *(job.meter for job in self._jobs.values())], []
        return [meter.measurement for meter in meters if meter.measurement]

    def id_of(self, name: str, owner: int | None = None) -> str:
        """Return the ID of the running job with a name such as `4711_3`, or else the name.

        Any job can claim any name, so for an `owner` only their own count. Raises UsageError.
        """
        measured = (job.meter.measurement for job in list(self._jobs.values()))
        records = (one.record for one in measured if one and owner in (None, one.record.owner))
        ids = sorted({one.job for one in records if one.job and name in one.other_names})
        if ids[1:]:
            listed = ", ".join(ids[:8])
            raise UsageError(f"several jobs go by {name}: {listed}", hint="give the number of one")
        return ids[0] if ids else name

    def run(self) -> NoReturn:
        while True:
            with self._lock:
                seconds = self._submit_due() - time.monotonic()
            ready = self._poller.poll(None if seconds == math.inf else max(seconds, 0))
            with self._lock:
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(self._wakeup)
                self._take_changes()
                for descriptor, _ in ready:
                    if job := self._by_pidfd.get(descriptor):
                        job.pacing.hurry()

    def _submit_due(self) -> float:
        """Start the readings that are due, and return when the next is."""
        scan_at = math.inf
        if self._watcher and self._watcher.is_blind:
            if time.monotonic() >= self._scanned_at + _BLIND_SCAN_SECONDS:
                self._scan(self._watcher)
            scan_at = self._scanned_at + _BLIND_SCAN_SECONDS
        for job in self._jobs.values():
            if job.pacing.due_at <= time.monotonic():
                self._submit(job)
        return min([scan_at, *(job.pacing.due_at for job in self._jobs.values())])

    def _scan(self, watcher: JobWatcher) -> None:
        self._scanned_at = time.monotonic()
        for change in watcher.scan():
            self._note(change, None)

    def _take_changes(self) -> None:
        for change in self._watcher.changes() if self._watcher else ():
            self._note(change, time.monotonic_ns())

    def _note(self, change: Change, created_ns: int | None) -> None:
        if change.job not in self._jobs:
            meter = Meter(change.job, self.cluster, created_ns)
            self._jobs[change.job] = _Job(change.job, meter)
        job = self._jobs[change.job]
        job.folders.add(change.folder)
        job.pacing.hurry()
        if not os.path.isdir(change.folder):  # The reading dates its end, and costs little now.
            job.pacing.due_at = 0

    def _submit(self, job: _Job) -> None:
        job.pacing.postpone()
        read = partial(self._read, job)
        self._pool.submit(job.meter.owner or 0, job, read, unless_busy=True)

    def _read(self, job: _Job) -> None:
        with job.meter.lock:  # Its owner, and so its pool, changes once.
            with self._lock:
                if self._jobs.get(job.name) is not job or not self._watcher:
                    return
                folders = set(job.folders)
                for folder in folders:
                    self._watcher.arm(Change(job.name, folder))
            had_started = job.meter.measurement is not None
            job.pacing.charge(partial(job.meter.read_cgroups, folders))
            with self._lock:
                if self._jobs.get(job.name) is job:
                    self._follow(job, folders, had_started=had_started)
                    self._announce_cpus()

    def _announce_cpus(self) -> None:
        measured = filter(None, (job.meter.measurement for job in self._jobs.values()))
        self._on_cpus(set[int]().union(*(one.record.cpus or () for one in measured)))

    def _follow(self, job: _Job, read: set[str], *, had_started: bool) -> None:
        """Prepare for the job's next change, after a reading of these folders."""
        assert self._watcher
        leaders = job.meter.leaders()
        for folder in read:
            if not os.path.isdir(folder):
                job.folders.discard(folder)
                self._watcher.forget(folder)
        if not (job.folders or leaders):  # With processes, the next reading dates their end.
            self._close(job)
            return
        self._watch_exits(job, leaders)
        if leaders and not had_started:
            is_hurried = job.pacing.due_at <= time.monotonic()
            job.pacing.restart()
            if is_hurried:
                job.pacing.hurry()
            os.eventfd_write(self._wakeup, 1)

    def _watch_exits(self, job: _Job, pids: list[int]) -> None:
        for pid in job.pidfds.keys() - pids:
            del self._by_pidfd[job.pidfds[pid]]
            os.close(job.pidfds.pop(pid))
        for pid in set(pids) - job.pidfds.keys():
            try:
                job.pidfds[pid] = pidfd_open(pid)
            except ProcessLookupError:
                job.pacing.hurry()
                os.eventfd_write(self._wakeup, 1)
            except OSError:
                pass  # Before Linux 5.3, the cgroup's changes and the next reading must do.
            else:
                self._by_pidfd[job.pidfds[pid]] = job
                self._poller.register(job.pidfds[pid], select.EPOLLIN | select.EPOLLONESHOT)

    def _close(self, job: _Job) -> None:
        self._watch_exits(job, [])
        del self._jobs[job.name]
        self._closed.append(job.meter)
