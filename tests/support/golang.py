"""Go programs: real ones, and the least that holds a .gopclntab of each format."""

import os
import shutil
import struct
from typing import NamedTuple

import pytest

from tests.support.programs import run

MAGIC = {116: 0xFFFFFFFA, 118: 0xFFFFFFF0, 120: 0xFFFFFFF1}
X86_64, ARM64 = 62, 183
# Addresses are offsets too. Each function has this much room, of which it uses a part.
TEXT, ROOM = 0x100, 0x40


class Function(NamedTuple):
    """`frames` has the length in bytes of each stretch of its code, and the frame's size there."""

    name: str
    frames: tuple[tuple[int, int], ...] = ((8, 0), (16, 32), (4, 0))
    flags: int = 0


def go_build(output, *arguments, **environment):
    if not shutil.which("go"):
        pytest.skip("go is not installed")
    output.parent.mkdir(parents=True, exist_ok=True)
    run("go", "build", "-o", output, *arguments, env=os.environ | environment)
    return output


def _varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _pcsp(frames, quantum):
    table, last = b"", -1
    for length, size in frames:
        change, last = size - last, size
        table += _varint(2 * change if change >= 0 else -2 * change - 1) + _varint(
            length // quantum
        )
    return table + b"\0"


def _table(functions, version, quantum):
    """Return the header with the three parts that follow it, and the lengths of all four."""
    entry, base = ("Q", TEXT) if version == 116 else ("I", 0)
    index_bytes = struct.calcsize(entry) * (2 * len(functions) + 1)
    names, values, index, records = b"", b"\0", b"", b""
    for number, function in enumerate(functions):
        start = base + ROOM * number
        index += struct.pack(f"<2{entry}", start, index_bytes + len(records))
        table_at = len(values) if function.frames else 0
        records += struct.pack(f"<{entry}8I", start, len(names), 7, 7, table_at, 7, 7, 7, 7)
        records += (b"line" if version == 120 else b"") + bytes([7, function.flags, 0, 0])
        names += function.name.encode() + b"\0"
        values += _pcsp(function.frames, quantum)
    index += struct.pack(f"<{entry}", base + ROOM * len(functions))
    counts = [len(functions), 0] + ([] if version == 116 else [0])
    first = 8 * (len(counts) + 6)
    offsets = first, 0, 0, first + len(names), first + len(names) + len(values)
    header = struct.pack(f"<I2xBB{len(counts) + 5}Q", MAGIC[version], quantum, 8, *counts, *offsets)
    parts = header, names, values, index + records
    return b"".join(parts), map(len, parts)


def go_file(functions, version=120, machine=X86_64, *, gap=0):
    """Return an ELF file without sections. With a `gap`, its code is longer than its table says."""
    table, (first, names, values, records) = _table(
        functions, version, 4 if machine == ARM64 else 1
    )
    end = TEXT + ROOM * len(functions)
    words = {0: end, 1: end + first, 2: names, 11: values, 14: records}
    words |= {20: TEXT, 21: end + gap, 22: TEXT}
    module = struct.pack("<23Q", *(words.get(index, 0) for index in range(23)))
    note = struct.pack("<3I4s4s", 4, 4, 4, b"Go", b"id")
    size = end + len(table) + len(module)
    header = b"\x7fELF\2\1\1" + bytes(9)
    header += struct.pack("<HHIQQQI6H", 2, machine, 1, 0, 64, 0, 0, 64, 56, 2, 64, 0, 0)
    header += struct.pack("<II6Q", 1, 7, 0, 0, 0, size, size, 4096)
    header += struct.pack("<II6Q", 4, 4, 176, 176, 176, len(note), len(note), 4)
    return (header + note).ljust(end, b"\0") + table + module
