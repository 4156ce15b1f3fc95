"""The totals that `opctl counters` shows, the query that selects them, and their rows."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opcollect.counting.counter import Reading
from opcollect.procfs import DELETED
from opcore import patterns
from opcore.metrics import metrics_of
from opcore.model.events import Scale, amount_of
from opcore.units import SECOND_NS

Row = dict[str, Any]
Scales = Mapping[str, Scale | None]  # by event


@dataclass(frozen=True)
class Query:
    """A selection of live totals, in which None selects everything.

    `spellings` are the paths and globs of applications. `owner` is set for an ordinary user, who
    may see only their own programs.
    """

    spellings: list[str] | None = None
    pids: set[int] | None = None
    cgroups: list[str] | None = None
    owner: int | None = None
    jobs: set[str] | None = None

    @cached_property
    def native_spellings(self) -> list[tuple[bytes, bool]] | None:
        """The spellings as bytes for the drain, with and without a deleted file's suffix."""
        if self.spellings is None:
            return None
        return [
            (os.fsencode(text) + suffix, patterns.is_glob(text))
            for text in self.spellings
            for suffix in (b"", DELETED)
        ]

    def covers_app(self, app: str) -> bool:
        spellings = self.spellings
        return spellings is None or app in spellings or patterns.matches(app, spellings)

    def covers_job(self, job: str | None) -> bool:
        return self.jobs is None or job in self.jobs

    def covers_cgroup(self, path: str | None) -> bool:
        return self.cgroups is None or any(
            path is not None and f"{path}/".startswith(f"{cgroup.rstrip('/')}/")
            for cgroup in self.cgroups
        )


@dataclass
class LiveCounter:
    """The totals of some processes, a cgroup or the CPUs. `since_ns` is on the monotonic clock."""

    since_ns: int
    readings: dict[str, Reading] = field(default_factory=dict)
    processes: int = 0
    missed: int = 0
    # For a whole cgroup or CPUs: in how many separate spans it was counted. Two mean a gap.
    spans: int = 0

    def plus(self, other: "LiveCounter") -> "LiveCounter":
        readings = dict(self.readings)
        for name, reading in other.readings.items():
            readings[name] = reading.plus(readings.get(name, Reading()))
        return LiveCounter(
            min(self.since_ns, other.since_ns),
            readings,
            self.processes + other.processes,
            self.missed + other.missed,
            self.spans + other.spans,
        )

    def rows(self, subject: Row, scales: Scales, *, is_system_wide: bool) -> list[Row]:
        """Return a row for each event. System-wide totals have no count of processes."""
        values = {
            name: reading.value if reading.was_counted else None
            for name, reading in self.readings.items()
        }
        metrics, since = metrics_of(values), utc_of(self.since_ns)
        attached = {} if is_system_wide else {"processes": self.processes, "missed": self.missed}
        return [
            {
                **subject,
                "event": name,
                **amount_of(values[name], scales.get(name)),
                "exact": self.spans == 1 and not reading.is_scaled,
                "source": "counting",
                "since": since,
                "scaled": reading.is_scaled,
                "running": reading.running_share,
                "metrics": metrics.get(name, {}),
                **attached,
            }
            for name, reading in self.readings.items()
        ]


def subject_of(app: str, pid: int, job: str) -> Row:
    """Return what a row is about. It names a process or a job only if the query did."""
    return {"app": app} | ({"pid": pid} if pid else {}) | ({"job": job} if job else {})


def summed(parts: Iterable[tuple[Any, LiveCounter]]) -> dict[Any, LiveCounter]:
    """Return the sum of the totals for each key."""
    sums: dict[Any, LiveCounter] = {}
    for key, counter in parts:
        sums[key] = sums[key].plus(counter) if key in sums else counter
    return sums


def utc_of(monotonic_ns: int) -> float:
    """Return a monotonic time as seconds since 1970, to the millisecond."""
    return round((monotonic_ns + time.time_ns() - time.monotonic_ns()) / SECOND_NS, 3)
