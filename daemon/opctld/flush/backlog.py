"""Counts that have left the drain but are not on disk yet."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable

from opcore.model.histogram import Histogram
from opcore.model.series import Counts, SeriesKey

# About 24 MB. A series takes as much memory as this many rows.
MAX_ROWS = 1 << 20
_ROWS_A_SERIES = 24


class Backlog:
    """Counts that a crowded drain or a selective dump left over, or a failing store refused."""

    def __init__(self) -> None:
        self._counts: Counts = {}
        # Samples by owner, since the daemon started.
        self._received: Counter[int | None] = Counter()
        self._stored: Counter[int | None] = Counter()
        self._dropped: Counter[int | None] = Counter()

    def add(self, series_key: SeriesKey, histogram: Histogram) -> None:
        self._received[series_key.owner] += histogram.samples
        known = self._counts.setdefault(series_key, histogram)
        if known is not histogram:
            known.add(histogram)

    def select(self, is_wanted: Callable[[SeriesKey], bool] | None) -> Counts:
        return {
            series_key: histogram
            for series_key, histogram in self._counts.items()
            if is_wanted is None or is_wanted(series_key)
        }

    def remove(self, written: Counts) -> None:
        for series_key, histogram in written.items():
            self._stored[series_key.owner] += histogram.samples
        self._counts = {a: histogram for a, histogram in self._counts.items() if a not in written}

    def rows(self) -> int:
        return sum(map(rows_of, self._counts.values()))

    def trim(self, max_rows: int = MAX_ROWS) -> int:
        """Drop the largest owners' oldest counts beyond the bound, and return their samples."""
        rows: Counter[int | None] = Counter()
        queues: dict[int | None, deque[SeriesKey]] = defaultdict(deque)
        for series_key, histogram in self._counts.items():
            rows[series_key.owner] += rows_of(histogram)
            queues[series_key.owner].append(series_key)
        dropped = 0
        while rows.total() > max_rows:
            ((owner, _),) = rows.most_common(1)
            histogram = self._counts.pop(queues[owner].popleft())
            dropped += histogram.samples
            self._dropped[owner] += histogram.samples
            rows[owner] -= rows_of(histogram)
        return dropped

    def totals_of(self, owner: int) -> dict[str, int]:
        """Return one owner's totals, from any thread. Filtered and lost samples have no owner."""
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
