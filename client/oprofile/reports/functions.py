"""The rows of a report by symbol: each function of each application, with counts by column."""

import argparse
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from opanalysis.aggregate import (
    Detail,
    FrameTable,
    Origin,
    SourceLocation,
    SymbolFilter,
    is_folded,
    shorten,
)
from opanalysis.profile import Series
from opcore.model.images import Image
from opcore.text import printable
from oprofile.reports.cells import Cells
from oprofile.reports.columns import Columns

NO_SYMBOLS = "(no symbols)"
SORT_KEYS = ("sample", "image", "app-name", "symbol", "debug", "vma")
_MANGLED = ("_Z", "_R")


@dataclass(eq=False)
class Function:
    """A row. Without a symbol, it is JIT code, or all of an image that lies in no known function.

    `label` is as --demangle asks, and `at` is by ELF address. Whatever prints it sets `is_shown`.
    """

    app: str
    origin: Origin
    label: str
    cells: Cells
    at: dict[int, Cells] = field(default_factory=dict)
    is_shown: bool = False

    @property
    def image(self) -> Image:
        return self.origin.image

    @property
    def vma(self) -> int:
        if symbol := self.origin.function.symbol:
            return symbol.start
        return 0 if self.label == NO_SYMBOLS else min(self.at, default=0)

    def places(self, address: int) -> list[SourceLocation]:
        """Return the source locations of an address, the innermost first, if they are known."""
        namer = self.origin.namer
        return namer.frames(address) if namer else []

    def place_of(self, address: int) -> SourceLocation | None:
        return _known(self.places(address))

    @functools.cached_property
    def place(self) -> SourceLocation | None:
        """Where it begins, in its own source and not in what is inlined there."""
        return _known(self.places(self.vma)[-1:]) if self.origin.function.symbol else None


def _known(places: list[SourceLocation]) -> SourceLocation | None:
    return places[0] if places and places[0].file else None


class Functions:
    """The rows that the options -i and -e leave, and their `total`."""

    def __init__(self, columns: Columns, arguments: argparse.Namespace) -> None:
        self.columns = columns
        callers = getattr(arguments, "callgraph", False)
        self.table = FrameTable(columns.profile, Detail.FUNCTION | Detail.ADDRESS, callers=callers)
        self._demangle = arguments.demangle
        self._filter = SymbolFilter(arguments.include_symbols, arguments.exclude_symbols)
        self._found: dict[tuple[object, ...], Function | None] = {}
        groups: dict[tuple[int, str, Image], list[Series]] = defaultdict(list)
        for column, one in columns.numbered_series():
            groups[column, one.key.app, one.image].append(one)
        for (column, app, _), alike in groups.items():
            for chain, samples, events in self.table.sums(alike):
                number = self.table.chains[chain][0]
                if function := self.find(app, number):
                    address = self.table.frames[number].address
                    function.cells.count(column, samples, events)
                    if address not in function.at:
                        function.at[address] = Cells(len(columns))
                    function.at[address].count(column, samples, events)
        self.total = Cells(len(columns), (function.cells for function in self.listed()))

    def listed(self) -> list[Function]:
        return [function for function in self._found.values() if function]

    def find(self, app: str, number: int) -> Function | None:
        """Return the row of a frame, which is added if it is new, or None if it is left out."""
        frame, origin = self.table.frames[number], self.table.origins[number]
        function = origin.function
        if origin.namer and not function.symbol:
            function = function._replace(name=NO_SYMBOLS, source_names=(NO_SYMBOLS,))
        key = app, frame.image, frame.build, frame.checksums, function.symbol or function.name
        if key not in self._found:
            self._found[key] = None
            if self._filter.passes(function):
                origin, cells = origin._replace(function=function), Cells(len(self.columns))
                self._found[key] = Function(app, origin, self._label(origin), cells)
        return self._found[key]

    def _label(self, origin: Origin) -> str:
        """Return the name to print. Scripts know Fortran's and OpenMP's by their raw names."""
        name, symbol = origin.function.name, origin.function.symbol
        raw = name if is_folded(origin.function) else (symbol and symbol.name) or name
        if self._demangle == "none" or not raw.startswith(_MANGLED):
            return printable(raw)
        return printable(shorten(name) if self._demangle == "smart" else name)


def ordered(functions: Iterable[Function], keys: Sequence[str] = ()) -> list[Function]:
    """Sort by these keys, and then by the others, but for `debug`, which would read debug data."""
    getters: dict[str, Callable[[Function], object]] = {
        "sample": lambda function: function.cells.largest_first(),
        "image": lambda function: function.image.path,
        "app-name": lambda function: function.app,
        "symbol": lambda function: function.label,
        "debug": lambda function: function.place[1:3] if function.place else ("", 0),
        "vma": lambda function: function.vma,
    }
    order = [*keys, *(key for key in SORT_KEYS if key != "debug")]
    return sorted(functions, key=lambda function: [getters[key](function) for key in order])
