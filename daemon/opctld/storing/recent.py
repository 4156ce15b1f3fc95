"""The last counts to leave the drain, kept for `opctl top` while someone is watching."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from opcore.store.histogram import Histogram
from opcore.store.samplefile import Image
from opctld.storing.backlog import Address

_KEEP_SECONDS = 120
_MAX_KEPT_ROWS = 1 << 18
# A reply holds the busiest series, and of each its hottest offsets.
_MAX_SERIES = 2000
_MAX_OFFSETS = 60000


class _Batch(NamedTuple):
    serial: int
    collected_at: float
    rows: int
    counts: list[tuple[Address, Histogram]]


class Recent:
    def __init__(self) -> None:
        self.serial = 0
        self._watched_until = 0.0
        self._batches: deque[_Batch] = deque()

    def add(self, counts: list[tuple[Address, Histogram]]) -> None:
        self.serial += 1
        now = time.monotonic()
        if now < self._watched_until:
            # Copies, since the backlog adds to the histograms that it holds.
            copies = [(address, Histogram(histogram.items())) for address, histogram in counts]
            rows = sum(len(histogram) + 1 for _, histogram in copies)
            self._batches.append(_Batch(self.serial, now, rows, copies))
        kept_rows = sum(batch.rows for batch in self._batches)
        while self._batches and (
            self._batches[0].collected_at < now - _KEEP_SECONDS
            or kept_rows - self._batches[-1].rows > _MAX_KEPT_ROWS
        ):
            kept_rows -= self._batches.popleft().rows

    def since(
        self, serial: int | None, is_wanted: Callable[[Address], bool] | None
    ) -> list[dict[str, Any]]:
        """The series of the batches after that one."""
        self._watched_until = time.monotonic() + _KEEP_SECONDS
        sums: dict[tuple[str, str, Image], Histogram] = defaultdict(Histogram)
        for batch in self._batches:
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
