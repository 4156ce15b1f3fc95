"""opannotate's listings: whole source files, and the assembly of whole functions."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from opanalysis.reports.annotation.instructions import SourceFile, SourceFiles, instructions_of
from opcore.text import printable
from oprofile.reports.cells import Cells
from oprofile.reports.functions import Function, Functions, ordered

_NEVER = 1 << 63


@dataclass
class AnnotatedFile:
    """A source file. `path` is as it was compiled. `starts` has the functions by first line."""

    path: str
    total: Cells
    functions: list[Function] = field(default_factory=list)
    lines: dict[int, Cells] = field(default_factory=dict)
    starts: dict[int, list[Function]] = field(default_factory=lambda: defaultdict(list))


def comment(lines: Sequence[str]) -> list[str]:
    return ["/* ", *(f" * {line}" for line in lines), " */"]


class Listings:
    """Makes listings. `base_dirs` are taken off a source's path before it is looked for."""

    def __init__(self, functions: Functions, sources: SourceFiles, base_dirs: list[str]) -> None:
        self._functions = functions
        self._profile = functions.columns.profile
        self._width = len(functions.columns)
        self._sources = sources
        self._read: set[str] = set()
        self._base_dirs = [os.path.normpath(folder).rstrip("/") + "/" for folder in base_dirs]

    def files(self) -> list[AnnotatedFile]:
        """Return the files, the heaviest first. An inlined sample counts at its own line."""
        found: dict[str, AnnotatedFile] = {}

        def file_at(path: str) -> AnnotatedFile:
            return found.setdefault(path, AnnotatedFile(path, Cells(self._width)))

        for function in ordered(self._functions.listed()):
            for address, cells in function.at.items():
                if place := function.place_of(address):
                    file = file_at(place.file)
                    file.total.add(cells)
                    file.lines.setdefault(place.line, Cells(self._width)).add(cells)
                    if function not in file.functions[-1:]:
                        file.functions.append(function)
            if function.place:
                file_at(function.place.file).starts[function.place.line].append(function)
        sampled = [file for file in found.values() if file.lines]
        return sorted(sampled, key=lambda file: (file.total.largest_first(), file.path))

    def file_total(self, file: AnnotatedFile) -> list[str]:
        title = f'Total samples for file : "{printable(file.path)}"'
        return comment([title, "", self._numbers(file.total)])

    def source(self, file: AnnotatedFile) -> list[str] | None:
        """Return the annotated lines of a file, or None if it is not found."""
        text = self._open(file.path, max(file.lines), file.functions)
        if text is None:
            return None
        self._read.update(map(os.path.realpath, (text.path, file.path)))
        lines = []
        for number, line in enumerate(text.lines, 1):
            totals = "".join(map(self._function_total, file.starts.get(number, ())))
            lines.append(self._margin(file.lines.get(number)) + _printable_with_tabs(line) + totals)
        # Code that has no line, or a line that the file no longer has, must not go unseen.
        if rest := [c for number, c in file.lines.items() if not 0 < number <= len(text.lines)]:
            lines.append(self._margin(Cells(self._width, rest)) + "/* at no line of this file */")
        return lines

    def is_source(self, path: str) -> bool:
        """Whether a listing was made from this file, or it is where one was compiled from."""
        return os.path.realpath(path) in self._read

    def assembly(
        self, function: Function, objdump: list[str], *, with_source: bool
    ) -> list[str] | None:
        """Return the annotated instructions, or None with a warning if the code is not found."""
        instructions = instructions_of(self._profile, function.origin, function.at, objdump)
        if not instructions:
            return None
        counted = sorted(function.at.items(), key=itemgetter(0))
        lines = [f"{function.vma:016x} <{function.label}>:{self._function_total(function)}"]
        ends = [address for address, _ in instructions[1:]] + [1 << 64]
        last_place, taken = None, 0
        for (address, text), end in zip(instructions, ends, strict=True):
            frames = function.places(address) if with_source else []
            if frames and frames[0].file and (place := frames[0][1:3]) != last_place:
                last_place, file = place, self._open(*place, [function])
                line = file and file.line(place[1])
                lines.append(
                    self._margin(None) + _printable_with_tabs(line or "{}:{}".format(*place))
                )
            first = taken
            while taken < len(counted) and counted[taken][0] < end:
                taken += 1
            own = [cells for _, cells in counted[first:taken]]
            margin = self._margin(Cells(self._width, own) if own else None)
            lines.append(f"{margin}{address:8x}:\t{_printable_with_tabs(text)}")
        return lines

    def _open(self, path: str, last_line: int, functions: list[Function]) -> SourceFile | None:
        base = next((folder for folder in self._base_dirs if path.startswith(folder)), "")
        built_by_ns = min(map(self._built_by_ns, functions))
        return self._sources.open(path.removeprefix(base), last_line, built_by_ns)

    def _built_by_ns(self, function: Function) -> int:
        return _oldest(self._profile.symbolizer.files_for(function.origin.store, function.image))

    def _numbers(self, cells: Cells) -> str:
        return " ".join(cells.pairs(self._functions.total, 6))

    def _margin(self, cells: Cells | None) -> str:
        return f"{self._numbers(cells)} :" if cells else " " * 15 * self._width + ":"

    def _function_total(self, function: Function) -> str:
        return f" /* {function.label} total: {self._numbers(function.cells)} */"


@functools.cache
def _oldest(paths: tuple[str | None, ...]) -> int:
    return min((os.stat(path).st_mtime_ns for path in paths if path), default=_NEVER)


def _printable_with_tabs(line: str) -> str:
    return "\t".join(map(printable, line.split("\t")))
