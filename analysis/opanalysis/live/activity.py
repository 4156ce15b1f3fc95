"""The samples of some span of time, ranked by application, image or symbol."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from opanalysis.aggregate import Aggregation, Values
from opanalysis.dataset import Dataset
from opanalysis.load.coverage import Coverage
from opanalysis.reports.rows import Row, Total
from opanalysis.series import Series
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.store.samplefile import decode_stacks

# The dimensions of each ranking.
COLUMNS = {"app": ["app"], "image": ["image"], "symbol": ["app", "image", "symbol"]}


class Activity:
    """Offsets are named only when symbols are asked for, since that reads the binaries."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._histograms: dict[tuple[Image, Key], Histogram] = defaultdict(Histogram)

    def add(self, series: Iterable[Mapping[str, Any]], seconds: float) -> None:
        self.seconds += seconds
        for each in series:
            rows = zip(each["offsets"], each["samples"], each["events"], strict=True)
            key = Image(*each["image"]), Key(each["event"], each["app"], script=each.get("script"))
            histogram = Histogram(rows)
            histogram.stacks = decode_stacks(each["stacks"]) if "stacks" in each else None
            self._histograms[key].add(histogram)

    def copy(self) -> "Activity":
        other = Activity()
        other.seconds = self.seconds
        for key, histogram in self._histograms.items():
            other._histograms[key].add(histogram)
        return other

    def series(self, store: str, event: str) -> list[Series]:
        return [
            Series(store, None, None, image, 0, 0, key, histogram)
            for (image, key), histogram in self._histograms.items()
            if key.event == event
        ]


class Ranking:
    """Ranks activity with the symbols that the daemon has kept in `store`."""

    def __init__(self, store: str, warnings: list[str], *, is_native: bool = False) -> None:
        self._store = store
        self._empty = Dataset([], [], Coverage(), Symbolizer(Search(), warnings), warnings, "")
        self._empty.is_native = is_native

    def rows(self, activity: Activity, event: str, by: str) -> list[Row]:
        """Return the rows, the largest first."""
        series = activity.series(self._store, event)
        profile = self._empty.with_series(
            map(Series.without_script, series) if self._empty.is_native else series
        )
        sums: dict[Values, list[int]] = defaultdict(lambda: [0, 0])
        for (_, _, values), counts in Aggregation(profile, COLUMNS[by]).own().items():
            sums[values][0] += counts[0]
            sums[values][1] += counts[1]
        total = Total(event, sum(events for _, events in sums.values()))
        return [
            dict(zip(COLUMNS[by], values, strict=True)) | total.cost(counts)
            for values, counts in sorted(sums.items(), key=lambda item: (-item[1][1], item[0]))
        ]
