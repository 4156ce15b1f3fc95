"""Decodes what the BPF program copied of a code object. The inspector runs it."""

import itertools
import struct
from array import array
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

# Definition in bpf/python.h, without its fingerprint.
_HEADER = struct.Struct("<iH3H2B2x")
_LARGEST_LINE = 2**31 - 1
# The kinds of entry in a line table from 3.11. Smaller ones stay on their line.
_ONE_LINE, _NO_COLUMNS, _LONG, _NO_LOCATION = 10, 13, 14, 15


class CodeObject(NamedTuple):
    """`starts` and `lines` are arrays of 32-bit numbers, for each run of code units on one line.

    A line of 0 is not known. A `name` that is not `is_qualified` lacks its class.
    """

    name: str
    file: str
    first_line: int
    is_qualified: bool
    starts: bytes
    lines: bytes


def decode(definition: bytes) -> CodeObject | None:
    """Return the code object, or None if this cannot be one."""
    try:
        first_line, minor, *sizes, name_width, file_width = _HEADER.unpack_from(definition)
        ends = itertools.accumulate(sizes, initial=_HEADER.size)
        *texts, table = (definition[start:end] for start, end in itertools.pairwise(ends))
        name, file = map(_text, texts, (name_width, file_width))
    except (struct.error, KeyError):
        return None
    runs = {8: _runs_before_3_10, 9: _runs_before_3_10, 10: _runs_of_3_10}.get(minor, _runs)
    starts, lines = array("I"), array("I")
    for start, line in runs(table, first_line):
        line = line if 0 < line <= _LARGEST_LINE else 0
        if not lines or lines[-1] != line:
            starts.append(start)
            lines.append(line)
    file = str(PurePosixPath(file)) if "/" in file else file
    packed = starts.tobytes(), lines.tobytes()
    return CodeObject(name, file, max(first_line, 0), minor >= 11, *packed)


def _text(content: bytes, width: int) -> str:
    """Return text that os.fsencode takes. Only a path's undecodable bytes stay surrogates."""
    units = array({1: "B", 2: "H", 4: "I"}[width], content[: len(content) // width * width])
    return "".join(
        chr(unit) if 0 < unit < 0xD800 or 0xDC80 <= unit <= 0xDCFF or 0xE000 <= unit <= 0x10FFFF
        else "\N{REPLACEMENT CHARACTER}"
        for unit in units
    )  # fmt: skip


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) // 2 * 2])


def _runs_before_3_10(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """Each pair moves the offset, and then the line. The last line holds to the end."""
    offset = 0
    for size, step in _pairs(table):
        if size:
            yield offset // 2, line
        offset, line = offset + size, line + step
    yield offset // 2, line


def _runs_of_3_10(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """Each pair moves the line, and has it hold for so many bytes. A step of -128 is no line."""
    offset = 0
    for size, step in _pairs(table):
        line += 0 if step == -128 else step
        if size:
            yield offset // 2, 0 if step == -128 else line
        offset += size
    yield offset // 2, 0


def _runs(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """Only an entry's first byte has the top bit. It has the kind, and the code units less one."""
    unit = 0
    for at, first in enumerate(table):
        if first & 0x80:
            kind = first >> 3 & 15
            if kind in (_NO_COLUMNS, _LONG):
                line += _signed_varint(table[at + 1 : at + 7])
            elif _ONE_LINE <= kind < _NO_COLUMNS:
                line += kind - _ONE_LINE
            yield unit, 0 if kind == _NO_LOCATION else line
            unit += (first & 7) + 1
    yield unit, 0


def _signed_varint(content: bytes) -> int:
    value = 0
    for index, byte in enumerate(content):
        value |= (byte & 63) << 6 * index
        if not byte & 64:
            return -(value >> 1) if value & 1 else value >> 1
    return -_LARGEST_LINE  # The table was cut here.
