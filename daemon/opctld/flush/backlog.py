"""Counts that have left the drain but are not on disk yet."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key

# About 24 MB. A series takes as much memory as this many rows.
MAX_ROWS = 1 << 20
_ROWS_A_SERIES = 24


class SeriesKey(NamedTuple):
    """Where a series belongs in the store."""

    owner: int | None
    image: Image
    start_ns: int
    duration_ns: int
    key: Key


Counts = dict[SeriesKey, Histogram]


class Backlog:
    """Holds what a crowded drain or a selective dump left over, or a failing store refused."""

    def __init__(self) -> None:
        self._counts: Counts = {}
        # Samples by owner, since the daemon started.
        self._received: Counter[int | None] = Counter()
        self._stored: Counter[int | None] = Counter()
        self._dropped: Counter[int | None] = Counter()

    def add(self, address: SeriesKey, histogram: Histogram) -> None:
        self._received[address.owner] += histogram.samples
        known = self._counts.setdefault(address, histogram)
        if known is not histogram:
            known.add(histogram)

    def select(self, is_wanted: Callable[[SeriesKey], bool] | None) -> Counts:
        return {
            address: histogram
            for address, histogram in self._counts.items()
            if is_wanted is None or is_wanted(address)
        }

    def remove(self, written: Counts) -> None:
        for address, histogram in written.items():
            self._stored[address.owner] += histogram.samples
        self._counts = {a: histogram for a, histogram in self._counts.items() if a not in written}

    def rows(self) -> int:
        return sum(map(rows_of, self._counts.values()))

    def trim(self, max_rows: int = MAX_ROWS) -> int:
        """Drop the largest owners' oldest counts beyond the bound. Returns how many samples."""
        rows: Counter[int | None] = Counter()
        queues: dict[int | None, deque[SeriesKey]] = defaultdict(deque)
        for address, histogram in self._counts.items():
            rows[address.owner] += rows_of(histogram)
            queues[address.owner].append(address)
        dropped = 0
        while rows.total() > max_rows:
            ((owner, _),) = rows.most_common(1)
            histogram = self._counts.pop(queues[owner].popleft())
            dropped += histogram.samples
            self._dropped[owner] += histogram.samples
            rows[owner] -= rows_of(histogram)
        return dropped

    def totals_of(self, owner: int) -> dict[str, int]:
        """For any thread. Samples that were filtered or lost never got an owner."""
        # In this order, so that a flush cannot make `pending` negative.
        stored, dropped = self._stored[owner], self._dropped[owner]
        received = self._received[owner]
        return {
            "received": received,
            "stored": stored,
            "filtered": 0,
            "dropped": dropped,
            "pending": received - stored - dropped,
            "lost": 0,
        }


def rows_of(histogram: Histogram) -> int:
    return len(histogram) + 2 * len(histogram.stacks or ()) + _ROWS_A_SERIES
