"""Finds the samples that both sides of a comparison hold."""

from collections import defaultdict
from collections.abc import Hashable

from opanalysis.dataset import Dataset
from opanalysis.series import Series


def shared_samples(old: Dataset, new: Dataset) -> int:
    """Count the samples that were read from the same place, or are copies, as in an archive."""
    earlier: dict[Hashable, list[Series]] = defaultdict(list)
    for series in old.series:
        earlier[_subject(series)].append(series)
    # Two runs within one time slice can have equal counts by chance, but never the same start.
    may_be_copies = bool(_starts(old) & _starts(new))
    return sum(
        series.histogram.samples
        for series in new.series
        if any(
            _place(other) == _place(series)
            or (may_be_copies and other.histogram.items() == series.histogram.items())
            for other in earlier.get(_subject(series), ())
        )
    )


def _subject(series: Series) -> Hashable:
    return series.host, series.owner, series.image[:2], series.start_ns, series.key


def _place(series: Series) -> Hashable:
    return series.store, series.session, series.sequence


def _starts(profile: Dataset) -> set[tuple[str, int]]:
    return {(span.on.host, span.start_ns) for span in profile.coverage.spans}
