"""The selected samples, with all that is needed to name them and to say what they cover."""

import copy
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from opanalysis.dimensions import parse_dimensions, require_recorded
from opanalysis.hosts import in_order
from opanalysis.load.coverage import Coverage
from opanalysis.load.job_records import elapsed_seconds
from opanalysis.load.preaggregation import RetainedFields, fields_for
from opanalysis.load.reused_ids import Reused
from opanalysis.series import Series
from opanalysis.stacks import CALLGRAPH_CURE, has_arcs, has_stacks, referenced_images
from opanalysis.symbols.function import Function
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import format_utc
from opcore.errors import OpctlError, UsageError
from opcore.model.images import Image
from opcore.model.stacks import ARC, WHOLE
from opcore.units import SECOND_NS


class Labels(NamedTuple):
    """How to label one image's code so that it pairs with that of another profile.

    `of_inlined` takes the name and the file of an inlined function. `as_filtered` takes a function
    and its label, and gives it the names that a filter matches, which are the same on both sides.
    `promoted` has the labels of inlined functions that count as called, by name and by the base
    name of the file, or "" for any file. A function whose label `lacks_lines` is shown whole.
    """

    of_function: Callable[[Function], str]
    of_inlined: Callable[[str, str], str]
    as_filtered: Callable[[Function, str], Function] = lambda function, _: function
    promoted: Mapping[tuple[str, str], str] = {}
    lacks_lines: Callable[[str], bool] = lambda _: False

    def promoted_label(self, inlined: Function) -> str | None:
        find = self.promoted.get
        return find((inlined.name, inlined.file)) or find((inlined.name, ""))


