"""Rules for the arm64 code that is no function: the PLT, and the vDSO's signal trampoline.

No linker describes the PLT, and since Linux 5.8 the vDSO has no .eh_frame.
"""

import struct

from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import RuleKind
from opcore.elf.file import ElfFile
from opcore.elf.plt import jumps_through_slots

_SP, _PC = 31, 32
_SIGRETURN = struct.pack("<II", 0xD2801168, 0xD4000001)  # mov x8, #139; svc #0
# From a handler's stack pointer to the interrupted x0: a siginfo, and a ucontext up to its `regs`.
_SIGNAL_REGISTERS = {number: 128 + 184 + 8 * number for number in range(_PC + 1)}
_MAX_VDSO_BYTES = 64 * 1024


def infer_rules(elf: ElfFile, rows: Rows) -> None:
    for start, end in jumps_through_slots(elf):
        rows.infer(start, end, RuleKind.ORDINARY, (_SP, 0))
    segments = elf.code_segments()
    if len(segments) != 1 or segments[0].size > _MAX_VDSO_BYTES:
        return
    base = segments[0].elf_address
    code = elf.read(segments[0].file_offset, segments[0].size)
    if (at := code.find(_SIGRETURN)) < 4:
        return
    # A return address is looked up one byte back, which is why the kernel puts a nop there.
    trampoline = range(base + at - 4, base + at + len(_SIGRETURN))
    rows.infer(trampoline.start, trampoline.stop, RuleKind.SIGNAL, (_SP, 0), _SIGNAL_REGISTERS)
