"""Adds up series as they are read, so that memory follows the report and not the input."""

from collections.abc import Hashable, Iterable

from opanalysis.dimensions import SeriesDimension, detail_of, of_scope
from opanalysis.series import Series
from opcore.model.histogram import Histogram
from opcore.model.keys import Key

# The fields of a Series and its Key, and `offset`, that are not summed away. None stands for all.
RetainedFields = frozenset[str] | None

_ALWAYS = frozenset({"event", "guest"})
# A guest's symbols are given to one process on one host.
_FOR_GUESTS = frozenset({"host", "pid", "process_start_ns", "offset"})


def fields_for(dimensions: Iterable[str] | None) -> RetainedFields:
    """Return the fields that must be retained to group by these dimensions."""
    if dimensions is None:
        return None
    names = list(dimensions)
    fields = _ALWAYS | {"offset"} if detail_of(names) else _ALWAYS
    for dimension in of_scope(SeriesDimension, names).values():
        if dimension.fields is None:
            return None
        fields = fields.union(dimension.fields)
    return fields


class PreAggregation:
    """Sums the series that are equal in the retained fields.

    It never changes a histogram that it was given, since Dask may give that to a task again.
    """

    def __init__(self, fields: RetainedFields) -> None:
        self._fields = fields
        self._series: dict[Hashable, Series] = {}
        self._sums: set[Hashable] = set()

    def series(self) -> list[Series]:
        return list(self._series.values())

    def add(self, series: Series) -> None:
        if self._fields is None:
            self._series[len(self._series)] = series
            return
        series = _reduced(series, self._fields)
        when = (series.start_ns, series.duration_ns) if "start_ns" in self._fields else None
        jit_names = frozenset(series.names.items())
        label = (
            series.host,
            series.owner,
            series.image,
            series.key,
            series.job_name,
            when,
            jit_names,
        )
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
            self._series[label] = series._replace(histogram=series.histogram.in_stored_form())
        self._sums.clear()


def _reduced(series: Series, fields: frozenset[str]) -> Series:
    if series.image.kind.is_guest:
        fields |= _FOR_GUESTS
    values = {
        field: value
        for field, value in zip(Key._fields, series.key, strict=True)
        if value is not None and field in fields
    }
    histogram, names = series.histogram, series.names
    if "offset" not in fields and not histogram.stack_tree:
        histogram, names = Histogram([(0, histogram.samples, histogram.events)]), {}
    return series._replace(
        host=series.host if "host" in fields else None,
        owner=series.owner if "owner" in fields else None,
        key=Key(**{"app": "", **values}),  # type: ignore[arg-type]
        job_name=series.job_name if "job" in fields else None,
        histogram=histogram,
        names=names,
    )
