"""Resolves one image's offsets to functions, source locations and code."""

import bisect
import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cached_property

from opanalysis.symbols.debug_sources import DebugSources
from opanalysis.symbols.demangle import demangle, is_module_procedure, source_name
from opanalysis.symbols.folding import FOLDED, folded_name
from opanalysis.symbols.fortran import EXTERNAL_NAME, MAIN_PROGRAM, is_fortran_source
from opanalysis.symbols.function import Function
from opanalysis.symbols.source import CompiledSource, SourceLocation
from opcore.model.images import Image
from opcore.symboltable import Segment, Symbol, SymbolTable

_INTEL_RUNTIME = ("for_set_reentrancy", "for_write_seq", "for_alloc_allocatable", "for_stop_core")
_FORTRAN_SIGNS = (b"_gfortran_", b"MAIN__", b"_MOD_", b"_FortranA", b"for_write_seq")

_MAX_STATIC_FUNCTIONS = 32


class Namer:
    """Looks up the offsets of one build, and caches the functions that it finds.

    For the kernel and its modules, an ELF address is the stored offset itself. Source locations
    take much memory, so they are cached only once `caches_places` is set.
    """

    def __init__(self, image: Image, sources: DebugSources) -> None:
        self._label = os.path.basename(image.path)
        self._sources = sources
        self._table = SymbolTable() if sources.table is None else sources.table
        self._has_addresses = sources.table is not None or not image.kind.is_file
        self._last_run = 0, 0, Function("", ())
        self._functions: dict[tuple[bool, int], Function] = {}
        self._mentioned: dict[tuple[bool, bytes], bool] = {}
        self._demangled: dict[str, str] = {}
        self._places: dict[tuple[int, bool], list[SourceLocation]] = {}
        self.caches_places = False

    @property
    def machine(self) -> str | None:
        """The architecture of the code, such as EM_X86_64."""
        if isinstance(machine := self._table.facts.get("machine"), str):
            return machine
        binary = self._sources.binary.file
        return binary.machine if binary else None

    @cached_property
    def may_have_lines(self) -> bool:
        """Whether any debug data was found, even if it was refused. If not, a lookup only warns."""
        return self._sources.may_have_lines

    @cached_property
    def checksums(self) -> tuple[object, ...]:
        """The checksums that tell this build from another with the same build ID."""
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

    def offset_of(self, elf_address: int) -> int | None:
        """The inverse of `elf_address`."""
        if not self._table.segments:
            return elf_address
        for segment in self._table.segments:
            if 0 <= elf_address - segment.elf_address < segment.size:
                return elf_address - segment.elf_address + segment.file_offset
        return None

    def symbols_named(self, raw: str) -> list[Symbol]:
        return self.symbols_matching(raw, raw.__eq__)

    def symbols_matching(self, part: str, is_wanted: Callable[[str], object]) -> list[Symbol]:
        """Return wanted functions whose raw name has this part, from a debug file if need be."""

        def in_table(table: SymbolTable | None) -> list[Symbol]:
            found = table.with_name_containing(os.fsencode(part)) if table else ()
            return [symbol for symbol in found if is_wanted(symbol.name)]

        return in_table(self._table) or in_table(self._sources.debug_symbols)

    def symbol_at(self, elf_address: int) -> Symbol | None:
        function = self._function_holding(elf_address)
        return function.symbol if function else None

    def function(self, offset: int) -> Symbol | None:
        return self.function_at(offset).symbol

    def function_at(self, offset: int) -> Function:
        """Return the function that holds an offset. Unbounded code is named by its address."""
        # Offsets come in order, so most lie in the function of the one before.
        first, end, last_function = self._last_run
        if first <= offset < end:
            return last_function
        elf_address = self.elf_address(offset)
        if elf_address is not None:
            own = self._function_in(self._table, elf_address)
            if own and own.symbol and own.symbol.name:
                end = min(own.symbol.end, self._table.next_start(elf_address) or own.symbol.end)
                self._last_run = offset, offset + end - elf_address, own
                return own
            if function := self._function_holding(elf_address):
                return function
        name = f"{self._label}+{offset if elf_address is None else elf_address:#x}"
        return Function(name, (name,))

    def next_name(self, symbol: Symbol) -> str:
        """Return the raw name of the first function after this one that has any, if it is near.

        Compilers put a file's static functions before those that call them.
        """
        first = bisect.bisect_right(self._table.starts, symbol.start)
        following = range(first, min(first + _MAX_STATIC_FUNCTIONS, len(self._table)))
        return next(filter(None, (self._table[index].name for index in following)), "")

    def is_unoptimised(self, symbol: Symbol) -> bool:
        """Whether a function was found, when its symbols were kept, to be compiled with -O0."""
        return symbol.start in self._unoptimised

    def is_interpreter(self, offset: int) -> bool:
        """Whether this code is that of a CPython that is linked into the file."""
        elf_address = self.elf_address(offset)
        return elf_address is not None and bisect_right(self._interpreter, elf_address) % 2 == 1

    @cached_property
    def _unoptimised(self) -> set[int]:
        return set(self._addresses("unoptimised"))

    @cached_property
    def _interpreter(self) -> list[int]:
        return self._addresses("interpreter")

    def _addresses(self, fact: str) -> list[int]:
        packed = self._table.facts.get(fact)
        if not isinstance(packed, bytes) or len(packed) % 8:
            return []
        return [address for (address,) in struct.iter_unpack("<Q", packed)]

    def namesakes(self, function: Function) -> list[Function]:
        """Return the build's functions that have this one's name, sampled or not, and clones."""
        if not (function.symbol and function.symbol.name):
            return []
        is_own = self._function_in(self._table, function.symbol.start) == function
        if (table := self._table if is_own else self._sources.debug_symbols) is None:
            return []
        stem = function.symbol.name.partition(".")[0]
        return [
            found
            for symbol in table.with_name_containing(stem.encode(errors="surrogateescape"))
            if symbol.name.partition(".")[0] == stem
            and (found := self._function_in(table, symbol.start))
        ]

    def _function_holding(self, elf_address: int) -> Function | None:
        """Look in the image's own symbols, and in a debug file's only if those give no name."""
        own = self._function_in(self._table, elf_address)
        if own and _is_named(own):
            return own
        debug_symbols = self._sources.debug_symbols
        found = self._function_in(debug_symbols, elf_address) if debug_symbols else None
        return found if found and (_is_named(found) or not own) else own

    def _function_in(self, table: SymbolTable, elf_address: int) -> Function | None:
        if (index := table.index_at(elf_address)) is None:
            return None
        key = table is self._table, index
        if key not in self._functions:
            self._functions[key] = self._describe(table, index)
        return self._functions[key]

    def _describe(self, table: SymbolTable, index: int) -> Function:
        symbol = table[index]
        if not symbol.name:
            name = f"{self._label}+{symbol.start:#x}"
            return Function(name, (name,), symbol)
        name = self._demangle(symbol.name)
        if not (table.has_details(index) or "." in name or name[-1:] in "_)"):
            # As most are, with nothing to add or strip.
            return Function(name, (name,), symbol, "", self._is_fortran(table, symbol.name, ""))
        file, aliases, folded = table.details(index)
        names = [name]
        if aliases and symbol.name.startswith("master."):
            names.clear()  # The body of an ENTRY, whose aliases begin with the procedure's name.
        if folded or aliases:
            functions = sorted(map(self._demangle, folded))
            if label := folded_name(functions):
                name, names = label, [*functions, name]
            names += [*functions, *map(self._demangle, aliases)]
        names = [self._source_name(table, name, file) for name in names]
        names += [name[:-1] for name in names if self._is_external_fortran(table, name)]
        is_fortran = self._is_fortran(table, symbol.name, file)
        return Function(name, tuple(dict.fromkeys(names)), symbol, file, is_fortran)

    def _is_fortran(self, table: SymbolTable, raw: str, file: str) -> bool:
        """Tell by the mangling, or else by the source file, or else by a trailing underscore."""
        if is_module_procedure(raw) or ("_mp_" in raw and self._uses_intel_fortran):
            return True
        if file:
            return is_fortran_source(file)
        # Leave out what marks a clone, an OpenMP region, a stub or the body of an ENTRY.
        name = source_name(raw).partition(".")[0].removesuffix("@plt")
        return name == MAIN_PROGRAM or self._is_external_fortran(table, name)

    def _source_name(self, table: SymbolTable, name: str, file: str) -> str:
        if file.endswith(".c") and name.endswith(")"):
            # clang mangles a static C function for -funique-internal-linkage-names.
            name = name.partition("(")[0]
        plain = source_name(name)
        # In Go, `main.cold` is a function of the package `main`.
        return name if plain != name and self._mentions(table, b"runtime.goexit") else plain

    def _is_external_fortran(self, table: SymbolTable, name: str) -> bool:
        if not (name.endswith("_") and EXTERNAL_NAME.fullmatch(name)):
            return False
        return any(self._mentions(table, sign) for sign in _FORTRAN_SIGNS)

    def _mentions(self, table: SymbolTable, text: bytes) -> bool:
        key = table is self._table, text
        if key not in self._mentioned:
            self._mentioned[key] = text in table.names
        return self._mentioned[key]

    def frames(self, elf_address: int) -> list[SourceLocation]:
        """Return the inlined calls at an address, innermost first, or nothing without DWARF.

        The last is named as `function_at` names it.
        """
        frames = self._locations(elf_address, with_functions=True)
        if frames and (function := self._function_holding(elf_address)) and _is_named(function):
            frames[-1] = frames[-1]._replace(function=function.name)
        return frames

    def places(self, offset: int, *, with_functions: bool) -> list[SourceLocation]:
        """Return the source locations of an offset, innermost first.

        Without functions there is one at most, and it comes sooner.
        """
        if (found := self._places.get((offset, with_functions))) is None:
            elf_address = self.elf_address(offset)
            found = [] if elf_address is None else self._locations(elf_address, with_functions)
            if self.caches_places:
                self._places[offset, with_functions] = found
        return found

    def _locations(self, elf_address: int, with_functions: bool) -> list[SourceLocation]:
        frames = self._sources.frames(elf_address, with_functions=with_functions)
        if frames and with_functions:
            function = self._function_holding(elf_address)
            if function and function.name.endswith(FOLDED):
                # DWARF describes just one of the functions, and what was inlined into that one.
                return [SourceLocation(function.name, frames[0].file, frames[0].line)]
        return frames

    def compiled_sources(self, elf_addresses: Iterable[int]) -> list[CompiledSource]:
        """Return the sources of the compilation units that hold these addresses."""
        return self._sources.compiled_sources(elf_addresses)

    def code(self, symbol: Symbol) -> bytes | None:
        """Return a function's machine code, up to the end of its section.

        A symbol from kallsyms may run past that.
        """
        return self._sources.code(symbol)

    def _demangle(self, raw: str) -> str:
        if raw not in self._demangled:
            is_intel = "_mp_" in raw and self._uses_intel_fortran
            self._demangled[raw] = demangle(raw, is_intel_fortran=is_intel)
        return self._demangled[raw]

    @cached_property
    def _uses_intel_fortran(self) -> bool:
        return any(
            symbol.name.startswith(_INTEL_RUNTIME)
            for table in filter(None, (self._table, self._sources.debug_symbols))
            for symbol in table.with_name_containing(b"for_")
        )


def _is_named(function: Function) -> bool:
    return bool(function.symbol and function.symbol.name)
