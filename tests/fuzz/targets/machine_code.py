"""Machine code from which unwind rules are derived, over and under the rules of other layers."""

import struct

from opcollect.support import Lock
from opcollect.unwind.analysis import Analysis
from opcollect.unwind.decoding import changes_frame, decode, may_end_in_call
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture, RuleKind
from opcollect.unwind.tables import Tables
from opcore.symboltable import Segment

_ADDRESS = 0x2000
_X86 = (
    "55 4889e5 53 4883e4e0 4829fc e805000000 488b5df8 c9c3 90 31c0 c3",  # A frame pointer.
    "53 4889e3 4881ec80700000 c5fc110424 62f17c48114424 01 4889dc 5b c3",  # A copy of sp.
    "4c8d9c2400f0ffff 4883ec40 4c39dc 75f7 4881c400100000 c3",  # A probing loop.
    "53 ffe0 31c0 5b c3 ffc0 ebfa 0f1f00 4889e0 4883e4c0 50 5c e9e8ffffff",  # A jump table.
)
_ARM64 = (0xA9BE7BFD, 0x910003FD, 0xD280320C, 0xCB2C63FF, 0x94000005, 0xB4000040, 0xD61F0000)
_ARM64_END = (0x910003BF, 0xA8C27BFD, 0xD65F03C0)


def seeds():
    yield from map(bytes.fromhex, _X86)
    yield bytes.fromhex("".join(_X86))
    yield struct.pack("<10I", *_ARM64, *_ARM64_END)


def check(data):
    for architecture in Architecture:
        assert sum(this.length for this in decode(architecture, data, _ADDRESS)) <= len(data)
        changes_frame(architecture, data)
        may_end_in_call(architecture, data)

        rows = Rows(architecture, [Segment(0x1000, len(data) + 0x100, _ADDRESS - 0x80)])
        rows.infer(_ADDRESS - 0x80, _ADDRESS - 0x40, RuleKind.ENTRY)
        rows.settle()
        analysis = Analysis(rows)
        analysis.add_symbols(data)
        analysis.add_relocations(data)
        for start, size in zip(data[-4::2], data[-3::2], strict=False):
            analysis.add_function(_ADDRESS + start, size)
        for replaces in (False, True):
            analysis.derive(data, _ADDRESS, guesses=not replaces)
            rows.settle(replaces=replaces)
        for start in rows.function_boundaries():
            rows.make_leaf_only(start - 1)
        rows.settle(replaces=True)
        tables = Tables(Lock())
        assert tables.put(rows.pack()) in tables
