"""Reads the targets of calls and jumps from the machine code of x86-64 and arm64."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from opanalysis.symbols.namer import Namer
from opcore.symboltable import Symbol

_X86_BRANCH = re.compile(rb"(?s)[\xe8\xe9](?=(....))")
_X86_JUMP = re.compile(rb"(?s)(?:\xe9|\x0f[\x80-\x8f])(?=(....))|[\xeb\x70-\x7f](?=(.))")
_X86_CALL = 0xE8
_X86_CALL_THROUGH_SLOT = b"\xff\x15"
_X86_LONGEST_CALL = 6
# B and BL differ in the top bit alone.
_ARM64_BRANCH_MASK, _ARM64_BRANCH = 0x7C000000, 0x14000000
_ARM64_LINKS = 0x80


class Call(NamedTuple):
    """A call instruction. A direct one has the ELF address of its `target`.

    One that `is_computed` goes through a function pointer, and not through the GOT.
    """

    target: int | None = None
    is_computed: bool = False


def called_from(namer: Namer, offset: int) -> Call | None:
    """Return the call whose last byte is at a caller's offset, or None without the binary."""
    address, function = namer.elf_address(offset), namer.function(offset)
    if address is None or function is None or namer.machine not in ("EM_X86_64", "EM_AARCH64"):
        return None
    is_x86 = namer.machine == "EM_X86_64"
    start = max(address + 1 - _X86_LONGEST_CALL, function.start) if is_x86 else address & ~3
    end = address + 1 if is_x86 else start + 4
    code = namer.code(function._replace(start=start, end=end))
    if not code or len(code) != end - start:
        return None
    if not is_x86:
        target = next((target for _, target in _arm64_branches(code, start)), None)
        return Call(target, target is None)
    if len(code) >= 5 and code[-5] == _X86_CALL:
        return Call(end + int.from_bytes(code[-4:], "little", signed=True))
    return Call(None, not code.startswith(_X86_CALL_THROUGH_SLOT))


def branches(namer: Namer, function: Symbol) -> Iterator[tuple[int, int]]:
    """Yield the ELF address of the last byte of each direct call or long jump, and its target.

    On x86-64, other bytes may look like one, so the caller must know the target that it seeks.
    """
    code = namer.code(function) or b""
    if namer.machine == "EM_AARCH64":
        yield from _arm64_branches(code, function.start)
    elif namer.machine == "EM_X86_64":
        for match in _X86_BRANCH.finditer(code):
            end = function.start + match.end(1)
            yield end - 1, end + int.from_bytes(match[1], "little", signed=True)


def jump_targets(namer: Namer, function: Symbol) -> set[int] | None:
    """Return all that a function may jump to, and perhaps more. None without the binary."""
    code, start = namer.code(function), function.start
    if code and namer.machine == "EM_AARCH64":
        branched = _arm64_branches(code, start)
        return {target for address, target in branched if code[address - start] < _ARM64_LINKS}
    if code and namer.machine == "EM_X86_64":
        distances = (
            (match.end(match.lastindex or 0), match[match.lastindex or 0])
            for match in _X86_JUMP.finditer(code)
        )
        return {start + end + int.from_bytes(raw, "little", signed=True) for end, raw in distances}
    return None


def _arm64_branches(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    for index, word in enumerate(struct.unpack_from(f"<{len(code) // 4}I", code)):
        if word & _ARM64_BRANCH_MASK == _ARM64_BRANCH:
            distance = (word & 0x1FFFFFF) - (word & 0x2000000)
            yield start + 4 * index + 3, start + 4 * (index + distance)
