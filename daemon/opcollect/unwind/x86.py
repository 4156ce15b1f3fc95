"""Rules for the x86-64 code that is no function: the PLT, and the dynamic loader's entry."""

import re

from opcollect.unwind.decoding import decode
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture, RuleKind
from opcore.elf.file import ElfFile
from opcore.elf.plt import jumps_through_slots

_RSP, _RIP = 7, 16
_START = re.compile(
    rb"(?:\xf3\x0f\x1e\xfa)?"  # endbr64
    rb"(?:\x48\x89\xe7\xe8|\x48?\x31\xed)"  # mov %rsp, %rdi and a call; or xor %ebp, %ebp
)
_MAX_START_BYTES = 128


def infer_rules(elf: ElfFile, rows: Rows) -> None:
    # The dynamic loader's _start. An old library's entry is merely the start of its code.
    if elf.entry and _START.match(elf.read_loaded(elf.entry, 8)):
        size = min(elf.loaded_from(elf.entry).size, _MAX_START_BYTES)
        code = decode(Architecture.X86_64, elf.read_loaded(elf.entry, size), elf.entry)
        ends = (last.address + last.length for last in code if not last.falls_through)
        for start, end in rows.gaps(elf.entry, next(ends, elf.entry + size)):
            if start == elf.entry:
                rows.infer(start, end, RuleKind.ENTRY)
    # lld and mold describe no PLT.
    for start, end in jumps_through_slots(elf):
        rows.infer(start, end, RuleKind.ORDINARY, (_RSP, 8), {_RIP: -8})
