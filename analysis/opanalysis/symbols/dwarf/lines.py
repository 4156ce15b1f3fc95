"""Looks up one image's lines and inlined functions, and turns failures into warnings."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opanalysis.symbols.demangle import demangle
from opanalysis.symbols.dwarf.connection import Connection
from opanalysis.symbols.dwarf.inflate import readable_copy
from opanalysis.symbols.files.candidate import Candidate
from opanalysis.symbols.files.scratch import Scratch
from opanalysis.symbols.placement import Location
from opanalysis.symbols.source import CompiledSource, SourceLocation
from opcore.elf.file import DamagedElf


class Lines:
    """Queries one debug file. `built_by_ns` returns a time by which the image had been built."""

    def __init__(
        self,
        file: Candidate,
        supplement: Candidate | None,
        connection: Connection,
        scratch: Scratch,
        warn: Callable[[str], None],
        built_by_ns: Callable[[], int | None],
    ) -> None:
        self._origin = file.origin
        self._connection = connection
        self._warn = warn
        self._built_by_ns = built_by_ns
        self._is_stale: dict[tuple[bytes, bytes], bool] = {}
        self._source: tuple[bytes, bytes | None, bool] | None = None
        # Left to itself, libdw would take names from any file at the supplement's path.
        self._has_functions = supplement is not None or file.supplement is None
        self._is_known_damaged = False
        try:
            self._source = (
                os.fsencode(readable_copy(file.path, scratch)),
                os.fsencode(readable_copy(supplement.path, scratch)) if supplement else None,
                file.is_relocatable,
            )
        except (DamagedElf, OSError) as error:
            self._give_up(str(error))

    def frames(self, location: Location, *, with_functions: bool) -> list[SourceLocation]:
        """Return the frames. Without functions, only the line table is read, for one at most."""
        question = "frames" if with_functions and self._has_functions else "line"
        answer = self._ask(location, question)
        if (split_file := answer.get("split_file")) and self._is_of_later_build(*split_file):
            answer = self._ask(location, "line")
        frames = [
            SourceLocation(_function_name(*names), os.fsdecode(file), line, os.fsdecode(own_file))
            for *names, file, line, own_file in answer.get("frames", ())
        ]
        return frames if any(frame.function or frame.file for frame in frames) else []

    def sources(self, locations: Iterable[Location]) -> Iterator[CompiledSource]:
        """Yield the sources of each unit that holds one of the locations."""
        units = {self._ask(location, "key").get("key"): location for location in locations}
        for location in units.values():
            for path, md5, positions in self._ask(location, "sources").get("sources", ()):
                yield CompiledSource(os.fsdecode(path), md5, positions)

    def _is_of_later_build(self, folder: bytes, name: bytes) -> bool:
        """Whether the .dwo file that libdw takes was written after the image was built."""
        if (folder, name) not in self._is_stale:
            assert self._source
            beside = os.path.dirname(os.path.realpath(self._source[0]))
            paths = os.path.join(beside, name), os.path.join(beside, folder, name)
            path, built_by_ns = next(filter(os.path.isfile, paths), None), self._built_by_ns()
            is_stale = bool(path and built_by_ns and os.stat(path).st_mtime_ns > built_by_ns)
            if is_stale:
                self._warn(
                    "lacks inlined functions: a .dwo file is newer than it; put back those of "
                    "that build, with their times (`cp -p`)"
                )
            self._is_stale[folder, name] = is_stale
        return self._is_stale[folder, name]

    def _ask(self, location: Location, question: str) -> dict[str, Any]:
        if self._source is None:
            return {}
        answer = self._connection.ask(*self._source, *location, question)
        if answer.get("is_fatal"):
            self._give_up(answer["error"])
        elif "error" in answer and not self._is_known_damaged:
            self._is_known_damaged = True
            self._warn(f"lacks lines: the DWARF in {self._origin} is damaged: {answer['error']}")
        elif answer.get("lacks_split_unit"):
            self._warn(
                "lacks inlined functions: its split DWARF was not found; put the .dwo files back "
                "where they were built, or the .dwp beside it (which needs libdw 0.191 or later)"
            )
        return answer

    def _give_up(self, cause: str) -> None:
        self._source = None
        self._warn(f"has no lines: the DWARF in {self._origin} cannot be read: {cause}")


@functools.lru_cache(maxsize=4096)
def _function_name(linkage_name: bytes, name: bytes) -> str:
    """Return the demangled linkage name. One that is not mangled is only the assembler's alias."""
    raw = os.fsdecode(linkage_name)
    demangled = demangle(raw)
    return demangled if demangled != raw or not name else demangle(os.fsdecode(name))
