"""Turns readings of one job's cgroups and processes into its record.

The job's owner is the uid of its oldest process that is neither root's nor the scheduler's.
"""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from opcollect import procfs
from opcollect.accounting import job_environment, sluids
from opcollect.accounting.cgroup_totals import CgroupTotals, read_totals
from opcollect.accounting.process_totals import ProcessTotals
from opcollect.perf.cpus import threads_a_core
from opcore.jobs import is_id
from opcore.schedulers import is_sluid, scheduler_uid
from opcore.store.job_record import JobRecord
from opcore.text import printable
from opcore.units import SECOND_NS

_MAX_CONCURRENCY_ROWS = 32
_MAX_LEADERS = 4
# Of the owner's processes, until one of them tells of their home.
_MAX_ENVIRONMENTS = 8
_TITLE_PATIENCE_NS = 5 * SECOND_NS


class Measurement(NamedTuple):
    """`initial` has the counters of the first reading, if the job was already running by then."""

    record: JobRecord
    initial: Counter[str]


class Meter:
    """Measures one job from its first cgroup on this host until the last is removed.

    A thread that reads holds `lock`. Any may take `measurement`, which is None until the job runs.
    Times here are on the monotonic clock, so a step of the wall clock does not change `elapsed`.
    """

    def __init__(self, job: str | None, cluster: str | None, created_ns: int | None) -> None:
        self.job, self._cluster = job, cluster
        self._aliases: set[str] = set()
        self._facts: dict[str, Any] = {}
        self._asked: set[int] = set()
        self._has_batch_step = False
        self._scheduler_uid = 0
        self.lock = threading.Lock()
        self.measurement: Measurement | None = None
        self._initial: Counter[str] = Counter()
        self.owner: int | None = None
        self.start_ns: int | None = None
        self.processes = ProcessTotals()
        self._read_ns = created_ns  # Until the job starts, this is when it was last seen empty.
        self._end_ns = self._clock_offset_ns = 0
        self._is_running = False
        self._cgroups: dict[tuple[str, int], CgroupTotals] = {}  # Those that are gone stay.

    def read_cgroups(self, folders: Collection[str]) -> None:
        pids: set[int] = set()
        has_run = False
        for folder in folders:
            if totals := read_totals(folder):
                earlier = self._cgroups.get((folder, totals.id))
                has_run |= (totals.cpu_ns or 0) > ((earlier and earlier.cpu_ns) or 0)
                pids |= totals.pids
                self._note_layout(folder)
                self._cgroups[folder, totals.id] = _with_peaks_of(earlier, totals)
        # Of a cgroup that was there before the daemon, the time so far may be long past.
        self.read_processes(pids, has_run=has_run and self._read_ns is not None)

    def _note_layout(self, folder: str) -> None:
        self._has_batch_step |= os.path.isdir(f"{folder}/step_batch")
        self._scheduler_uid = scheduler_uid(folder)
        # A SLUID, or an ID of PBS in full.
        name = os.path.basename(folder)
        if self.job and name.startswith(self.job) and is_id(name):
            self._aliases.add(name)

    def read_processes(self, pids: Collection[int], *, has_run: bool = False) -> None:
        """Take a reading. `has_run` says that the job has run since the last, seen or not."""
        now_ns, last_ns = time.monotonic_ns(), self._read_ns
        self._read_ns = now_ns
        self.processes.read(pids, now_ns, now_ns - self._end_ns if self._is_running else 0)
        found = self.processes.processes
        if not (found or has_run or self._is_running):
            return
        if self.job and self.measurement is None:
            self.job = sluids.learn(self.job, self._oldest_first())
        if self.start_ns is None:
            # A process may be older than the job that it was moved into.
            oldest_ns = min((process.started_ns for process in found.values()), default=0)
            self.start_ns = min(max(last_ns or 0, oldest_ns), now_ns)
            self._clock_offset_ns = time.time_ns() - time.monotonic_ns()
        elif not self._is_running:
            self.processes.add_empty_time(now_ns - self._end_ns)
        self._end_ns, self._is_running = now_ns, bool(found)
        self._find_owner()
        self._read_environment()
        if last_ns is None:
            self._initial = self._counters()
        if self.measurement or not self._may_learn_number(now_ns - self.start_ns):
            self.measurement = Measurement(self._describe(self.start_ns), self._initial)

    def _may_learn_number(self, age_ns: int) -> bool:
        """A job keeps the ID of its first measurement, so that waits for slurmstepd's title."""
        is_starting = self._is_running and not self.owner and age_ns < _TITLE_PATIENCE_NS
        return is_starting and is_sluid(self.job or "")

    def leaders(self) -> list[int]:
        """Return the processes whose exit is likely to end the job or a step: the oldest ones."""
        return self._oldest_first()[:_MAX_LEADERS]

    def _oldest_first(self) -> list[int]:
        found = self.processes.processes
        return sorted(found, key=lambda pid: found[pid].started_ns)

    def _find_owner(self) -> None:
        """Take the oldest process's uid that is neither root's nor the scheduler's."""
        for pid in () if self.owner else self._oldest_first():
            with contextlib.suppress(OSError):
                uid = procfs.read_uids(pid)[0]
                self.owner = 0 if uid == self._scheduler_uid else uid
                if self.owner:
                    self._facts, self._asked = {}, set()  # They were of root's helpers.
                    return

    def _read_environment(self) -> None:
        """Ask the owner's processes, oldest first. One that has yet to exec is asked again."""
        is_done = "home" in self._facts or len(self._asked) >= _MAX_ENVIRONMENTS
        if is_done or self.job is None or self.owner is None:
            return
        for pid in self._oldest_first():
            if pid not in self._asked and procfs.owner_of(pid) == self.owner:
                with contextlib.suppress(OSError):
                    facts = job_environment.read_facts(pid, self.job, self.owner)
                    self._facts = facts | self._facts
                    self._asked.add(pid)
                    return

    def _counters(self) -> Counter[str]:
        counters = self.processes.counters.copy()
        # A job may have several cgroups side by side, and the same ones in each hierarchy of v1.
        by_parent: Counter[str] = Counter()
        for (folder, _), totals in self._cgroups.items():
            if totals.cpu_ns is not None:
                by_parent[os.path.dirname(folder)] += totals.cpu_ns
            if totals.oom_kills:
                counters["oom_kills"] += sum(totals.oom_kills.values())
        if by_parent:
            counters["cpu_ns"] = max(by_parent.values())
        return counters

    def _describe(self, start_ns: int) -> JobRecord:
        cgroups = self._cgroups.values()
        cpus = {cpu for totals in cgroups for cpu in totals.cpus} or self.processes.cpus
        peak_bytes = max((totals.memory_peak_bytes or 0 for totals in cgroups), default=0)
        limit_bytes = max((totals.memory_limit_bytes or 0 for totals in cgroups), default=0)
        concurrency = self.processes.concurrency.most_common(_MAX_CONCURRENCY_ROWS)
        start_ns += self._clock_offset_ns
        # Before Slurm 23.02, only its batch step tells one run from another.
        facts = {"run_start_ns": start_ns if self._has_batch_step else None} | self._facts
        return JobRecord(
            job=self.job,
            aliases=sorted(self._aliases - {self.job})[:1] or None,
            cluster=self._cluster,
            host=printable(os.uname().nodename),
            owner=self.owner,
            start_ns=start_ns,
            end_ns=self._end_ns + self._clock_offset_ns,
            is_running=self._is_running,
            cgroup_ids=sorted({totals.id for totals in cgroups}) or None,
            cpus=sorted(cpus) or None,
            threads_a_core=threads_a_core(frozenset(cpus)),
            concurrency=[[*level, time_ns] for level, time_ns in concurrency] or None,
            memory_peak_bytes=peak_bytes or self.processes.peak_resident_bytes or None,
            memory_limit_bytes=limit_bytes or None,
        ).replace(**facts, **self._counters())


def _with_peaks_of(earlier: CgroupTotals | None, totals: CgroupTotals) -> CgroupTotals:
    """Return the totals with no figure below its last, as in a cgroup that is being removed."""
    figures = {"cpu_ns", "memory_peak_bytes"}
    kept: dict[str, Any] = {
        name: value
        for name, value in (earlier._asdict() if earlier else {}).items()
        if name not in ("pids", "oom_kills") and value
        if not getattr(totals, name) or (name in figures and value > getattr(totals, name))
    }
    kills = totals.oom_kills
    if earlier:  # Under v1, a step's cgroup takes its count along when it goes.
        kills = {
            n: count for n, count in earlier.oom_kills.items() if count or n == totals.id
        } | kills
    return totals._replace(pids=set(), oom_kills=kills, **kept)
