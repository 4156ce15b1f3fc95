"""The one model that every report, export and Python caller reads."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any

from opanalysis.arranging.symbols import Globs, symbol_test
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
SymbolTest = Callable[[str], bool]
# A value for each dimension.
_Values = tuple[object, ...]
# Samples and events, by image, event and values.
Counts = dict[tuple[Image, str, _Values], list[int]]

# The dimensions for which the name that JIT code was given stands in.
_FUNCTIONS = ("symbol", "inlined")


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
        self.coverage = coverage
        self.symbolizer = symbolizer
        self.warnings = warnings
        self.why_empty = None if series else why_empty
        self._events = events

    @property
    def total(self) -> int:
        """The number of samples, of all events."""
        return sum(series.histogram.samples for series in self.series)

    def rows(
        self,
        by: str | Iterable[str] = "image",
        *,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
    ) -> list[Row]:
        """A row for each combination of the dimensions and each event: by time, then by size."""
        names = parse_dimensions(by)
        for name in names:
            require_recorded(name, self.series)
        counts = self.counts(names, self.series, symbol_test(symbol, exclude_symbol))
        has_image = "image" in names
        sums: dict[tuple[_Values, str | None, str], list[int]] = defaultdict(lambda: [0, 0])
        for (image, event, values), (samples, events) in counts.items():
            # Two builds at one path are two images. The kernel stays one across upgrades.
            build = image.build if has_image and not is_pseudo(image.path) else None
            both = sums[values, build, event]
            both[0] += samples
            both[1] += events
        totals = {event["name"]: event["events"] for event in self._event_totals()}
        rows: list[Row] = []
        for (values, build, event), (samples, events) in sums.items():
            row: Row = dict(zip(names, values, strict=True))
            if has_image:
                row["build"] = build
            # By events, not samples, so that shares stay right across a change of rate.
            percent = 100 * events / (totals[event] or 1)
            row.update(event=event, samples=samples, events=events, percent=percent)
            rows.append(row)
        order = list(totals)
        rows.sort(
            key=lambda row: (
                row.get("time", ""),
                order.index(row["event"]),
                -row["events"],
                [str(row.get(name)) for name in (*names, "build")],
            )
        )
        return rows

    def report(
        self,
        by: str | Iterable[str] = "image",
        *,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
    ) -> dict[str, Any]:
        """The rows with their context, as `opctl report --json` prints them."""
        names = parse_dimensions(by)
        rows = self.rows(names, symbol=symbol, exclude_symbol=exclude_symbol)
        context = self.context()
        left_out = _left_out(rows, context["events"]) if symbol or exclude_symbol else []
        return context | {
            "by": names,
            "why_empty": self.why_empty,
            "hidden": {"symbol": left_out} if left_out else {},
            "warnings": list(self.warnings),
            "rows": rows,
        }

    def context(self) -> dict[str, Any]:
        """What a report says above its rows."""
        span = None
        if self.series:
            start_ns, end_ns = self.coverage.clip(
                min(series.start_ns for series in self.series),
                max(series.start_ns + series.duration_ns for series in self.series),
            )
            span = {"start": format_utc(start_ns), "end": format_utc(end_ns)}
        return {
            "total": self.total,
            "events": self._event_totals(),
            "span": span,
            "accounting": self.coverage.accounting(),
        }

    def check_explicit_files(self, *others: "Profile") -> None:
        """Refuse a file that the user named, if it fits no image, even among those not selected."""
        stores = ChainMap(*(profile.coverage.images for profile in (self, *others)))
        self.symbolizer.check_explicit_files(stores)

    def counts(
        self, names: list[str], series: list[Series], passes: SymbolTest | None = None
    ) -> Counts:
        """The sums over some of this profile's series, without the symbols that do not pass."""
        counts: Counts = {}
        by_offset = [index for index, name in enumerate(names) if DIMENSIONS[name].of is None]
        merged = _merge(names, series)
        for group, histogram in steps(merged.items(), "Naming samples"):
            store, image, event, fixed, jit_name = group
            if not (by_offset or passes):
                _add(counts, (image, event, fixed), histogram.samples, histogram.events)
                continue
            namer = self.symbolizer.namer_for(store, image)
            items = histogram.items()
            if passes:
                items = [item for item in items if passes(jit_name or namer.symbol(item[0]))]
            offsets = [item[0] for item in items]
            columns: list[Iterable[object]] = [repeat(value) for value in fixed]
            for index in by_offset:
                is_given = jit_name and names[index] in _FUNCTIONS
                look_up = getattr(namer, names[index])
                columns[index] = repeat(jit_name) if is_given else map(look_up, offsets)
            # Neighbouring offsets mostly share their values, so add up each run of them at once.
            labels = zip(*columns, strict=False) if columns else repeat(())
            for values, run in groupby(zip(labels, items, strict=False), itemgetter(0)):
                samples = events = 0
                for _, item in run:
                    samples += item[1]
                    events += item[2]
                _add(counts, (image, event, values), samples, events)
        return counts

    def _event_totals(self) -> list[dict[str, Any]]:
        totals = {event["name"]: {**event, "samples": 0, "events": 0} for event in self._events}
        for series in self.series:
            totals[series.key.event]["samples"] += series.histogram.samples
            totals[series.key.event]["events"] += series.histogram.events
        return list(totals.values())


def _merge(
    names: list[str], listed: list[Series]
) -> dict[tuple[str, Image, str, _Values, str | None], Histogram]:
    """Add up what no dimension tells apart, so that each offset is named as seldom as can be."""
    getters = [DIMENSIONS[name].of for name in names]
    merged: dict[tuple[str, Image, str, _Values, str | None], Histogram] = defaultdict(Histogram)
    for series in listed:
        fixed = tuple([getter and getter(series) for getter in getters])
        for jit_name, histogram in _by_jit_name(series):
            group = series.store, series.image, series.key.event, fixed, jit_name
            merged[group].add(histogram, with_stacks=False)
    return merged


def _by_jit_name(series: Series) -> Iterator[tuple[str | None, Histogram]]:
    if not series.names:
        yield None, series.histogram
        return
    parts = defaultdict(list)
    for item in series.histogram.items():
        parts[series.names.get(item[0])].append(item)
    for name, items in parts.items():
        yield name, Histogram(items)


def _add(counts: Counts, label: tuple[Image, str, _Values], samples: int, events: int) -> None:
    if both := counts.get(label):
        both[0] += samples
        both[1] += events
    else:
        counts[label] = [samples, events]


def _left_out(rows: list[Row], totals: list[dict[str, Any]]) -> list[Row]:
    """For each event, what the rows lack of its total."""
    parts = []
    for total in totals:
        shown = [row for row in rows if row["event"] == total["name"]]
        if samples := total["samples"] - sum(row["samples"] for row in shown):
            events = total["events"] - sum(row["events"] for row in shown)
            percent = 100 * events / (total["events"] or 1)
            parts.append({"event": total["name"], "samples": samples, "percent": percent})
    return parts