class Dataset:
    """What every report, export and archive reads. `warnings` grows as images are named.

    A comparison sets `labels`, by the path of each image. Where the selection picks threads or
    CPUs, `read_all_threads` reads the series that it would have without that. One that
    `is_native` is shown without Python's frames. `reused` has the jobs that share an ID.
    """

    def __init__(
        self,
        series: list[Series],
        events: list[dict[str, Any]],
        coverage: Coverage,
        symbolizer: Symbolizer,
        warnings: list[str],
        why_empty: str,
        fields: RetainedFields = None,
    ) -> None:
        self.series = series
        self.coverage = coverage
        self.symbolizer = symbolizer
        self.warnings = warnings
        self.why_empty = None if series else why_empty
        self.labels: Mapping[str, Labels] = {}
        self.read_all_threads: Callable[[], list[Series]] | None = None
        self.is_native = False
        self.reused: Reused = {}
        self._events = events
        self._fields = fields

    @property
    def total(self) -> int:
        """The number of samples, of all events."""
        return sum(series.histogram.samples for series in self.series)

    def span_ns(self) -> tuple[int, int]:
        """Return when the samples were taken. There must be some."""
        return self.coverage.clip(
            min(series.start_ns for series in self.series),
            max(series.start_ns + series.duration_ns for series in self.series),
        )

    def elapsed_seconds(self) -> float | None:
        """Return how long it ran, if these samples are all of one recording or one job."""
        jobs = {series.job: series.key.job for series in self.series}
        records = self.coverage.records_of(None)
        if not records and len(jobs) == 1:
            records = self.coverage.records_of(*jobs.values())
        return elapsed_seconds(records)

    def check_explicit_files(self, *others: "Dataset") -> None:
        """Refuse a file that the user named, if it fits no image, even among those not selected."""
        stores = ChainMap(*(one.coverage.images for one in (self, *others)))
        self.symbolizer.check_explicit_files(stores)

    def event_totals(self) -> list[dict[str, Any]]:
        totals = {event["name"]: {**event, "samples": 0, "events": 0} for event in self._events}
        for series in self.series:
            totals[series.key.event]["samples"] += series.histogram.samples
            totals[series.key.event]["events"] += series.histogram.events
        return list(totals.values())

    def sampled_events(self) -> list[str]:
        """Return the events that have samples, in the order of a report."""
        return [event["name"] for event in self.event_totals() if event["samples"]]

    def with_series(
        self, series: Iterable[Series], events: list[dict[str, Any]] | None = None
    ) -> Self:
        """Return a copy that has other series, and perhaps other events."""
        other = copy.copy(self)
        other.series, other._events = list(series), self._events if events is None else events
        return other

    def dimensions(self, by: str | Iterable[str]) -> list[str]:
        """Return the names in `by`, or fail if these samples cannot be grouped by one of them."""
        names = parse_dimensions(by)
        self.require_loaded(names)
        for name in names:
            require_recorded(name, self.series)
        return names

    def require_loaded(self, names: Iterable[str]) -> None:
        """Fail if one of these dimensions was summed away while loading."""
        if self._fields is None:
            return
        needs = {name: fields_for([name]) for name in names}
        if lost := [name for name, need in needs.items() if not (need and need <= self._fields)]:
            raise UsageError(
                f"this profile was loaded without {', '.join(lost)}",
                hint="add that to `by` of opctl.load",
            )

    def require_stacks(self, source: str = "", *, or_arcs: bool = False) -> None:
        """Fail if there are samples but no stacks. `source` names this one of two profiles."""
        if not self.series or has_stacks(self.series):
            return
        samples = f"the samples of {source}" if source else "these samples"
        if not has_arcs(self.series):
            raise OpctlError(f"{samples} were recorded without call stacks", hint=CALLGRAPH_CURE)
        if not or_arcs:
            raise OpctlError(
                f"{samples} have imported pairs of caller and callee, which make no whole stacks, "
                "so there is no inclusive cost and no tree",
                hint="use `opctl report --calls SYMBOL` or `opctl export --format gmon`; "
                f"or {CALLGRAPH_CURE}",
            )

    def context(self) -> dict[str, Any]:
        """Return what a report says above its rows."""
        span = None
        if self.series:
            start_ns, end_ns = self.span_ns()
            span = {"start": format_utc(start_ns), "end": format_utc(end_ns)}
        hosts, missing = self.coverage.hosts, self.coverage.missing_hosts
        nodes = {"hosts": in_order(hosts), "missing_hosts": in_order(missing)}
        scope: dict[str, Any] = nodes if len(self.coverage.read_hosts | missing) > 1 else {}
        if (owner := self.coverage.only_owner()) is not None:
            scope["owner"] = owner
        return scope | {
            "stores": self.coverage.describe_stores(),
            "total": self.total,
            "events": self.event_totals(),
            "span": span,
            "pauses": self._pauses(),
            "accounting": self.coverage.accounting(),
            "accounting_scope": "machine" if self._is_accounting_wider() else "selection",
            "stacks": self.completeness(),
        }

    def completeness(self) -> list[dict[str, Any]]:
        """Return, for each event that has stacks, how many of its samples lack a whole one."""
        by_root: dict[str, Counter[int]] = defaultdict(Counter)
        for series in self.series:
            if stacks := series.histogram.stacks:
                by_root[series.key.event].update(stacks.samples_by_root())
        found = []
        for event in self.event_totals() if by_root else ():
            roots = by_root[event["name"]]
            if roots.keys() - {ARC}:
                truncated = max(event["samples"] - roots[WHOLE], 0)
                found.append(
                    {
                        "event": event["name"],
                        "samples": event["samples"],
                        "truncated": truncated,
                        "truncated_percent": 100 * truncated / (event["samples"] or 1),
                    }
                )
        return found

    def _pauses(self) -> list[dict[str, Any]]:
        """Return the pauses during the time slices, on any host, or all if there are no samples."""
        pauses = self.coverage.known_pauses()
        if pauses and self.series:
            first_ns = min(one.start_ns for one in self.series)
            last_ns = max(one.start_ns + max(one.duration_ns, 1) for one in self.series)
            pauses = [one for one in pauses if one[0] < last_ns and (one[1] or last_ns) > first_ns]
        return [
            {
                "start": format_utc(start_ns),
                "end": end_ns and format_utc(end_ns),
                "seconds": end_ns and (end_ns - start_ns) / SECOND_NS,
            }
            for start_ns, end_ns in pauses
        ]

    def _is_accounting_wider(self) -> bool:
        held = self.coverage.counters["stored"] - self.coverage.counters["expired"]
        return self.coverage.is_wider or self.total != held


def search_logs(*profiles: Dataset) -> list[str]:
    """Return lines that say where each image's files were looked for, and with what result."""
    lines: dict[Image, list[str]] = {}
    for profile in profiles:
        for store, image in referenced_images(profile.series):
            profile.symbolizer.files_for(store, image)
        lines |= profile.symbolizer.search_logs()
    return [
        line
        for image, trail in sorted(lines.items(), key=lambda item: item[0].path)
        if trail
        for line in (f"{image.path} (build {image.build or 'unknown'})", *(f"  {t}" for t in trail))
    ]
