"""The one model that every report, export and Python caller reads."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any

from opanalysis.arranging.symbols import Globs, symbol_test
from opanalysis.coverage import Coverage
from opanalysis.dimensions import DIMENSIONS, parse_dimensions, require_recorded
from opanalysis.graph.branches import Shape, tree_report
from opanalysis.graph.calls import calls_report
from opanalysis.graph.grouping import FRAME_DIMENSIONS
from opanalysis.graph.inclusive import inclusive_counts
from opanalysis.graph.recorded import completeness, has_stacks, require_stacks
from opanalysis.graph.rows import Total
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.timeline import describe_gaps, divide
from opanalysis.times import format_utc
from opcore.patterns import is_pseudo
from opcore.store.histogram import Histogram
from opcore.store.samplefile import Image

Row = dict[str, Any]
SymbolTest = Callable[[str], bool]
# A value for each dimension.
_Values = tuple[object, ...]
# What tells rows apart: values, build and event.
_Label = tuple[_Values, str | None, str]
# Samples and events, by image, event and values.
Counts = dict[tuple[Image, str, _Values], list[int]]

# The dimensions for which the name that JIT code was given stands in.
_FUNCTIONS = ("symbol", "inlined")


class Profile:
    """Selected samples. Get one from `opctl.load`; docs/python.md says what is public.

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
        inclusive: bool | None = None,
    ) -> list[Row]:
        """A row for each combination of the dimensions and each event: by time, then by size.

        Where there are stacks, rows have their inclusive cost too. `inclusive=True` insists on
        that and orders by it, and False leaves it out.
        """
        names = self._recorded(by)
        if inclusive:
            require_stacks(self)
        passes = symbol_test(symbol, exclude_symbol)
        has_image = "image" in names

        def label_of(image: Image, event: str, values: _Values) -> _Label:
            # Two builds at one path are two images. The kernel stays one across upgrades.
            return values, image.build if has_image and not is_pseudo(image.path) else None, event

        sums: dict[_Label, list[int]] = defaultdict(lambda: [0, 0])
        for place, (samples, events) in self.counts(names, self.series, passes).items():
            both = sums[label_of(*place)]
            both[0] += samples
            both[1] += events
        with_callees = None
        if inclusive or (inclusive is None and self._has_inclusive_cost(names)):
            with_callees = inclusive_counts(self, names, self.series, passes, label_of)
            sums |= {label: [0, 0] for label in with_callees if label not in sums}
        totals = {event["name"]: event["events"] for event in self.event_totals()}
        rows: list[Row] = []
        for (values, build, event), (samples, events) in sums.items():
            row: Row = dict(zip(names, values, strict=True))
            if has_image:
                row["build"] = build
            # By events, not samples, so that shares stay right across a change of rate.
            percent = 100 * events / (totals[event] or 1)
            row.update(event=event, samples=samples, events=events, percent=percent)
            if with_callees is not None:
                counts = with_callees[values, build, event]
                row |= Total(event, totals[event]).cost(counts, "inclusive_")
            rows.append(row)
        order = list(totals)
        rows.sort(
            key=lambda row: (
                row.get("time", ""),
                order.index(row["event"]),
                -row["inclusive_events" if inclusive else "events"],
                -row.get("inclusive_events", 0) - row["events"],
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
        inclusive: bool | None = None,
    ) -> dict[str, Any]:
        """The rows with their context, as `opctl report --json` prints them."""
        names = parse_dimensions(by)
        rows = self.rows(names, symbol=symbol, exclude_symbol=exclude_symbol, inclusive=inclusive)
        context = self.context()
        left_out = _left_out(rows, context["events"]) if symbol or exclude_symbol else []
        if "time" in names:
            context["gaps"] = [
                {"start": format_utc(start_ns), "end": format_utc(end_ns), "cause": cause}
                for start_ns, end_ns, cause in (describe_gaps(self, divide(self)) if rows else ())
            ]
        return context | {
            "by": names,
            "why_empty": self.why_empty,
            "hidden": {"symbol": left_out} if left_out else {},
            "warnings": list(self.warnings),
            "rows": rows,
        }

    def tree(
        self,
        by: str | Iterable[str] = "symbol",
        *,
        bottom_up: bool = False,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
        threshold: float = 0,
        depth: int | None = None,
        limit: int | None = None,
        inline: bool = True,
        keep_recursion: bool = False,
    ) -> dict[str, Any]:
        """The call tree in depth-first order, as `opctl report --tree --json` prints it."""
        names = self._recorded(by)
        require_stacks(self)
        shape = Shape(
            bottom_up, symbol, exclude_symbol, threshold, depth, limit, inline, keep_recursion
        )
        return tree_report(self, names, shape)

    def calls(
        self, symbol: Globs, *, threshold: float = 0, limit: int | None = None, inline: bool = True
    ) -> dict[str, Any]:
        """Functions with their callers and callees, as `opctl report --calls --json` has them."""
        require_stacks(self, or_arcs=True)
        return calls_report(self, symbol, threshold=threshold, limit=limit, inline=inline)

    def context(self) -> dict[str, Any]:
        """What a report says above its rows."""
        span = None
        if self.series:
            start_ns, end_ns = self.span_ns()
            span = {"start": format_utc(start_ns), "end": format_utc(end_ns)}
        return {
            "total": self.total,
            "events": self.event_totals(),
            "span": span,
            "accounting": self.coverage.accounting(),
            "stacks": completeness(self),
        }

    def span_ns(self) -> tuple[int, int]:
        """When the samples were taken. There must be some."""
        return self.coverage.clip(
            min(series.start_ns for series in self.series),
            max(series.start_ns + series.duration_ns for series in self.series),
        )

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

    def event_totals(self) -> list[dict[str, Any]]:
        totals = {event["name"]: {**event, "samples": 0, "events": 0} for event in self._events}
        for series in self.series:
            totals[series.key.event]["samples"] += series.histogram.samples
            totals[series.key.event]["events"] += series.histogram.events
        return list(totals.values())

    def _recorded(self, by: str | Iterable[str]) -> list[str]:
        names = parse_dimensions(by)
        for name in names:
            require_recorded(name, self.series)
        return names

    def _has_inclusive_cost(self, names: list[str]) -> bool:
        """Whether it can differ from a row's own."""
        return any(name in FRAME_DIMENSIONS for name in names) and has_stacks(self.series)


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
