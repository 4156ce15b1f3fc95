"""Finds the changes of rate that an aged journal can do without.

A budget may change the rate every minute for months, and each change is two entries.
"""

from dataclasses import dataclass, field

from opcore.store.entries import Entry, Flush, Off, On, Tombstone
from opcore.units import SECOND_NS
from opctld.maintenance.tiers import MINUTE_NS, Tiers


@dataclass
class RateChanges:
    """Finds spans within one hour's or day's slice that differ only in rate, to make them one.

    By their place in the journal: the entries that are `needless`, and each `on` that then stands
    for several rates. The span that reaches into the next slice keeps its own.
    """

    tiers: Tiers
    needless: set[int] = field(default_factory=set)
    mixed: set[int] = field(default_factory=set)
    # The `on` of the first span of a run, and then each `off` and `on` that has followed it.
    _run: list[tuple[int, Entry]] = field(default_factory=list)

    def add(self, position: int, entry: Entry | None) -> None:
        """Take the next entry, or None for one that cannot be read."""
        if isinstance(entry, Flush | Tombstone):
            return
        if entry is None or not self._continues(entry):
            self._run = [(position, entry)] if isinstance(entry, On) else []
        elif isinstance(entry, Off) and len(self._run) == 3:
            first, off, on = self._run
            self.needless |= {off[0], on[0]}
            if on[1].encode() != first[1].encode():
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
        if isinstance(last, On):
            return entry == Off(time_ns=entry.time_ns)
        return (
            isinstance(entry, On)
            and isinstance(first, On)
            and entry.time_ns - last.time_ns < SECOND_NS
            and without_rates(entry).encode() == without_rates(first).encode()
        )


def without_rates(on: On) -> On:
    return on.replace(events=[event | {"frequency": None, "period": None} for event in on.events])
