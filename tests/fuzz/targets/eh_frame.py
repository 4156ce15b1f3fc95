"""The reader of .eh_frame. Whatever it makes of a section, the drain must accept as a table."""

import itertools
import struct

from opcollect.support import Lock
from opcollect.unwind.cfi import read_frames
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture
from opcollect.unwind.tables import Tables
from opcore.symboltable import Segment

_ADDRESS = 0x2000
_PROGRAMS = (
    "41 0e10 8602 43 0d06 0a 0220 0c0708 c6 41 0b",  # A frame pointer, and an early return.
    "41 0c0a00 44 10 06 02 7600 41 0f 03 7678 06 41 2e10",  # A realigned stack.
    "0e10 46 0f 0b 7708 8000 3f1a 3b2a 3324 22",  # A PLT.
    "41 0f 0a 7708 7900 38 1e 22 06 2308 41 10 03 08 38 1c 12 13 0d e0ffffff 1a",  # Arithmetic.
    "0710 41 091005 41 110378 1206 7e 137c 140702 16 10 03 77a001 0803 0603",
)


def _record(body):
    return struct.pack("<I", len(body)) + body


def seeds():
    for letters, data in ((b"zR", b"\x1b"), (b"zPLRS", b"\x9b\0\0\0\0\x1b\x1b")):
        start = b"\0\0\0\0\x01" + letters + bytes([0, 1, 0x78, 16, len(data)])
        section = _record(start + data + bytes.fromhex("0c0708 9001"))
        for index, program in enumerate(_PROGRAMS):
            code = 0x100 * index - (_ADDRESS + len(section) + 8)
            head = struct.pack("<IiIB", len(section) + 4, code, 0x80, 0)
            section += _record(head + bytes.fromhex(program))
        yield section + _record(b"")
    section = _record(bytes.fromhex("ffffffff 04 00 08 00 01 78 10 0c0708 9001"))
    for index, program in enumerate(_PROGRAMS):
        section += _record(struct.pack("<IQQ", 0, 0x100 * index, 0x80) + bytes.fromhex(program))
    yield section  # As .debug_frame has it.


def check(data):
    for architecture, is_debug_frame in itertools.product(Architecture, (False, True)):
        rows = Rows(architecture, [Segment(0x1000, 0x1000, 0)])
        read_frames(data, _ADDRESS, rows, is_debug_frame=is_debug_frame)
        tables = Tables(Lock())
        assert tables.put(rows.pack()) in tables
