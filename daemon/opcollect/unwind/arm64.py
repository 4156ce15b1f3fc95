"""Rules for arm64 code that comes without unwind information, told from its instructions.

No linker describes the PLT, and since Linux 5.8 the vDSO has no .eh_frame.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import RuleKind
from opcore.elf.file import ElfFile
from opcore.elf.plt import jumps_through_slots
from opcore.elf.symbols import read_symbols

_LR, _SP, _PC = 30, 31, 32
_SIGRETURN = struct.pack("<II", 0xD2801168, 0xD4000001)  # mov x8, #139; svc #0
# From a handler's stack pointer to the interrupted x0: a siginfo, and a ucontext up to its `regs`.
_SIGNAL_REGISTERS = {number: 128 + 184 + 8 * number for number in range(_PC + 1)}
_MAX_VDSO_BYTES = 64 * 1024


class _Frame(NamedTuple):
    """A stack frame's layout. `saved` has how far from the CFA each register is stored."""

    size: int
    saved: dict[int, int]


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
    numbers = struct.unpack_from(f"<{len(code) // 4}I", code)
    words = {base + 4 * i: word for i, word in enumerate(numbers) if base + 4 * i not in trampoline}
    for address, frame in _follow(words, read_symbols(elf).starts):
        saved = {_PC if number == _LR else number: at for number, at in frame.saved.items()}
        rows.infer(address, address + 4, RuleKind.ORDINARY, (_SP, frame.size), saved)


def _follow(words: dict[int, int], functions: Iterable[int]) -> Iterator[tuple[int, _Frame]]:
    """Yield the frame at each instruction that these functions reach. It uses up `words`."""
    ahead = [(address, _Frame(0, {})) for address in functions]
    while ahead:
        address, frame = ahead.pop()
        if (word := words.pop(address, None)) is None:
            continue
        yield address, frame
        if word & 0x7C000000 == 0x14000000:  # b, bl
            target, is_call = address + 4 * _signed(word, 0, 26), word >> 31
            ahead += (
                [(address + 4, frame), (target, _Frame(0, {}))] if is_call else [(target, frame)]
            )
        elif word & 0xFF000000 == 0x54000000 or word & 0x7E000000 == 0x34000000:  # b.cond, cbz
            ahead += [(address + 4, frame), (address + 4 * _signed(word, 5, 19), frame)]
        elif word & 0x7E000000 == 0x36000000:  # tbz
            ahead += [(address + 4, frame), (address + 4 * _signed(word, 5, 14), frame)]
        elif word & 0xFE200000 != 0xD6000000 and (after := _after(word, frame)):  # not ret or br
            ahead.append((address + 4, after))


def _after(word: int, frame: _Frame) -> _Frame | None:
    """Return the frame after an instruction, or None if it moves sp in a way not followed."""
    first, base = word & 31, word >> 5 & 31
    if word & 0xBF800000 == 0x91000000 and first == _SP:  # add or sub sp, base, #number
        step = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        step = step if word >> 30 & 1 else -step
        return frame._replace(size=frame.size + step) if base == _SP else None
    if first == _SP and (word & 0xBFE00000 == 0x8B200000 or word & 0xFF800000 == 0x92000000):
        return None  # add or sub of a register; and
    is_pair = word & 0x3A000000 == 0x28000000
    if base != _SP or not (is_pair or word & 0x3A000000 == 0x38000000):
        return frame
    is_of_words = not word >> 26 & 1 and word >> 30 == (2 if is_pair else 3)
    if is_pair:
        scale = 4 << (word >> 30 if word >> 26 & 1 else word >> 31)
        registers, offset, mode = [first, word >> 10 & 31], _signed(word, 15, 7) * scale, word >> 23
    elif word >> 24 & 1:
        registers, offset, mode = [first], (word >> 10 & 0xFFF) << (word >> 30), 0
    elif word >> 21 & 1:
        return frame  # Indexed by a register, or atomic.
    else:
        registers, offset, mode = [first], _signed(word, 12, 9), word >> 10
    moves_sp, is_post_indexed = mode & 1, mode & 3 == 1
    place, saved = (0 if is_post_indexed else offset) - frame.size, dict(frame.saved)
    for index, register in enumerate(registers if is_of_words else ()):
        if not word >> 22 & 1 and register != _SP:
            saved.setdefault(register, place + 8 * index)
        elif saved.get(register) == place + 8 * index:
            del saved[register]
    return _Frame(frame.size - offset * moves_sp, saved)


def _signed(word: int, shift: int, bits: int) -> int:
    value = word >> shift & (1 << bits) - 1
    return value - (value >> bits - 1 << bits)
