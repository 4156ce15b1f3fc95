"""Loads one image's symbols, code and lines, each when it is first needed."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from opanalysis.symbols import running
from opanalysis.symbols.dwarf.connection import Connection
from opanalysis.symbols.files.candidate import Candidate, Content, Unusable
from opanalysis.symbols.files.finder import Finder, Outcome
from opanalysis.symbols.files.identity import Identity
from opanalysis.symbols.files.search_paths import SearchPaths
from opanalysis.symbols.guests import Guests
from opanalysis.symbols.source import CompiledSource, SourceLocation
from opcore.errors import StoreError
from opcore.model.images import KERNEL_IMAGE, Image
from opcore.symboltable import Symbol, SymbolTable

# These bring pyelftools and more, which a report from kept symbols must not wait for.
if TYPE_CHECKING:
    from opanalysis.symbols.dwarf.lines import Lines
    from opanalysis.symbols.placement import Placement


class DebugSources:
    def __init__(
        self, search_paths: SearchPaths, guests: Guests, libdw: Connection, store: str, image: Image
    ) -> None:
        self.finder = Finder(search_paths, store, image)
        self._search_paths = search_paths
        self._guests = guests
        self._libdw = libdw
        self._store = store
        self._image = image
        self._placements: dict[Candidate, Placement] = {}
        self._warned: set[str] = set()

    @cached_property
    def table(self) -> SymbolTable | None:
        """The image's own symbols, which also turn its offsets into addresses."""
        image = self._image
        if (table := self._guests.table_of(image)) is not None:
            self.finder.note(f"--guest-kallsyms: taken, with {len(table)} functions")
            return table
        try:
            if (table := self._search_paths.kept_tables.of(self._store, image)) is not None:
                self.finder.note(f"the kept symbols: taken, with {len(table)} functions")
                if problem := table.facts.get("problem"):
                    self._warn(f"lacks some names: {problem!s}")
                return table
            self.finder.note("no symbols were kept")
        except (StoreError, ValueError) as error:
            self.finder.note(f"the kept symbols: refused: {error}")
            self._search_paths.warn_of(image, f": its kept symbols are unusable: {error}")
        if image.build is None:
            if image.kind.is_file:
                self._warn("has no names: the file there is not known to be the build that ran")
            return None
        return self._kernel_table() if image.kind.is_privileged else self._binary_table()

    @cached_property
    def debug_symbols(self) -> SymbolTable | None:
        """A debug file's symbols, for the addresses that a stripped image does not name."""
        if self.table is None or self._image.kind.is_privileged:
            return None
        # `strip -x` leaves a .symtab too, so look further if there are signs of a debug file.
        has_symtab = self.table.facts.get("has_symtab")
        if has_symtab and not (self.finder.has_given_files or self._identity.debuglink):
            return None
        content = Content.DWARF if has_symtab else Content.SYMBOLS
        file, refusals = self.finder.debug_file(self._identity, content)
        if refusals and not has_symtab:
            self._warn(f"lacks names: {'; '.join(refusals)}")
        return self._symbols_in(file, self.table) if file else None

    @cached_property
    def binary(self) -> Outcome:
        return self.finder.binary()

    @cached_property
    def debug(self) -> Outcome:
        return self.finder.debug_file(self._identity, Content.DWARF)

    @cached_property
    def built_by_ns(self) -> int | None:
        """The earliest time at which the build is known to have existed.

        Any copy of its files is younger than the build, and so is every sample of it.
        """
        history = self._search_paths.history
        times = [history.sampled_by_ns(self._image)]
        times += [snapshot.built_by_ns for snapshot in history.snapshots(self._image)]
        times += [file.modified_ns for file in (self.binary.file, self.debug.file) if file]
        return min((time_ns for time_ns in times if time_ns is not None), default=None)

    @property
    def may_have_lines(self) -> bool:
        return self.table is not None and self._image.build is not None and any(self.debug)

    def code(self, symbol: Symbol) -> bytes | None:
        file = self.binary.file
        if file is None or self.table is None:
            return None
        try:
            with file.open() as elf:
                return self._placement(file, self.table).code(elf, symbol)
        except Unusable as error:
            self._warn(f"has no code: {file.origin}: {error}")
            return None

    def frames(self, elf_address: int, *, with_functions: bool) -> list[SourceLocation]:
        if self._lines is None:
            return []
        lines, placement = self._lines
        location = placement.locate(elf_address)
        return lines.frames(location, with_functions=with_functions) if location else []

    def compiled_sources(self, elf_addresses: Iterable[int]) -> list[CompiledSource]:
        if self._lines is None:
            return []
        lines, placement = self._lines
        return list(lines.sources(filter(None, map(placement.locate, elf_addresses))))

    @cached_property
    def _identity(self) -> Identity:
        # The kernel's table may itself have to come from a debug file, and has no debuglink.
        return Identity.of(self._image, None if self._image.kind.is_privileged else self.table)

    @cached_property
    def _lines(self) -> "tuple[Lines, Placement] | None":
        if self.table is None or self._image.build is None:
            return None
        file, refusals = self.debug
        if file is None:
            self._warn_of_absence("lines", "file with DWARF", refusals, "--debug-file")
            return None
        from opanalysis.symbols.dwarf.lines import Lines

        try:
            placement = self._placement(file, self.table)
        except Unusable as error:
            self._warn(f"has no lines: {file.origin}: {error}")
            return None
        supplement = self.finder.supplement_of(file)
        if file.supplement and not supplement:
            self._warn(
                f"lacks inlined functions: {file.origin} needs {file.supplement.path} of build "
                f"{file.supplement.build_id}; give it with --debug-file"
            )
        lines = Lines(
            file,
            supplement,
            self._libdw,
            self._search_paths.catalog.scratch,
            self._warn,
            lambda: self.built_by_ns,
        )
        return lines, placement

    def _binary_table(self) -> SymbolTable | None:
        """Read the binary's symbols. A debug file will not do: it lacks segment offsets."""
        file, refusals = self.binary
        if file is None:
            self._warn_of_absence("names", "binary", refusals, "--image-path")
            return None
        return self._symbols_in(file, SymbolTable())

    def _kernel_table(self) -> SymbolTable | None:
        if table := running.symbols_of(self._image):
            self.finder.note(
                "the running kernel: taken for its symbols, since the build ID matches"
            )
            return table
        self.finder.note("the running kernel: refused: it runs another build, or hides addresses")
        file, refusals = self.finder.debug_file(self._identity, Content.SYMBOLS)
        if file is None:
            self._warn_of_absence("names", "file with symbols", refusals, "--debug-file")
            return None
        table = self._symbols_in(file, SymbolTable())
        if table is not None:
            table.segments = []
        return table

    def _symbols_in(self, file: Candidate, own: SymbolTable) -> SymbolTable | None:
        try:
            with file.open() as elf:
                return self._placement(file, own).symbols(elf)
        except Unusable as error:
            self.finder.note(f"{file.origin}: dropped: {error}")
            self._warn(f"gets no names from {file.origin}: {error}")
            return None

    def _placement(self, file: Candidate, own: SymbolTable) -> "Placement":
        from opanalysis.symbols.placement import placement_of

        if file not in self._placements:
            with file.open() as elf:
                self._placements[file] = placement_of(elf, self._image, own)
        return self._placements[file]

    def _warn_of_absence(self, loss: str, sought: str, refusals: list[str], option: str) -> None:
        if self._image.path == KERNEL_IMAGE:
            option = "--vmlinux"
        cause = "; ".join(refusals) or f"no {sought} of build {self._image.build} was found"
        self._warn(f"has no {loss}: {cause}; give the right one with {option}")

    def _warn(self, predicate: str) -> None:
        if predicate not in self._warned:
            self._warned.add(predicate)
            self._search_paths.warn_of(self._image, f" {predicate}")
