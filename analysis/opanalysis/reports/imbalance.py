"""How unevenly each function's cost falls on the hosts, the ranks or the threads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from opanalysis.aggregate import Aggregation, SymbolFilter, Values
from opanalysis.dataset import Dataset
from opanalysis.dimensions import SeriesDimension, of_scope
from opanalysis.hosts import abbreviate, in_order
from opanalysis.progress import steps
from opanalysis.reports.rows import Report, Row, build_of, warnings_about
from opanalysis.reports.view import View
from opanalysis.reports.workers import THREAD_DIMENSIONS, Thread, Workers, find_workers
from opanalysis.series import Series
from opcore.errors import OpctlError, UsageError
from opcore.model.images import Image

UNITS = ("host", "rank", "thread")
# What a profile must keep for this, beside the dimensions of the rows.
NEEDED_DIMENSIONS = ("host", "rank", "job")
SPREAD_COLUMNS = ("min", "mean", "max", "excess", "min_at", "max_at", "outlier", "is_significant")
# The keys that say more of an outlier.
OUTLIER_COLUMNS = {
    "host": (),
    "rank": ("outlier_host",),
    "thread": ("outlier_host", "outlier_rank", "outlier_name"),
}
# The chance that sampling alone makes any row of a report significant.
_FALSE_ALARMS = 0.01

Unit = str | int | Thread
# What tells the rows of an event apart: values and build.
Label = tuple[Values, str | None]


def units_of(profile: Dataset, across: str, event: str | None = None) -> list[Unit]:
    """Return the hosts or ranks that ran a selected program while the event was sampled."""
    members = [member for member in profile.coverage.members if event in (None, member[0])]
    if across == "host":
        return [*in_order({host for _, host, _ in members if host is not None})]
    return [*sorted({rank for _, _, rank in members if rank is not None})]


def series_by_unit(profile: Dataset, across: str, event: str) -> dict[Unit, list[Series]]:
    """Return the series of one event for each host or rank, in order."""
    unit_of = of_scope(SeriesDimension)[across].value
    found: dict[object, list[Series]] = defaultdict(list)
    for series in profile.series:
        if series.key.event == event:
            found[unit_of(series)].append(series)
    return {unit: found[unit] for unit in units_of(profile, across, event)}


def several_of(profile: Dataset) -> str | None:
    """Return "rank" if the samples are of several ranks, or else "host" if of several hosts."""
    return next((across for across in ("rank", "host") if units_of(profile, across)[1:]), None)


def choose_unit(profile: Dataset, across: str | None) -> str:
    """Return what to compare across. The default is several ranks, several hosts, or threads."""
    if across is None:
        has_threads = any(series.key.thread is not None for series in profile.series)
        return several_of(profile) or ("thread" if has_threads else "host")
    if across not in UNITS:
        raise UsageError(f"cannot compare across {across!r}", hint="choose host, rank or thread")
    return across


class _Spread:
    """The sum and extremes of a cost. It takes units in order, and one that is skipped has 0."""

    __slots__ = ("events", "following", "high", "high_at", "low", "low_at", "samples")

    def __init__(self) -> None:
        self.samples = self.events = self.following = self.high = self.high_at = self.low_at = 0
        self.low: float = math.inf

    def add(self, index: int, samples: int, events: int) -> None:
        if self.following < index:
            self.skip_to(index)
        self.following = index + 1
        self.samples += samples
        self.events += events
        if events > self.high:
            self.high, self.high_at = events, index
        if events < self.low:
            self.low, self.low_at = events, index

    def skip_to(self, end: int) -> None:
        if self.following < end and self.low:
            self.low, self.low_at = 0, self.following


class Imbalance:
    """The spread of one event. Costs are sums of periods, so other sampling rates compare too."""

    def __init__(
        self,
        profile: Dataset,
        event: str,
        series: Mapping[Unit, list[Series]],
        names: list[str],
        passes: SymbolFilter | None = None,
        *,
        inclusive: bool = False,
    ) -> None:
        self.units = list(series)
        self._event, self._names, self._inclusive = event, names, inclusive
        self._series = series
        self._aggregation = Aggregation(profile, names, passes, inclusive=inclusive)
        self._whole = _Spread()
        self._longest_period = 1.0
        for index, listed in enumerate(self._series.values()):
            samples = sum(one.histogram.samples for one in listed)
            events = sum(one.histogram.events for one in listed)
            self._whole.add(index, samples, events)
            self._longest_period = max(self._longest_period, events / (samples or 1))

    def costs(self) -> Iterator[dict[Label, list[int]]]:
        """Yield each unit's samples and events, one at a time since there may be thousands."""
        for listed in steps(self._series.values(), "Comparing"):
            if self._inclusive:
                yield self._aggregation.inclusive(self._label, listed)
                continue
            sums: dict[Label, list[int]] = {}
            for image, _, parts in self._aggregation.own_in_parts(listed):
                build = build_of(image, self._names)
                for values, samples, events in parts:
                    both = sums.setdefault((values, build), [0, 0])
                    both[0] += samples
                    both[1] += events
            yield sums

    def _label(self, image: Image, _event: str, values: Values) -> Label:
        return values, build_of(image, self._names)

    def whole(self) -> Row:
        return {"units": len(self.units)} | self._describe(self._whole, 1)

    def rows(self) -> list[Row]:
        """Return the rows, first those in which balancing the work would save the most."""
        spreads: dict[Label, _Spread] = defaultdict(_Spread)
        for index, sums in enumerate(self.costs()):
            for label, (samples, events) in sums.items():
                spreads[label].add(index, samples, events)
        rows: list[Row] = [
            dict(zip(self._names, values, strict=True))
            | ({"build": build} if "image" in self._names else {})
            | self._describe(spread, len(spreads))
            for (values, build), spread in spreads.items()
        ]
        names = *self._names, "build"
        rows.sort(key=lambda r: (-r["excess"], -r["events"], [str(r.get(n)) for n in names]))
        return rows

    def _describe(self, spread: _Spread, rows: int) -> Row:
        count = len(self.units)
        spread.skip_to(count)
        mean = spread.events / count
        is_high = (spread.high + int(spread.low)) * count >= 2 * spread.events
        extreme, at = (spread.high, spread.high_at) if is_high else (spread.low, spread.low_at)
        exponent = _chernoff_exponent(extreme / self._longest_period, mean / self._longest_period)
        return {
            "event": self._event,
            "samples": spread.samples,
            "events": spread.events,
            "percent": 100 * spread.events / (self._whole.events or 1),
            "min": spread.low,
            "mean": mean,
            "max": spread.high,
            "excess": spread.high - mean,
            "min_at": self.units[spread.low_at],
            "max_at": self.units[spread.high_at],
            "outlier": self.units[at] if spread.high > spread.low else None,
            "is_significant": exponent > math.log(2 * count * rows / _FALSE_ALARMS),
        }


