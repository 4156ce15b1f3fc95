"""What a live counter is about, and its row in a reply."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opcore.metrics import metrics_of
from opcore.units import SECOND_NS
from opctld.counting.counter import Reading

Row = dict[str, Any]


class Query(NamedTuple):
    """None asks for everything. `owner` is set for whoever may see their own programs alone."""

    spellings: list[str] | None = None
    pids: set[int] | None = None
    cgroups: list[str] | None = None
    owner: int | None = None

    def covers_cgroup(self, path: str | None) -> bool:
        return self.cgroups is None or any(
            path is not None and f"{path}/".startswith(f"{cgroup.rstrip('/')}/")
            for cgroup in self.cgroups
        )


@dataclass
class Tally:
    """Counts by event name. `since_ns` is on the monotonic clock."""

    since_ns: int
    readings: dict[str, Reading] = field(default_factory=dict)
    processes: int = 0
    missed: int = 0
    # Of a whole cgroup: how many stretches it was counted in. Two mean a gap.
    spans: int = 0

    def add(self, other: "Tally") -> None:
        self.since_ns = min(self.since_ns, other.since_ns)
        self.processes += other.processes
        self.missed += other.missed
        self.spans += other.spans
        for name, reading in other.readings.items():
            self.readings[name] = reading.plus(self.readings.get(name, Reading()))

    def rows(self, subject: Row, *, is_whole: bool) -> list[Row]:
        """`is_whole` holds where no process can have been missed."""
        values = {
            name: reading.value if reading.was_counted else None
            for name, reading in self.readings.items()
        }
        metrics, since = metrics_of(values), utc_of(self.since_ns)
        attached = {} if is_whole else {"processes": self.processes, "missed": self.missed}
        return [
            {
                **subject,
                "event": name,
                "value": values[name],
                "exact": self.spans == 1 and not reading.is_scaled,
                "source": "counting",
                "since": since,
                "scaled": reading.is_scaled,
                "running": reading.running_ns / reading.enabled_ns if reading.is_scaled else 1.0,
                "metrics": metrics.get(name, {}),
                **attached,
            }
            for name, reading in self.readings.items()
        ]


def summed(parts: Iterable[tuple[Any, Tally]]) -> dict[Any, Tally]:
    sums: dict[Any, Tally] = defaultdict(lambda: Tally(time.monotonic_ns()))
    for key, tally in parts:
        sums[key].add(tally)
    return sums


def utc_of(monotonic_ns: int) -> float:
    """Seconds since 1970, to the millisecond."""
    return round((monotonic_ns + time.time_ns() - time.monotonic_ns()) / SECOND_NS, 3)
