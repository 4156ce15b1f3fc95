"""Answers every question about one image's addresses."""

import os
from collections.abc import Iterable
from functools import cached_property

from opanalysis.symbols.debug_sources import DebugSources
from opanalysis.symbols.demangle import demangle
from opanalysis.symbols.function import Function
from opanalysis.symbols.source import Compiled, SourceLocation
from opcore.model.images import Image
from opcore.patterns import is_pseudo
from opcore.symboltable import Segment, Symbol, SymbolTable

UNKNOWN_LINE = "??:0"
_INTEL_RUNTIME = ("for_set_reentrancy", "for_write_seq", "for_alloc_allocatable", "for_stop_core")


class Namer:
    """`symbol`, `address`, `line` and `inlined` are the dimensions of the same names.

    For the kernel and its modules, an ELF address is the stored offset itself.
    """

    def __init__(self, image: Image, material: DebugSources) -> None:
        self._label = os.path.basename(image.path)
        self._material = material
        self._table = SymbolTable() if material.table is None else material.table
        self._has_addresses = material.table is not None or is_pseudo(image.path)
        self._last_run = 0, 0, Function("", ())
        self._functions: dict[Symbol, Function] = {}
        self._demangled: dict[str, str] = {}
        self._lines: dict[int, str] = {}
        self._inlined: dict[int, str] = {}

    @property
    def machine(self) -> str | None:
        """The architecture of the code, such as EM_X86_64."""
        if isinstance(machine := self._table.facts.get("machine"), str):
            return machine
        binary = self._material.binary.file
        return binary.machine if binary else None

    @cached_property
    def may_have_lines(self) -> bool:
        """False if no debug data was found or refused, so asking would only bring a warning."""
        return self._material.may_have_lines

    @cached_property
    def checksums(self) -> tuple[object, ...]:
        """What tells this build from another that has the same build ID."""
        keys = "code_crc", "line_crc", "str_crc", "info_crc", "debuglink_crc"
        return tuple((key, self._table.facts[key]) for key in keys if key in self._table.facts)

    @property
    def code_checksum(self) -> tuple[bool, object] | None:
        """Whether the checksum is of sections or of whole segments, and its value, if kept."""
        facts = self._table.facts
        return ("text_address" in facts, facts["code_crc"]) if "code_crc" in facts else None

    @property
    def has_debuglink(self) -> bool:
        return "debuglink" in self._table.facts

    def elf_address(self, offset: int) -> int | None:
        return self._table.elf_address(offset) if self._has_addresses else None

    def segment(self, offset: int) -> Segment | None:
        return next((s for s in self._table.segments if 0 <= offset - s.file_offset < s.size), None)

    def address(self, offset: int) -> str:
        elf_address = self.elf_address(offset)
        return f"{offset if elf_address is None else elf_address:#x}"

    def symbol_at(self, elf_address: int) -> Symbol | None:
        own = self._table.find(elf_address)
        if own and own.name:
            return own
        further = self._material.further_symbols
        found = further.find(elf_address) if further else None
        return found if found and (found.name or not own) else own

    def function(self, offset: int) -> Symbol | None:
        elf_address = self.elf_address(offset)
        return None if elf_address is None else self.symbol_at(elf_address)

    def function_at(self, offset: int) -> Function:
        # Offsets come in order, so most lie in the function of the one before.
        first, end, function = self._last_run
        if first <= offset < end:
            return function
        elf_address = self.elf_address(offset)
        if elf_address is not None and (own := self._table.find(elf_address)) and own.name:
            end = min(own.end, self._table.next_start(elf_address) or own.end)
            self._last_run = offset, offset + end - elf_address, self._function_of(own)
            return self._last_run[2]
        if symbol := self.function(offset):
            return self._function_of(symbol)
        name = f"{self._label}+{self.address(offset)}"
        return Function(name, (name,))

    def symbol(self, offset: int) -> str:
        return self.function_at(offset).name

    def _function_of(self, symbol: Symbol) -> Function:
        if symbol not in self._functions:
            name = self._demangle(symbol.name) or f"{self._label}+{symbol.start:#x}"
            self._functions[symbol] = Function(name, (name,), symbol)
        return self._functions[symbol]

    def frames(self, elf_address: int) -> list[SourceLocation]:
        """Innermost first, and the last is named as `symbol` names it. Empty without DWARF."""
        frames = self._material.frames(elf_address, with_functions=True)
        if frames and (symbol := self.symbol_at(elf_address)) and symbol.name:
            frames[-1] = frames[-1]._replace(function=self._demangle(symbol.name))
        return frames

    def places(self, offset: int, *, with_functions: bool) -> list[SourceLocation]:
        """Innermost first. Without functions there is one at most, and it comes sooner."""
        elf_address = self.elf_address(offset)
        if elf_address is None:
            return []
        return self._material.frames(elf_address, with_functions=with_functions)

    def compiled_sources(self, elf_addresses: Iterable[int]) -> list[Compiled]:
        """Return the sources of the compilation units that hold these addresses."""
        return self._material.compiled_sources(elf_addresses)

    def line(self, offset: int) -> str:
        if offset not in self._lines:
            frames = self.places(offset, with_functions=False)
            is_known = frames and frames[0].file
            self._lines[offset] = f"{frames[0].file}:{frames[0].line}" if is_known else UNKNOWN_LINE
        return self._lines[offset]

    def inlined(self, offset: int) -> str:
        if offset not in self._inlined:
            inner = self.places(offset, with_functions=True)[:-1]
            self._inlined[offset] = (inner and inner[0].function) or self.symbol(offset)
        return self._inlined[offset]

    def code(self, symbol: Symbol) -> bytes | None:
        """Shorter than the symbol where that, as in kallsyms, runs past the end of its section."""
        return self._material.code(symbol)

    def _demangle(self, raw: str) -> str:
        if raw not in self._demangled:
            is_intel = "_mp_" in raw and self._uses_intel_fortran
            self._demangled[raw] = demangle(raw, is_intel_fortran=is_intel)
        return self._demangled[raw]

    @cached_property
    def _uses_intel_fortran(self) -> bool:
        return any(
            symbol.name.startswith(_INTEL_RUNTIME)
            for table in filter(None, (self._table, self._material.further_symbols))
            for symbol in table.with_name_containing(b"for_")
        )
