"""Reads a unit's line program where libdw will not do: for its MD5 sums, and in one case its rows.

Linkers leave the rows of code that they discard at address 0. libdw sorts all rows together, so
those of a long discarded function end up among the rows of the real code at low addresses.
"""

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

from opanalysis.symbols.dwarf.libdw import DwarfError
from opanalysis.symbols.dwarf.ranges import RangeMap

ByteOrder = Literal["little", "big"]
# An address, the index of a file, and a line.
_Row = tuple[int, int, int]

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_LNCT_MD5 = 5
_FORM_STRING, _FORM_BLOCK, _FORM_UDATA, _FORM_DATA16 = 0x08, 0x09, 0x0F, 0x1E
# DW_FORM_strp, DW_FORM_strp_sup, DW_FORM_line_strp and DW_FORM_GNU_strp_alt.
_OFFSET_FORMS = 0x0E, 0x1D, 0x1F, 0x1F21
# DW_FORM_data1, data2, data4, data8 and data16.
_FORM_SIZES = {0x0B: 1, 0x05: 2, 0x06: 4, 0x07: 8, _FORM_DATA16: 16}


class _Header(NamedTuple):
    """A header. The program runs from `start` to `end`; `step` is the least instruction length."""

    version: int
    offset_size: int
    start: int
    end: int
    step: int
    line_base: int
    line_range: int
    operand_counts: list[int]


class _Cursor:
    def __init__(self, data: memoryview, byte_order: ByteOrder) -> None:
        self._data = data
        self._byte_order = byte_order
        self.position = 0

    def byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def number(self, size: int, *, signed: bool = False) -> int:
        self.position += size
        field = self._data[self.position - size : self.position]
        return int.from_bytes(field, self._byte_order, signed=signed)

    def field(self, form: int, offset_size: int) -> bytes:
        """Read one value of an entry in the tables of directories and files."""
        start = self.position
        if form == _FORM_STRING:
            while self.byte():
                pass
        elif form == _FORM_UDATA:
            self.leb128()
        elif form == _FORM_BLOCK:
            size = self.leb128()
            self.position += size
        else:
            self.position += offset_size if form in _OFFSET_FORMS else _FORM_SIZES[form]
        if self.position > len(self._data):
            raise IndexError
        return bytes(self._data[start : self.position])

    def leb128(self, *, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value


def undiscarded_rows(data: memoryview, byte_order: ByteOrder) -> RangeMap[tuple[int, int]]:
    """Return the file index and line of each address. `data` begins with the program's header."""
    try:
        return RangeMap(
            (start, end, (file, line))
            for rows in _sequences(_Cursor(data, byte_order))
            if rows[0][0] > 0
            for (start, file, line), (end, _, _) in itertools.pairwise(rows)
            if start < end
        )
    except (IndexError, ZeroDivisionError) as error:
        raise DwarfError("a line program is malformed") from error


def file_checksums(data: memoryview, byte_order: ByteOrder) -> dict[int, bytes]:
    """Return the MD5 sum of each file index that has one. `data` begins with the header."""
    cursor = _Cursor(data, byte_order)
    try:
        if (header := _read_header(cursor)).version < 5:
            return {}
        found = {}
        for _ in ("directories", "files"):
            formats = [(cursor.leb128(), cursor.leb128()) for _ in range(cursor.byte())]
            for index in range(cursor.leb128() if formats else 0):
                for kind, form in formats:
                    value = cursor.field(form, header.offset_size)
                    if (kind, form) == (_LNCT_MD5, _FORM_DATA16) and any(value):
                        found[index] = value
        return found
    except LookupError:  # The header is malformed, or has a form that no known compiler uses.
        return {}


def _read_header(cursor: _Cursor) -> _Header:
    """Read up to the table of directories."""
    length, offset_size = cursor.number(4), 4
    if length == 0xFFFFFFFF:
        length, offset_size = cursor.number(8), 8
    end = cursor.position + length
    version = cursor.number(2)
    cursor.position += 2 if version >= 5 else 0  # The sizes of addresses and segments.
    start = cursor.number(offset_size) + cursor.position
    step = cursor.byte()
    cursor.position += 2 if version >= 4 else 1  # Operations per instruction, and is_stmt.
    line_base, line_range = cursor.number(1, signed=True), cursor.byte()
    operand_counts = [0, *(cursor.byte() for _ in range(cursor.byte() - 1))]
    return _Header(version, offset_size, start, end, step, line_base, line_range, operand_counts)


def _sequences(cursor: _Cursor) -> Iterator[list[_Row]]:
    _, _, start, end, step, line_base, line_range, operand_counts = _read_header(cursor)
    first_special = len(operand_counts)
    cursor.position = start
    rows: list[_Row] = []
    address, file, line = 0, 1, 1
    while cursor.position < end:
        opcode = cursor.byte()
        if opcode >= first_special:
            advance, line_step = divmod(opcode - first_special, line_range)
            address += advance * step
            line += line_base + line_step
            rows.append((address, file, line))
        elif opcode == _EXTENDED:
            size = cursor.leb128()
            following, kind = cursor.position + size, cursor.byte()
            if kind == _SET_ADDRESS:
                address = cursor.number(size - 1)
            elif kind == _END_SEQUENCE:
                yield [*rows, (address, file, line)]
                rows, address, file, line = [], 0, 1, 1
            cursor.position = following
        elif opcode == _COPY:
            rows.append((address, file, line))
        elif opcode == _ADVANCE_PC:
            address += cursor.leb128() * step
        elif opcode == _ADVANCE_LINE:
            line += cursor.leb128(signed=True)
        elif opcode == _SET_FILE:
            file = cursor.leb128()
        elif opcode == _CONST_ADD_PC:
            address += (255 - first_special) // line_range * step
        elif opcode == _FIXED_ADVANCE_PC:
            address += cursor.number(2)
        else:
            for _ in range(operand_counts[opcode]):
                cursor.leb128()
