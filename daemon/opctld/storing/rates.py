"""Finds the changes of rate that an aged journal can do without.

A budget may change the rate every minute for months, and each change is two entries.
"""

from dataclasses import dataclass, field
from typing import Any

from opcore.store.journal import Entry
from opcore.units import SECOND_NS
from opctld.storing.tiers import MINUTE_NS, Tiers


@dataclass
class RateChanges:
    """Spans that differ only in rate, and lie within one hour's or day's slice, become one.

    By their place in the journal: the entries that are `needless`, and each `on` that then stands
    for several rates. The span that reaches into the next slice keeps its own.
    """

    tiers: Tiers
    needless: set[int] = field(default_factory=set)
    mixed: set[int] = field(default_factory=set)
    # The `on` of the first span of a run, and then each `off` and `on` that has followed it.
    _run: list[tuple[int, Entry]] = field(default_factory=list)

    def add(self, position: int, entry: Entry | None) -> None:
        """Each entry in turn, with None for one that cannot be read."""
        if entry and entry.kind in ("flush", "expire"):
            return
        if entry is None or not self._continues(entry):
            self._run = [(position, entry)] if entry and entry.kind == "on" else []
        elif entry.kind == "off" and len(self._run) == 3:
            first, off, on = self._run
            self.needless |= {off[0], on[0]}
            if on[1].details != first[1].details:
                self.mixed.add(first[0])
            self._run = [first, (position, entry)]
        else:
            self._run.append((position, entry))

    def _continues(self, entry: Entry) -> bool:
        if not self._run:
            return False
        first, last = self._run[0][1], self._run[-1][1]
        start_ns, width_ns = self.tiers.slice_at(first.time_ns)
        if width_ns == MINUTE_NS or not last.time_ns <= entry.time_ns < start_ns + width_ns:
            return False
        if last.kind == "on":
            return entry.kind == "off" and not entry.details
        return (
            entry.kind == "on"
            and entry.time_ns - last.time_ns < SECOND_NS
            and without_rates(entry.details) == without_rates(first.details)
        )


def without_rates(details: dict[str, Any]) -> dict[str, Any]:
    events = [event | {"frequency": None, "period": None} for event in details["events"]]
    return details | {"events": events}
