"""The selected samples, with all that is needed to name them and to say what they cover."""

from collections import ChainMap
from typing import Any

from opanalysis.load.coverage import Coverage
from opanalysis.load.preaggregation import Kept
from opanalysis.series import Series
from opanalysis.symbols.symbolizer import Symbolizer


class Dataset:
    """What every report, export and archive reads. `warnings` grows as images are named."""

    def __init__(
        self,
        series: list[Series],
        events: list[dict[str, Any]],
        coverage: Coverage,
        symbolizer: Symbolizer,
        warnings: list[str],
        why_empty: str,
        kept: Kept = None,
    ) -> None:
        self.series = series
        self.coverage = coverage
        self.symbolizer = symbolizer
        self.warnings = warnings
        self.why_empty = None if series else why_empty
        self._events = events
        self._kept = kept

    @property
    def total(self) -> int:
        """The number of samples, of all events."""
        return sum(series.histogram.samples for series in self.series)

    def span_ns(self) -> tuple[int, int]:
        """When the samples were taken. There must be some."""
        return self.coverage.clip(
            min(series.start_ns for series in self.series),
            max(series.start_ns + series.duration_ns for series in self.series),
        )

    def check_explicit_files(self, *others: "Dataset") -> None:
        """Refuse a file that the user named, if it fits no image, even among those not selected."""
        stores = ChainMap(*(profile.coverage.images for profile in (self, *others)))
        self.symbolizer.check_explicit_files(stores)

    def event_totals(self) -> list[dict[str, Any]]:
        totals = {event["name"]: {**event, "samples": 0, "events": 0} for event in self._events}
        for series in self.series:
            totals[series.key.event]["samples"] += series.histogram.samples
            totals[series.key.event]["events"] += series.histogram.events
        return list(totals.values())
