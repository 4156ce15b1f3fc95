"""Measures the command of a recording as if it were a job."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping

from opcollect.perf.cpus import threads_a_core
from opcore.store.job_record import COUNTERS, JobRecord
from opcore.text import printable
from opctld.jobs.meter import Measurement, Meter
from opctld.jobs.pacing import Pacing

# Until its exec, the command is a copy of `opctl record`.
_EXEC_SECONDS = 0.05


class CommandMonitor:
    """Only the control thread uses it. `family` returns the pids to read.

    Without one, the samples are not of the command, so the record has no CPUs and no totals.
    """

    cluster = None

    def __init__(self, pid: int, family: Callable[[], list[int]] | None) -> None:
        self._pid, self._family = pid, family
        self._meter, self._pacing = Meter(None, None, time.monotonic_ns()), Pacing()
        self._facts: JobRecord | None = None
        self._started_ns = 0
        self._final_totals: dict[str, int] = {}

    def note_start(self, command: list[str]) -> None:
        now_ns, self._started_ns = time.time_ns(), time.monotonic_ns()
        cpus = frozenset(os.sched_getaffinity(self._pid) if self._family else ())
        self._facts = JobRecord(
            host=printable(os.uname().nodename),
            owner=os.geteuid(),
            start_ns=now_ns,
            end_ns=now_ns,
            is_running=True,
            cpus=sorted(cpus) or None,
            threads_a_core=threads_a_core(cpus),
            command=list(map(os.fsencode, command)) or None,
        )
        self._pacing = Pacing()
        self._pacing.due_at += _EXEC_SECONDS

    def note_end(self, elapsed_ns: int, exit_status: int | None, totals: Mapping[str, int]) -> None:
        """Note the end, with the exact `totals` that only the command's parent can know."""
        if facts := self._facts:
            end_ns = facts.start_ns + elapsed_ns
            self._facts = facts.replace(end_ns=end_ns, is_running=False, exit_status=exit_status)
            self._final_totals = dict(totals) if self._family else {}

    def step(self) -> float:
        """Take a reading if one is due, and return the seconds until the next."""
        if not (self._facts and self._facts.is_running and self._family):
            return math.inf
        if time.monotonic() >= self._pacing.due_at:
            self.refresh()
        return self._pacing.due_at - time.monotonic()

    def refresh(self, owner: int | None = None) -> None:
        if (family := self._family) and self._facts and self._facts.is_running:
            self._pacing.charge(lambda: self._meter.read_processes(family()))
            self._pacing.postpone()

    def id_of(self, name: str, owner: int | None = None) -> str:
        return name

    def measurements(self) -> list[Measurement]:
        if not (record := self._facts):
            return []
        if record.is_running:
            record = record.replace(end_ns=record.start_ns + time.monotonic_ns() - self._started_ns)
        read = self._meter.measurement.record if self._meter.measurement else record
        totals = {
            name: max(filter(None, (getattr(read, name), self._final_totals.get(name))), default=0)
            for name in (*COUNTERS, "memory_peak_bytes")
            if getattr(read, name) is not None or name in self._final_totals
        }
        return [Measurement(record.replace(concurrency=read.concurrency, **totals), Counter())]
