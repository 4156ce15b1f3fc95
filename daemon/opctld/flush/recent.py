"""The last counts to leave the drain, kept for `opctl top` while someone is watching."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opctld.flush.backlog import SeriesKey

_KEEP_SECONDS = 120
_MAX_KEPT_ROWS = 1 << 18
# A reply holds the busiest series, and of each its hottest offsets.
_MAX_SERIES = 2000
_MAX_OFFSETS = 60000


class _Batch(NamedTuple):
    serial: int
    collected_at: float
    rows: int
    counts: list[tuple[SeriesKey, Histogram]]


class Recent:
    def __init__(self) -> None:
        self.serial = 0
        self._watched_until = 0.0
        self._batches: dict[int | None, deque[_Batch]] = defaultdict(deque)  # by owner

    def add(self, counts: list[tuple[SeriesKey, Histogram]]) -> None:
        self.serial += 1
        now = time.monotonic()
        # Copies, since the backlog adds to the histograms that it holds.
        copies = defaultdict(list)
        for address, histogram in counts if now < self._watched_until else ():
            copies[address.owner].append((address, Histogram(histogram.items())))
        for owner, own in copies.items():
            rows = sum(len(histogram) + 1 for _, histogram in own)
            self._batches[owner].append(_Batch(self.serial, now, rows, own))
        self._evict(now - _KEEP_SECONDS)

    def _evict(self, horizon: float) -> None:
        """Drop what is too old and, beyond the bound, the oldest of the largest owners."""
        rows: Counter[int | None] = Counter()
        for owner, batches in list(self._batches.items()):
            while batches and batches[0].collected_at < horizon:
                batches.popleft()
            rows[owner] = sum(batch.rows for batch in batches if batch.serial < self.serial)
            if not batches:
                del self._batches[owner]
        while rows.total() > _MAX_KEPT_ROWS:
            ((owner, _),) = rows.most_common(1)
            rows[owner] -= self._batches[owner].popleft().rows

    def since(
        self, serial: int | None, is_wanted: Callable[[SeriesKey], bool] | None
    ) -> list[dict[str, Any]]:
        """The series of the batches after that one."""
        self._watched_until = time.monotonic() + _KEEP_SECONDS
        sums: dict[tuple[str, str, Image], Histogram] = defaultdict(Histogram)
        for batch in chain.from_iterable(self._batches.values()):
            for address, histogram in batch.counts if serial and batch.serial > serial else ():
                if is_wanted is None or is_wanted(address):
                    sums[address.key.app, address.key.event, address.image].add(histogram)
        series = []
        busiest = sorted(sums.items(), key=lambda item: -item[1].samples)[:_MAX_SERIES]
        for (app, event, image), histogram in busiest:
            hottest = sorted(histogram.items(), key=lambda row: -row[1])[:_MAX_OFFSETS]
            columns = dict(
                zip(("offsets", "samples", "events"), zip(*hottest, strict=True), strict=True)
            )
            series.append({"app": app, "event": event, "image": image, **columns})
        return series
