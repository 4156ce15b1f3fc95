"""The one model that every report, export and Python caller reads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from opanalysis.arranging.symbols import Globs, symbol_test
from opanalysis.dataset import Dataset
from opanalysis.dimensions import parse_dimensions, require_recorded
from opanalysis.graph.grouping import FRAME_DIMENSIONS
from opanalysis.graph.inclusive import inclusive_counts
from opanalysis.hosts import in_order
from opanalysis.labels import Counts, Labels, SymbolTest, Values
from opanalysis.load.defaults import sources_for
from opanalysis.load.selection import Selection, Words, words_of
from opanalysis.loading import read_dataset
from opanalysis.paths import Path, Paths
from opanalysis.reports.calls import RELATIONS, calls_report
from opanalysis.reports.imbalance import NEEDED_DIMENSIONS, choose_unit, imbalance_report
from opanalysis.reports.stack_rows import Total
from opanalysis.reports.timeline import describe_gaps, describe_pauses, divide
from opanalysis.reports.tree import Shape, tree_report
from opanalysis.reports.view import View
from opanalysis.series import Series
from opanalysis.stacks import completeness, has_stacks, referenced_images, require_stacks
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import Time, format_utc
from opanalysis.warning_list import Warnings, without_images
from opcore.errors import UsageError
from opcore.model.images import Image
from opcore.patterns import is_pseudo

__all__ = ["Counts", "Profile", "Row", "SymbolTest"]

Row = dict[str, Any]
# What tells rows apart: values, build and event.
_Label = tuple[Values, str | None, str]
_Place = tuple[Image, str, Values]


class Profile(Dataset):
    """Selected samples. Get one from `opctl.load`; docs/python.md says what is public.

    `warnings` grows as images are named.
    """

    def __init__(self, dataset: Dataset) -> None:
        vars(self).update(vars(dataset))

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
        return self._rows(by, symbol, exclude_symbol, inclusive)[0]

    def _rows(
        self, by: str | Iterable[str], symbol: Globs, exclude_symbol: Globs, inclusive: bool | None
    ) -> tuple[list[Row], Iterable[_Place]]:
        """Return the rows, and the image, event and values of all that is counted in them."""
        names = self._recorded(by)
        if symbol or exclude_symbol:
            self._recorded("symbol")
        if inclusive:
            require_stacks(self)
        passes = symbol_test(symbol, exclude_symbol)
        has_image = "image" in names

        def label_of(image: Image, event: str, values: Values) -> _Label:
            # Two builds at one path are two images. The kernel stays one across upgrades.
            return values, image.build if has_image and not is_pseudo(image.path) else None, event

        in_stacks: set[_Place] = set()

        def frame_label(image: Image, event: str, values: Values) -> _Label:
            if not has_image:
                in_stacks.add((image, event, values))
            return label_of(image, event, values)

        sums: dict[_Label, list[int]] = defaultdict(lambda: [0, 0])
        own = self.counts(names, self.series, passes)
        for place, (samples, events) in own.items():
            both = sums[label_of(*place)]
            both[0] += samples
            both[1] += events
        with_callees = None
        if inclusive or (inclusive is None and self._has_inclusive_cost(names)):
            with_callees = inclusive_counts(self, names, self.series, passes, frame_label)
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
        return rows, chain(own, in_stacks)

    def report(
        self,
        by: str | Iterable[str] = "image",
        *,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
        inclusive: bool | None = None,
        view: View | None = None,
    ) -> dict[str, Any]:
        """The rows with their context, as `opctl report --json` prints them."""
        names = parse_dimensions(by)
        rows, places = self._rows(names, symbol, exclude_symbol, inclusive)
        context = self.context()
        left_out = _left_out(rows, context["events"]) if symbol or exclude_symbol else []
        if "time" in names:
            context["gaps"] = [
                {"start": format_utc(start_ns), "end": format_utc(end_ns), "cause": cause}
                for start_ns, end_ns, cause in (describe_gaps(self, divide(self)) if rows else ())
            ]
        report: dict[str, Any] = context | {
            "by": names,
            "why_empty": self.why_empty,
            "hidden": {"symbol": left_out} if left_out else {},
            "warnings": list(self.warnings),
            "rows": rows,
        }
        report = view.apply(report) if view else report
        if "image" in names or not self.warnings:
            return self.warn_of_rows(report)
        shown = {(row["event"], tuple(row[name] for name in names)) for row in report["rows"]}
        return self._warn_of(report, {place[0].path for place in places if place[1:] in shown})

    def warn_of_rows(self, report: dict[str, Any]) -> dict[str, Any]:
        """Return a report without the warnings about images whose rows are all hidden."""
        rows = report["rows"]
        related = [one for row in rows for name in RELATIONS for one in row.get(name, ())]
        if not all("image" in row for row in rows):
            return report
        return self._warn_of(report, {row["image"] for row in (*rows, *related)})

    def warn_of_streamed_rows(self, report: dict[str, Any]) -> dict[str, Any]:
        """Do the same for an iterator of rows. The warnings follow it, and are set as it ends."""
        warnings = list(report["warnings"])

        def rows() -> Iterator[Row]:
            shown = set()
            for row in report["rows"]:
                shown.add(row["image"])
                yield row
            warnings[:] = self._warn_of(report, shown)["warnings"]

        others = {key: value for key, value in report.items() if key != "warnings"}
        return others | {"rows": rows(), "warnings": warnings}

    def _warn_of(self, report: dict[str, Any], shown: set[str]) -> dict[str, Any]:
        # If no row is left, an image's lack of names may be the reason.
        if not (shown and self.warnings):
            return report
        hidden = {image.path for _, image in referenced_images(self.series)} - shown
        return report | {"warnings": list(without_images(self.warnings, hidden))}

    def tree(
        self,
        by: str | Iterable[str] = "symbol",
        *,
        bottom_up: bool = False,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
        threshold: float | None = 0,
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
        return self.warn_of_rows(tree_report(self, names, shape))

    def calls(
        self, symbol: Globs, *, threshold: float = 0, limit: int | None = None, inline: bool = True
    ) -> dict[str, Any]:
        """Functions with their callers and callees, as `opctl report --calls --json` has them."""
        self._recorded("symbol")
        require_stacks(self, or_arcs=True)
        report = calls_report(self, symbol, threshold=threshold, limit=limit, inline=inline)
        return self.warn_of_rows(report)

    def imbalance(
        self,
        across: str | None = None,
        by: str | Iterable[str] = "image,symbol",
        *,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
    ) -> dict[str, Any]:
        """Each row's spread over hosts or ranks, as `opctl report --imbalance --json` prints it."""
        names = self._recorded(by)
        self._require_kept([*NEEDED_DIMENSIONS, *["symbol"] * bool(symbol or exclude_symbol)])
        (across,) = self._recorded(choose_unit(self, across))
        passes = symbol_test(symbol, exclude_symbol)
        return self.warn_of_rows(imbalance_report(self, across, names, passes))

    def context(self) -> dict[str, Any]:
        """What a report says above its rows."""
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
            "pauses": describe_pauses(self),
            "accounting": self.coverage.accounting(),
            "accounting_scope": "machine" if self._is_accounting_wider() else "selection",
            "stacks": completeness(self),
        }

    def counts(
        self, names: list[str], series: list[Series], passes: SymbolTest | None = None
    ) -> Counts:
        """The sums over some of this profile's series, without the symbols that do not pass."""
        return Labels(self.symbolizer, names, series, passes).counts(series)

    def _is_accounting_wider(self) -> bool:
        held = self.coverage.counters["stored"] - self.coverage.counters["expired"]
        return self.coverage.is_wider or self.total != held

    def _recorded(self, by: str | Iterable[str]) -> list[str]:
        names = parse_dimensions(by)
        self._require_kept(names)
        for name in names:
            require_recorded(name, self.series)
        return names

    def _require_kept(self, names: list[str]) -> None:
        if self._kept is not None and (lost := [name for name in names if name not in self._kept]):
            raise UsageError(
                f"this profile was loaded without {', '.join(lost)}",
                hint="add that to `by` of opctl.load",
            )

    def _has_inclusive_cost(self, names: list[str]) -> bool:
        """Whether it can differ from a row's own."""
        return any(name in FRAME_DIMENSIONS for name in names) and has_stacks(self.series)