def _chernoff_exponent(count: float, mean: float) -> float:
    """Return e such that a Poisson count strays this far with a chance below exp(-e)."""
    return mean - count + (count * math.log(count / mean) if count else 0)


def hosts_of_ranks(profile: Dataset) -> dict[int, str]:
    hosts = defaultdict(set)
    for _, host, rank in profile.coverage.members:
        if host is not None and rank is not None:
            hosts[rank].add(host)
    return {rank: abbreviate(hosts[rank]) for rank in sorted(hosts)}


def imbalance_report(
    profile: Dataset,
    across: str | None,
    by: str | Iterable[str],
    passes: SymbolFilter,
    view: View | None = None,
    *,
    inclusive: bool = False,
) -> Report:
    names = profile.dimensions(by)
    profile.require_loaded([*NEEDED_DIMENSIONS, *["symbol"] * bool(passes)])
    (across,) = profile.dimensions(choose_unit(profile, across))
    if across in names:
        raise UsageError(
            f"cannot both group by {across} and compare across it", hint="take it out of --by"
        )
    if inclusive:
        profile.require_stacks()
    workers = None
    if across == "thread":
        profile.require_loaded(THREAD_DIMENSIONS)
        workers = find_workers(profile, passes, inclusive=inclusive)
    context = profile.context()
    events = [event["name"] for event in context["events"] if event["samples"]]
    parts = []
    for event in events:
        series = _of_event(workers, event) if workers else series_by_unit(profile, across, event)
        parts.append(Imbalance(profile, event, series, names, passes, inclusive=inclusive))
    if parts and not any(part.units[1:] for part in parts):
        raise _nothing_to_compare(across)
    parts = [part for part in parts if part.units]
    wholes = [part.whole() for part in parts]
    rows = [row for part in parts for row in part.rows()]
    if workers:
        outside = sum(one.histogram.samples for one in profile.series if one.key.thread is None)
        for note in workers.notes:
            profile.warnings.append(note)
        context["program"] = workers.program
        for row in (*wholes, *rows):
            row |= _describe_threads(row, workers)
    else:
        outside = profile.total - sum(whole["samples"] for whole in wholes)
    if outside:
        profile.warnings.append(f"samples of no {across} are left out: {outside:,}")
    if across == "rank":
        _warn_of_jobs(profile)
        hosts = hosts_of_ranks(profile)
        for row in (*wholes, *rows):
            row["outlier_host"] = hosts.get(row["outlier"])
    report: Report = context | {
        "by": names,
        "across": across,
        "inclusive": inclusive,
        "wholes": wholes,
        "why_empty": profile.why_empty,
        "hidden": {},
        "warnings": list(profile.warnings),
        "rows": rows,
    }
    report = view.apply(report) if view else report
    if "image" in names:
        report["warnings"] = warnings_about(profile, (row["image"] for row in report["rows"]))
    return report


def _of_event(workers: Workers, event: str) -> dict[Unit, list[Series]]:
    return {
        thread: [one for one in listed if one.key.event == event]
        for thread, listed in workers.series.items()
    }


def _describe_threads(row: Row, workers: Workers) -> Row:
    """Return the keys that name a row's threads by their ids, and say where its outlier ran."""
    outlier: Thread | None = row["outlier"]
    return {
        "min_at": row["min_at"].id,
        "max_at": row["max_at"].id,
        "outlier": outlier and outlier.id,
        "outlier_host": outlier and outlier.host,
        "outlier_rank": outlier and outlier.rank,
        "outlier_name": outlier and workers.name_of(outlier),
    }


def _nothing_to_compare(across: str) -> OpctlError:
    if across == "thread":
        return OpctlError(
            "there is nothing to compare: no program has samples of several threads",
            hint="`opctl report --by app,thread` lists the threads",
        )
    return OpctlError(
        f"there is nothing to compare: these samples are not of several {across}s",
        hint="read several nodes with --session-dir or --archive, sample an MPI program with "
        "--separate rank, or sample a threaded one with --separate thread",
    )


def jobs_with_ranks(profile: Dataset) -> int:
    return len({series.job for series in profile.series if series.key.rank is not None})


def _warn_of_jobs(profile: Dataset) -> None:
    if (jobs := jobs_with_ranks(profile)) > 1:
        profile.warnings.append(f"the ranks of {jobs:,} jobs are added up; --job chooses one")
