"""opreport's tables by symbol: plain, with addresses, with calls, and of two profiles."""

import argparse
import os
from collections.abc import Iterable, Iterator

from opanalysis.aggregate import SourceLocation
from oprofile.reports.calls import Calls
from oprofile.reports.cells import Cells, aligned, file_label, percent
from oprofile.reports.columns import Columns
from oprofile.reports.functions import Function, Functions, ordered

_Fields = list[tuple[str, int]]
_RULE = "-" * 79
_ONLY_NEW, _ONLY_OLD = "+++", "---"


def shown(functions: Functions, arguments: argparse.Namespace) -> list[Function]:
    passing = (
        f for f in functions.listed() if f.cells.reaches(arguments.threshold, functions.total)
    )
    return _in_order(passing, arguments)


def _in_order(functions: Iterable[Function], arguments: argparse.Namespace) -> list[Function]:
    return ordered(functions, arguments.sort)[:: -1 if arguments.reverse_sort else 1]


class _Layout:
    """Lays out rows. The image and the application get a column only where they differ."""

    def __init__(
        self,
        columns: Columns,
        functions: list[Function],
        arguments: argparse.Namespace,
        *,
        compares: bool = False,
    ) -> None:
        self._columns = columns
        self._given = arguments
        self._compares = compares
        self._has_vma = arguments.show_address or arguments.details
        self._digits = 16 if any(function.vma >> 32 for function in functions) else 8
        self._has_image = any(function.image.path != function.app for function in functions)
        self._has_app = len({function.app for function in functions}) > 1

    def header(self) -> list[str]:
        counts = self._counts("samples", "cum. samples", "%", "cum. %", "diff %") * len(
            self._columns
        )
        names = "image name", "app name", "symbol name"
        return [] if self._given.no_header else [self._line("vma", counts, "linenr info", names)]

    def counts(
        self, cells: Cells, total: Cells, running: Cells | None = None, changes: Iterable[str] = ()
    ) -> _Fields:
        """Return the fields of the counts, and add those to `running`."""
        if running:
            running.add(cells)
        sums = running or cells
        shares, summed, changed = cells.percents(total), sums.percents(total), list(changes)
        fields = []
        for at, samples in enumerate(cells.samples):
            change = changed[at] if changed else ""
            share = _ONLY_OLD if change == _ONLY_OLD else percent(shares[at])
            so_far = str(sums.samples[at]), percent(summed[at])
            fields += self._counts(str(samples), so_far[0], share, so_far[1], change)
        return fields

    def row(self, function: Function, counts: _Fields, suffix: str = "") -> str:
        function.is_shown = True
        is_long = self._given.long_filenames
        image, app = (
            self._columns.label(p, is_long=is_long) for p in (function.image.path, function.app)
        )
        place = self._place(function.place) if self._given.debug_info else ""
        names = image, app, function.label + suffix
        return self._line(f"{function.vma:0{self._digits}x}", counts, place, names)

    def detail(self, function: Function, address: int, counts: _Fields) -> str:
        place = self._place(function.place_of(address)) if self._given.debug_info else ""
        vma = f"{address:0{self._digits}x}"
        return "  " + self._line(vma, counts, place, ("", "", ""))

    def _counts(self, samples: str, so_far: str, share: str, summed: str, change: str) -> _Fields:
        fields = [(samples, 9), (share, 9)]
        if self._given.accumulated:
            fields = [fields[0], (so_far, 14), fields[1], (summed, 11)]
        return fields + [(change, 10)] * self._compares

    def _line(self, vma: str, counts: _Fields, place: str, names: tuple[str, str, str]) -> str:
        return aligned(
            [(vma, 9)] * self._has_vma
            + counts
            + [(place, 28)] * self._given.debug_info
            + [(names[0], 25)] * self._has_image
            + [(names[1], 25)] * self._has_app
            + [(names[2], 0)]
        )

    def _place(self, frame: SourceLocation | None) -> str:
        if frame is None:
            return "(no location information)"
        return f"{file_label(frame.file, is_long=self._given.long_filenames)}:{frame.line}"


def render(functions: Functions, arguments: argparse.Namespace) -> Iterator[str]:
    rows, width = shown(functions, arguments), len(functions.columns)
    layout, running = _Layout(functions.columns, rows, arguments), Cells(width)
    yield from layout.header()
    for function in rows:
        yield layout.row(function, layout.counts(function.cells, functions.total, running))
        whole, inside = (
            functions.total if arguments.global_percent else function.cells,
            Cells(width),
        )
        for address in sorted(function.at) if arguments.details else ():
            yield layout.detail(
                function, address, layout.counts(function.at[address], whole, inside)
            )


def render_calls(functions: Functions, arguments: argparse.Namespace) -> Iterator[str]:
    calls, width = Calls(functions), len(functions.columns)
    layout, running = _Layout(functions.columns, functions.listed(), arguments), Cells(width)

    def group(entries: list[tuple[Function, Cells, str]]) -> Iterator[str]:
        whole, inside = Cells(width, (cells for _, cells, _ in entries)), Cells(width)
        whole = functions.total if arguments.global_percent else whole
        for function, cells, suffix in entries:
            if suffix or cells.reaches(arguments.threshold, whole):
                yield "  " + layout.row(function, layout.counts(cells, whole, inside), suffix)

    def weight(entry: tuple[Function, Cells, str]) -> tuple[object, ...]:
        return entry[1].largest_first(), entry[2], entry[0].label, entry[0].image.path

    yield from layout.header()
    yield _RULE
    for subject in shown(functions, arguments):
        callers, callees = (
            [(function, cells, "") for function, cells in related[subject].items()]
            for related in (calls.callers, calls.callees)
        )
        yield from group(sorted(callers, key=weight, reverse=True))
        yield layout.row(subject, layout.counts(subject.cells, functions.total, running))
        yield from group(sorted([*callees, (subject, subject.cells, " [self]")], key=weight))
        yield _RULE


def render_changes(old: Functions, new: Functions, arguments: argparse.Namespace) -> Iterator[str]:
    """Yield the rows of a comparison: the new profile's counts, and the change of share."""
    before, after, width = _by_name(old), _by_name(new), len(new.columns)
    gone = {function for key, function in before.items() if key not in after}
    earlier = {function: before.get(key) for key, function in after.items()}
    rows = [
        function
        for key, function in (before | after).items()
        if any(
            key in side and side[key].cells.reaches(arguments.threshold, whole.total)
            for side, whole in ((before, old), (after, new))
        )
    ]
    layout, running = _Layout(new.columns, rows, arguments, compares=True), Cells(width)
    yield from layout.header()
    for function in _in_order(rows, arguments):
        if function in gone:
            counts = layout.counts(function.cells, old.total, None, [_ONLY_OLD] * width)
        else:
            was = earlier[function]
            shares = was.cells.percents(old.total) if was else [0.0] * width
            changes = map(_change, shares, function.cells.percents(new.total))
            counts = layout.counts(function.cells, new.total, running, changes)
        yield layout.row(function, counts)


def _change(old: float, new: float) -> str:
    if not old:
        return _ONLY_NEW if new else percent(0)
    return percent(100 * (new - old) / old, "+")


def _by_name(functions: Functions) -> dict[tuple[str, str, str], Function]:
    """Key functions by base names and source name, and add up those that then share a key."""
    found: dict[tuple[str, str, str], Function] = {}
    for function in ordered(functions.listed()):
        app, image = map(os.path.basename, (function.app, function.image.path))
        name = function.origin.function.source_names[0]
        if (first := found.setdefault((app, image, name), function)) is not function:
            first.cells.add(function.cells)
    return found
