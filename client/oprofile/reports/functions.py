"""The rows of a report by symbol: each function of each application, with counts by column."""

import argparse
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from opanalysis.arranging.symbols import symbol_test
from opanalysis.progress import steps
from opanalysis.symbols.demangle import shorten
from opanalysis.symbols.source import SourceLocation
from opanalysis.symbols.symbolizer import Namer
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.symboltable import Symbol
from opcore.text import printable
from oprofile.reports.cells import Cells
from oprofile.reports.columns import Columns

NO_SYMBOLS = "(no symbols)"
SORT_KEYS = ("sample", "image", "app-name", "symbol", "debug", "vma")
_MANGLED = ("_Z", "_R")


@dataclass(eq=False)
class Function:
    """Without a `symbol`, it is JIT code, or all of an image that lies in no known function.

    `name` is the engine's, `label` is as --demangle asks, and `at` is by offset.
    Whatever prints its name sets `is_shown`.
    """

    app: str
    store: str
    image: Image
    namer: Namer
    symbol: Symbol | None
    name: str
    label: str
    cells: Cells
    at: dict[int, Cells] = field(default_factory=dict)
    is_shown: bool = False

    @property
    def vma(self) -> int:
        if self.symbol:
            return self.symbol.start
        return 0 if self.name == NO_SYMBOLS else min(self.at, default=0)

    def address_of(self, offset: int) -> int:
        address = self.namer.elf_address(offset)
        return offset if address is None else address

    def place_of(self, offset: int) -> SourceLocation | None:
        return _known(self.namer.places(offset, with_functions=False))

    @functools.cached_property
    def place(self) -> SourceLocation | None:
        """Where it begins, in its own source and not in what is inlined there."""
        return _known(self.namer.frames(self.symbol.start)[-1:]) if self.symbol else None


def _known(frames: list[SourceLocation]) -> SourceLocation | None:
    return frames[0] if frames and frames[0].file else None


class Functions:
    """`total` is of those that the options -i and -e leave."""

    def __init__(self, columns: Columns, arguments: argparse.Namespace) -> None:
        self.columns = columns
        self._demangle = arguments.demangle
        self._is_wanted = _name_test(arguments.include_symbols)
        self._is_unwanted = _name_test(arguments.exclude_symbols)
        self._found: dict[tuple[object, ...], Function | None] = {}
        merged: dict[tuple[int, str, str, Image, frozenset[tuple[int, str]]], Histogram]
        merged = defaultdict(Histogram)
        for column, one in columns.numbered_series():
            group = column, one.key.app, one.store, one.image, frozenset(one.names.items())
            merged[group].add(one.histogram, with_stacks=False)
        for (column, app, store, image, named), histogram in steps(
            merged.items(), "Naming samples"
        ):
            names = dict(named)
            for offset, samples, events in histogram.items():
                if function := self.find(app, store, image, offset, names.get(offset)):
                    function.cells.count(column, samples, events)
                    if offset not in function.at:
                        function.at[offset] = Cells(len(columns))
                    function.at[offset].count(column, samples, events)
        self.total = Cells(len(columns), (function.cells for function in self.listed()))

    def listed(self) -> list[Function]:
        return [function for function in self._found.values() if function]

    def find(
        self, app: str, store: str, image: Image, offset: int, jit_name: str | None
    ) -> Function | None:
        """It is added if it is new. None if the options leave it out."""
        namer = self.columns.profile.symbolizer.namer_for(store, image)
        symbol = None if jit_name else namer.function(offset)
        key = app, image.path, image.build, namer.checksums, symbol or jit_name or NO_SYMBOLS
        if key not in self._found:
            name = namer.symbol(offset) if symbol else jit_name or NO_SYMBOLS
            raw = (symbol and symbol.name) or name
            self._found[key] = None
            if self._passes(name, raw):
                label, cells = self._label(name, raw), Cells(len(self.columns))
                self._found[key] = Function(app, store, image, namer, symbol, name, label, cells)
        return self._found[key]

    def _passes(self, name: str, raw: str) -> bool:
        if self._is_unwanted and self._is_unwanted(name, raw):
            return False
        return not self._is_wanted or self._is_wanted(name, raw)

    def _label(self, name: str, raw: str) -> str:
        """Scripts know Fortran's and OpenMP's functions by their raw names."""
        if self._demangle == "none" or not raw.startswith(_MANGLED):
            return printable(raw)
        return printable(shorten(name) if self._demangle == "smart" else name)


def _name_test(globs: Sequence[str]) -> Callable[[str, str], bool] | None:
    if matches := symbol_test(globs, None):
        return lambda name, raw: matches(name) or matches(raw)
    return None


def ordered(functions: Iterable[Function], keys: Sequence[str] = ()) -> list[Function]:
    """The keys that are not given break ties, but for `debug`, which would read debug data."""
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