def load(
    session_dir: Paths = None,
    *,
    archive: Paths = None,
    session: Words = None,
    image: Paths = None,
    through: Paths = None,
    event: Words = None,
    since: Time = None,
    until: Time = None,
    at: Time = None,
    user: Words = None,
    host: Words = None,
    job: Words = None,
    pid: Words = None,
    cpu: Words = None,
    image_path: Paths = None,
    debug_file: Paths = None,
    debug_dir: Paths = None,
    root: Path | None = None,
    vmlinux: Path | None = None,
    guest_kallsyms: Paths = None,
    scheduler: str | None = None,
    by: str | Iterable[str] | None = None,
) -> Profile:
    """Read stored samples. Each keyword takes what the option of the same name does.

    With `by`, only these dimensions can be asked for, and the rest is added up as it is read.
    """
    selection = Selection.of(
        image=image,
        through=through,
        event=event,
        since=since,
        until=until,
        at=at,
        user=user,
        host=host,
        job=job,
        pid=pid,
        cpu=cpu,
    )
    warnings = Warnings()
    search = Search.of(image_path, debug_file, debug_dir, root, vmlinux, guest_kallsyms)
    symbolizer = Symbolizer(search, warnings)
    sources = sources_for(session_dir, archive, words_of(session), selection)
    names = None if by is None else parse_dimensions(by)
    profile = Profile(
        read_dataset(
            sources,
            words_of(session),
            selection,
            symbolizer,
            warnings,
            by=names,
            scheduler=scheduler,
        )
    )
    profile.check_explicit_files()
    return profile


def read_profile(*arguments: Any, **options: Any) -> Profile:
    return Profile(read_dataset(*arguments, **options))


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
