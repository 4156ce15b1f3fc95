"""Holds the last counts to leave the drain for `opctl top`, while someone is watching."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.model.stacks import Stacks
from opcore.store import samplefile

_RETAINED_SECONDS = 120
_MAX_ROWS = 1 << 18
# A reply holds the busiest series, and of each its hottest offsets.
_MAX_SERIES = 2000
_MAX_OFFSETS = 60000
# It has their stacks too if those have Python frames, up to so many nodes in all.
_MAX_NODES = 1 << 18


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
        for series_key, histogram in counts if now < self._watched_until else ():
            copies[series_key.owner].append((series_key, _copy_of(histogram)))
        for owner, own in copies.items():
            rows = sum(
                len(histogram) + len(histogram.stacks or ()) // 2 + 1 for _, histogram in own
            )
            self._batches[owner].append(_Batch(self.serial, now, rows, own))
        self._evict(now - _RETAINED_SECONDS)

    def _evict(self, cutoff: float) -> None:
        """Drop what is too old and, beyond the bound, the oldest of the largest owners."""
        rows: Counter[int | None] = Counter()
        for owner, batches in list(self._batches.items()):
            while batches and batches[0].collected_at < cutoff:
                batches.popleft()
            rows[owner] = sum(batch.rows for batch in batches if batch.serial < self.serial)
            if not batches:
                del self._batches[owner]
        while rows.total() > _MAX_ROWS:
            ((owner, _),) = rows.most_common(1)
            rows[owner] -= self._batches[owner].popleft().rows

    def since(
        self, serial: int | None, is_wanted: Callable[[SeriesKey], bool] | None
    ) -> list[dict[str, Any]]:
        """Return the series of the batches after the one with this serial."""
        self._watched_until = time.monotonic() + _RETAINED_SECONDS
        sums: dict[tuple[Key, Image], Histogram] = defaultdict(Histogram)
        for batch in chain.from_iterable(self._batches.values()):
            for series_key, histogram in batch.counts if serial and batch.serial > serial else ():
                if is_wanted is None or is_wanted(series_key):
                    key = series_key.key
                    sums[Key(key.event, key.app, script=key.script), series_key.image].add(
                        histogram
                    )
        series, nodes = [], 0
        busiest = sorted(sums.items(), key=lambda item: -item[1].samples)[:_MAX_SERIES]
        for (key, image), histogram in busiest:
            hottest = sorted(histogram.items(), key=lambda row: -row[1])[:_MAX_OFFSETS]
            columns = dict(
                zip(("offsets", "samples", "events"), zip(*hottest, strict=True), strict=True)
            )
            one: dict[str, Any] = {"app": key.app, "script": key.script, "event": key.event}
            nodes += len(stacks := histogram.stacks or Stacks())
            if stacks and nodes <= _MAX_NODES and len(hottest) == len(histogram):
                one["stacks"] = samplefile.encode_stacks(stacks)
            series.append({**one, "image": image, **columns})
        return series


def _copy_of(histogram: Histogram) -> Histogram:
    """Only symbolic frames change what a sample's own cost goes to, so other stacks stay out."""
    copy, stacks = Histogram(), histogram.stacks
    copy.add(histogram, with_stacks=bool(stacks and stacks.has_symbolic_frames))
    return copy
