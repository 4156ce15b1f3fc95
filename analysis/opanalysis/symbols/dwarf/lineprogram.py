"""Runs a unit's line program, for the one case in which libdw's table is wrong.

Linkers leave the rows of code that they discard at address 0. libdw sorts all rows together, so
those of a long discarded function end up among the rows of the real code at low addresses.
"""

import itertools
from collections.abc import Iterator
from typing import Literal

from opanalysis.symbols.dwarf.libdw import DwarfError
from opanalysis.symbols.dwarf.ranges import RangeMap

ByteOrder = Literal["little", "big"]
# An address, the index of a file, and a line.
_Row = tuple[int, int, int]

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2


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

    def leb128(self, *, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value


def live_rows(data: memoryview, byte_order: ByteOrder) -> RangeMap[tuple[int, int]]:
    """The file index and line of each address. `data` begins with the program's header."""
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


def _sequences(cursor: _Cursor) -> Iterator[list[_Row]]:
    length, offset_size = cursor.number(4), 4
    if length == 0xFFFFFFFF:
        length, offset_size = cursor.number(8), 8
    end = cursor.position + length
    version = cursor.number(2)
    cursor.position += 2 if version >= 5 else 0  # The sizes of addresses and segments.
    program_start = cursor.number(offset_size) + cursor.position
    step = cursor.byte()
    cursor.position += 2 if version >= 4 else 1  # Operations per instruction, and is_stmt.
    line_base, line_range, first_special = (
        cursor.number(1, signed=True),
        cursor.byte(),
        cursor.byte(),
    )
    operand_counts = [0, *(cursor.byte() for _ in range(first_special - 1))]

    cursor.position = program_start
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
