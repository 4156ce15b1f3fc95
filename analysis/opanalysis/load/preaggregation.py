"""Adds up series as they are read, so that memory follows the report and not the input."""

from collections.abc import Hashable, Iterable

from opanalysis.dimensions import DIMENSIONS
from opanalysis.series import Series
from opcore.model.histogram import Histogram
from opcore.model.keys import Key

# The dimensions that a profile can still tell apart. None stands for all that was recorded.
Kept = frozenset[str] | None

_ALWAYS_KEPT = frozenset({"image", "event"})
_BY_OFFSET = frozenset(name for name, dimension in DIMENSIONS.items() if dimension.of is None)
# A guest's symbols are given to one process on one host.
_GUEST_PREFIX = "[guest"
_KEPT_FOR_GUESTS = frozenset({"host", "pid"}) | _BY_OFFSET
_DIMENSION_OF_FIELD = {"process_start_ns": "pid", "guest": "image"}


def kept_for(dimensions: Iterable[str] | None) -> Kept:
    """What must be kept to group by these. Offsets serve all the dimensions that need them."""
    if dimensions is None:
        return None
    kept = _ALWAYS_KEPT.union(dimensions)
    return kept | _BY_OFFSET if kept & _BY_OFFSET else kept


class PreAggregation:
    """It never changes a histogram that it was given, which Dask may give to a task again."""

    def __init__(self, kept: Kept) -> None:
        self._kept = kept
        self._series: dict[Hashable, Series] = {}
        self._sums: set[Hashable] = set()

    def series(self) -> list[Series]:
        return list(self._series.values())

    def add(self, series: Series) -> None:
        if self._kept is None:
            self._series[len(self._series)] = series
            return
        series = _reduced(series, self._kept)
        when = (series.start_ns, series.duration_ns) if "time" in self._kept else None
        jit_names = frozenset(series.names.items())
        label = series.host, series.owner, series.image, series.key, when, jit_names
        known = self._series.setdefault(label, series)
        if known is series:
            return
        histogram = known.histogram
        if label not in self._sums:
            self._sums.add(label)
            histogram = Histogram()
            histogram.add(known.histogram)
        histogram.add(series.histogram)
        start_ns = min(known.start_ns, series.start_ns)
        end_ns = max(one.start_ns + one.duration_ns for one in (known, series))
        self._series[label] = known._replace(
            start_ns=start_ns, duration_ns=end_ns - start_ns, histogram=histogram
        )

    def pack(self) -> None:
        """Shrink the sums to their stored form, as for a node that has been read to its end."""
        for label in self._sums:
            series = self._series[label]
            offsets, samples, events, period = series.histogram.encode()
            packed = Histogram.decode(offsets, samples, events, period or 0)
            packed.stacks = series.histogram.stacks
            self._series[label] = series._replace(histogram=packed)
        self._sums.clear()


def _reduced(series: Series, kept: frozenset[str]) -> Series:
    if series.image.path.startswith(_GUEST_PREFIX):
        kept |= _KEPT_FOR_GUESTS
    values = {
        field: value
        for field, value in zip(Key._fields, series.key, strict=True)
        if value is not None and _DIMENSION_OF_FIELD.get(field, field) in kept
    }
    histogram, names = series.histogram, series.names
    if "address" not in kept and not histogram.stacks:
        histogram, names = Histogram([(0, histogram.samples, histogram.events)]), {}
    return series._replace(
        host=series.host if "host" in kept else None,
        owner=series.owner if "user" in kept else None,
        key=Key(**{"app": "", **values}),  # type: ignore[arg-type]
        histogram=histogram,
        names=names,
    )
