"""The one model that every report, export and Python caller reads."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from opanalysis.coverage import Coverage
from opanalysis.dimensions import DIMENSIONS, parse_dimensions, require_recorded
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import format_utc
from opcore.patterns import is_pseudo
from opcore.store.histogram import Histogram
from opcore.store.samplefile import Image

Row = dict[str, Any]
# A row's values for each dimension, then its build and its event.
_Label = tuple[object, ...]


class Profile:
    """Selected samples. `total`, `rows` and `report` are public; get one from `opctl.load`.

    `warnings` grows as images are named.
    """

    def __init__(
        self,
        series: list[Series],
        events: list[dict[str, Any]],
        coverage: Coverage,
        symbolizer: Symbolizer,
        warnings: list[str],
        why_empty: str,
    ) -> None:
        self.series = series
        self.symbolizer = symbolizer
        self._events = events
        self.coverage = coverage
        self.warnings = warnings
        self._why_empty = why_empty

    @property
    def total(self) -> int:
        """The number of samples, of all events."""
        return sum(series.histogram.samples for series in self.series)

    def rows(self, by: str | Iterable[str] = "image") -> list[Row]:
        """A row for each combination of the dimensions and each event, largest first."""
        names = parse_dimensions(by)
        for name in names:
            require_recorded(name, self.series)
        samples: Counter[_Label] = Counter()
        events: Counter[_Label] = Counter()
        for label, sample_count, event_count in self._labelled_counts(names):
            samples[label] += sample_count
            events[label] += event_count
        totals = {event["name"]: event["events"] for event in self._event_totals()}
        order = list(totals)
        rows: list[Row] = []
        for label, count in samples.items():
            *values, build, event = label
            row: Row = dict(zip(names, values, strict=True))
            if "image" in names:
                row["build"] = build
            # By events, not samples, so that shares stay right across a change of rate.
            percent = 100 * events[label] / (totals[event] or 1)
            rows.append(
                row
                | {"event": event, "samples": count, "events": events[label], "percent": percent}
            )
        rows.sort(
            key=lambda row: (order.index(row["event"]), -row["events"], *map(str, row.values()))
        )
        return rows

    def report(self, by: str | Iterable[str] = "image") -> dict[str, Any]:
        """The rows with their context, as `opctl report --json` prints them."""
        names = parse_dimensions(by)
        rows = self.rows(names)
        span = None
        if self.series:
            start_ns, end_ns = self.coverage.clip(
                min(series.start_ns for series in self.series),
                max(series.start_ns + series.duration_ns for series in self.series),
            )
            span = {"start": format_utc(start_ns), "end": format_utc(end_ns)}
        return {
            "total": self.total,
            "by": names,
            "events": self._event_totals(),
            "span": span,
            "accounting": self.coverage.accounting(),
            "why_empty": None if self.series else self._why_empty,
            "warnings": list(self.warnings),
            "rows": rows,
        }

    def _event_totals(self) -> list[dict[str, Any]]:
        totals = {event["name"]: {**event, "samples": 0, "events": 0} for event in self._events}
        for series in self.series:
            totals[series.key.event]["samples"] += series.histogram.samples
            totals[series.key.event]["events"] += series.histogram.events
        return list(totals.values())

    def _labelled_counts(self, names: list[str]) -> Iterator[tuple[_Label, int, int]]:
        getters = [DIMENSIONS[name].of for name in names]
        by_offset = [index for index, getter in enumerate(getters) if getter is None]
        # Merge first, so that each offset of an image is named once for each label at most.
        merged: dict[tuple[_Label, str, Image], Histogram] = {}
        for series in self.series:
            image = series.image
            # Two builds at one path are two images. The kernel stays one across upgrades.
            build = image.build if "image" in names and not is_pseudo(image.path) else None
            label = (*(getter and getter(series) for getter in getters), build, series.key.event)
            if not by_offset:
                yield label, series.histogram.samples, series.histogram.events
                continue
            histogram = series.histogram
            if series.names and "symbol" in names:
                for offset, samples, events in histogram.items():
                    if offset in series.names:
                        named = list(label)
                        named[names.index("symbol")] = series.names[offset]
                        part = Histogram([(offset, samples, events)])
                        merged.setdefault((tuple(named), series.store, image), Histogram()).add(
                            part
                        )
                histogram = Histogram(
                    row for row in histogram.items() if row[0] not in series.names
                )
            merged.setdefault((label, series.store, image), Histogram()).add(histogram)
        for (label, store, image), histogram in steps(merged.items(), "Naming samples"):
            namer = self.symbolizer.namer_for(store, image)
            lookups = [
                (index, getattr(namer, names[index])) for index in by_offset if label[index] is None
            ]
            values = list(label)
            for offset, samples, events in histogram.items():
                for index, look_up in lookups:
                    values[index] = look_up(offset)
                yield tuple(values), samples, events
