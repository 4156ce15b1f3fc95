"""One compilation unit: its line table, and its functions with what was inlined into them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from ctypes import CDLL, c_int, c_size_t, c_uint8, c_uint64, c_void_p
from functools import cached_property
from typing import Any

from opanalysis.symbols.dwarf import libdw as dw
from opanalysis.symbols.dwarf.libdw import Attribute, Die
from opanalysis.symbols.dwarf.lineprogram import ByteOrder, file_checksums, undiscarded_rows
from opanalysis.symbols.dwarf.ranges import RangeMap, ranges_of

# The function's linkage name and plain name, the file and line, and the function's own file.
RawFrame = tuple[bytes, bytes, bytes, int, bytes]
# A source's path, its MD5 sum or else nothing, and the lines and columns of its code.
RawSource = tuple[bytes, bytes, list[tuple[int, int]]]
_Program = tuple[memoryview, ByteOrder]
_Rows = RangeMap[tuple[int, int]]

# Discarded functions begin at 0, so their rows reach no further than the longest of them is long.
_MAX_DISCARDED_BYTES = 256 * 1024
# Of a longer line table, an even spread of rows is enough to tell whether a source fits it.
_MAX_POSITIONS = 20_000


class _Scope:
    """A function, or one inlined call. Its children are read when an address first falls in it."""

    def __init__(self, libdw: CDLL, die: Die) -> None:
        self._libdw = libdw
        self.die = die
        self.file: bytes | None = None

    @cached_property
    def names(self) -> tuple[bytes, bytes]:
        linkage, old_linkage, name = (
            _text(self._libdw, self.die, code)
            for code in (dw.DW_AT_LINKAGE_NAME, dw.DW_AT_MIPS_LINKAGE_NAME, dw.DW_AT_NAME)
        )
        return linkage or old_linkage, name

    @cached_property
    def calls(self) -> "RangeMap[_Scope]":
        return _by_address(self._libdw, list(self._inlined_under(self.die)))

    def _inlined_under(self, parent: Die) -> Iterator[Die]:
        child = Die()
        status = self._libdw.dwarf_child(parent, child)
        while status == 0:
            tag = self._libdw.dwarf_tag(child)
            if tag == dw.DW_TAG_INLINED_SUBROUTINE:
                yield Die.from_buffer_copy(child)
            elif tag in dw.BLOCK_TAGS:
                yield from self._inlined_under(child)
            status = self._libdw.dwarf_siblingof(child, child)
        if status < 0:
            raise dw.last_error(self._libdw)


class Unit:
    """Looks up addresses in one unit. `program_at` returns the line program at an offset."""

    def __init__(self, libdw: CDLL, die: Die, program_at: Callable[[int], _Program]) -> None:
        self._program_at = program_at
        self._libdw = libdw
        self._die = die
        self._folder = _text(libdw, die, dw.DW_AT_COMP_DIR)
        self._paths: dict[bytes | None, bytes] = {None: b""}
        self._files = c_void_p()
        self._program_offset = _number(libdw, die, dw.DW_AT_STMT_LIST)
        has_lines = self._program_offset is not None
        if has_lines and libdw.dwarf_getsrcfiles(die, self._files, c_size_t()) != 0:
            raise dw.last_error(libdw)

    def line(self, address: int) -> RawFrame:
        if address < _MAX_DISCARDED_BYTES and self._undiscarded_rows:
            if (place := self._undiscarded_rows.find(address)) is None:
                return b"", b"", b"", 0, b""
            return b"", b"", self._file(place[0]), place[1], b""
        row, number = self._libdw.dwarf_getsrc_die(self._die, address), c_int()
        if not row or self._libdw.dwarf_lineno(row, number) != 0:
            return b"", b"", b"", 0, b""
        return b"", b"", self._path(self._libdw.dwarf_linesrc(row, None, None)), number.value, b""

    def frames(self, address: int) -> list[RawFrame]:
        """Return the frames, innermost first. Each outer one has the line of the inlined call."""
        scopes = []
        scope = self._functions.find(address)
        while scope:
            scopes.append(scope)
            scope = scope.calls.find(address)
        if not scopes:
            return [self.line(address)]
        scopes.reverse()
        places = [self.line(address)[2:4], *(self._call_site(scope.die) for scope in scopes[:-1])]
        return [
            (*scope.names, *place, self._function_file(scope))
            for scope, place in zip(scopes, places, strict=True)
        ]

    @property
    def key(self) -> int | None:
        """The offset of its line table, which tells that from the file's others."""
        return self._program_offset

    def sources(self) -> list[RawSource]:
        libdw, rows, count = self._libdw, c_void_p(), c_size_t()
        if self._program_offset is None or libdw.dwarf_getsrclines(self._die, rows, count):
            return []
        checksums = file_checksums(*self._program_at(self._program_offset))
        sources: list[RawSource] = [(self._file(i), md5, []) for i, md5 in checksums.items()]
        summed = {path for path, _, _ in sources}
        positions = defaultdict(set)
        line, column = c_int(), c_int()
        for index in range(0, count.value, count.value // _MAX_POSITIONS + 1):
            row = libdw.dwarf_onesrcline(rows, index)
            if libdw.dwarf_lineno(row, line) == 0 and libdw.dwarf_linecol(row, column) == 0:
                path = self._path(libdw.dwarf_linesrc(row, None, None))
                positions[path].add((line.value, column.value))
        return sources + [(p, b"", list(at)) for p, at in positions.items() if p not in summed]

    @cached_property
    def root(self) -> Die | None:
        """The entry that holds the functions, or None if they are in a .dwo file that is gone."""
        kind, split = c_uint8(), Die()
        if self._libdw.dwarf_cu_info(self._die.cu, None, kind, None, split, None, None, None) != 0:
            raise dw.last_error(self._libdw)
        if kind.value != dw.DW_UT_SKELETON:
            return self._die
        return split if split.addr else None

    @cached_property
    def unproven_split_file(self) -> tuple[bytes, bytes] | None:
        """The folder and name of its .dwo file, if that could be a later build's.

        libdw matches the two by a hash, which in LLVM leaves the lines out, and in gcc does not.
        """
        libdw, root = self._libdw, self.root
        if root is None or root is self._die:
            return None
        if _text(libdw, root, dw.DW_AT_PRODUCER).startswith(b"GNU "):
            return None
        names = (_text(libdw, self._die, c) for c in (dw.DW_AT_DWO_NAME, dw.DW_AT_GNU_DWO_NAME))
        return self._folder, b"".join(names)

    @cached_property
    def _functions(self) -> RangeMap[_Scope]:
        # dwarf_getscopes() would walk the unit anew for each address, and miss nested functions.
        found = []

        def visit(die: Any, _: object) -> int:
            found.append(Die.from_buffer_copy(die.contents))
            return 0

        visitor = dw.FunctionVisitor(visit)
        if self.root and self._libdw.dwarf_getfuncs(self.root, visitor, None, 0) < 0:
            raise dw.last_error(self._libdw)
        return _by_address(self._libdw, found)

    def _function_file(self, scope: _Scope) -> bytes:
        if scope.file is None:
            scope.file = self._decl_file(scope.die)
        return scope.file

    def _decl_file(self, die: Die) -> bytes:
        """Return DW_AT_decl_file. dwarf_decl_file() refuses DWARF 5's index 0, which clang uses."""
        libdw, attribute, index = self._libdw, Attribute(), c_uint64()
        if not libdw.dwarf_attr_integrate(die, dw.DW_AT_DECL_FILE, attribute):
            return b""
        if libdw.dwarf_formudata(attribute, index):
            return b""
        if attribute.cu == die.cu:
            return self._file(index.value)
        # After LTO or dwz, the abstract origin lies in another unit, which has its own files.
        unit, files = Die(), c_void_p()
        if libdw.dwarf_cu_info(attribute.cu, None, None, unit, None, None, None, None):
            return b""
        if libdw.dwarf_getsrcfiles(unit, files, c_size_t()):
            return b""
        name = libdw.dwarf_filesrc(files, index, None, None)
        folder = _text(libdw, unit, dw.DW_AT_COMP_DIR) or self._folder
        return _full_path(folder, name) if name else b""

    def _call_site(self, call: Die) -> tuple[bytes, int]:
        index = _number(self._libdw, call, dw.DW_AT_CALL_FILE)
        line = _number(self._libdw, call, dw.DW_AT_CALL_LINE)
        return b"" if index is None else self._file(index), line or 0

    @cached_property
    def _undiscarded_rows(self) -> _Rows | None:
        """The rows of code that the linker did not discard, or None if libdw's table is right."""
        libdw, rows, lowest = self._libdw, c_void_p(), c_uint64()
        if self._program_offset is None or libdw.dwarf_getsrclines(self._die, rows, c_size_t()):
            return None
        if libdw.dwarf_lineaddr(libdw.dwarf_onesrcline(rows, 0), lowest) or lowest.value:
            return None
        return undiscarded_rows(*self._program_at(self._program_offset))

    def _file(self, index: int) -> bytes:
        return self._path(self._libdw.dwarf_filesrc(self._files, index, None, None))

    def _path(self, name: bytes | None) -> bytes:
        if name is not None and name not in self._paths:
            self._paths[name] = _full_path(self._folder, name)
        return self._paths[name]


def _full_path(folder: bytes, name: bytes) -> bytes:
    # libdw has put the unit's folder before some names. It is relative in many packages.
    is_whole = name.startswith(folder + b"/")
    return os.path.normpath(name if is_whole else os.path.join(folder, name))


def _by_address(libdw: CDLL, dies: list[Die]) -> RangeMap[_Scope]:
    scopes = (_Scope(libdw, die) for die in dies)
    return RangeMap((*span, scope) for scope in scopes for span in ranges_of(libdw, scope.die))


def _text(libdw: CDLL, die: Die, code: int) -> bytes:
    attribute = Attribute()
    if not libdw.dwarf_attr_integrate(die, code, attribute):
        return b""
    return libdw.dwarf_formstring(attribute) or b""


def _number(libdw: CDLL, die: Die, code: int) -> int | None:
    attribute, value = Attribute(), c_uint64()
    if libdw.dwarf_attr_integrate(die, code, attribute) and not libdw.dwarf_formudata(
        attribute, value
    ):
        return value.value
    return None
