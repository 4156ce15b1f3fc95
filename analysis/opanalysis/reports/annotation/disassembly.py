"""Decodes machine code with capstone, for any of the known machines on any host."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

_X86 = ("EM_X86_64", "EM_386")
MACHINES = (*_X86, "EM_AARCH64")

_X86_BRANCH = re.compile(r"(?:bnd |notrack )?(?:call|j|loop|xbegin)\w*")
_ARM64_BRANCH = re.compile(r"bl?|bc?\.\w+|[ct]bn?z")
_LAST_OPERAND = re.compile(r"(?:^|#)(0x[0-9a-f]+|\d)$")
# Decoding restarts after each undecodable byte, so it must not copy all the rest each time.
_WINDOW_BYTES = 4096


class Instruction(NamedTuple):
    """`target` is where a direct call or jump leads."""

    elf_address: int
    code: bytes
    text: str
    target: int | None = None


def disassemble(
    machine: str, code: bytes, elf_address: int, sampled: Collection[int]
) -> Iterator[Instruction]:
    """Yield instructions that cover every byte. One that capstone does not know is a `.byte`.

    After such a byte x86 decoding may be out of step. It gets back into step at the next sampled
    address, where the processor itself saw an instruction begin.
    """
    decoder = _decoder(machine)
    branch, unit = (_X86_BRANCH, 1) if machine in _X86 else (_ARM64_BRANCH, 4)
    position, is_unsynced = 0, False
    while position < len(code):
        begun_at = position
        window = code[position : position + _WINDOW_BYTES]
        for address, size, mnemonic, operands in decoder.disasm_lite(
            window, elf_address + position
        ):
            is_unsynced = is_unsynced and address not in sampled
            if is_unsynced and any(address + inside in sampled for inside in range(1, size)):
                break
            operand = _LAST_OPERAND.search(operands) if branch.fullmatch(mnemonic) else None
            yield Instruction(
                address,
                code[position : position + size],
                f"{mnemonic:<7} {operands}".rstrip(),
                int(operand[1], 0) if operand else None,
            )
            position += size
        if position == begun_at:
            unknown = code[position : position + unit]
            listed = ", ".join(f"{byte:#04x}" for byte in unknown)
            yield Instruction(elf_address + position, unknown, f"{'.byte':<7} {listed}")
            position, is_unsynced = position + unit, machine in _X86


def _decoder(machine: str) -> Any:
    import capstone  # Annotating source alone never pays for this import.

    if machine in _X86:
        mode = capstone.CS_MODE_64 if machine == "EM_X86_64" else capstone.CS_MODE_32
        decoder = capstone.Cs(capstone.CS_ARCH_X86, mode)
        decoder.syntax = capstone.CS_OPT_SYNTAX_ATT
        return decoder
    # capstone 6 renamed the architecture.
    architecture = getattr(capstone, "CS_ARCH_AARCH64", None) or capstone.CS_ARCH_ARM64
    return capstone.Cs(architecture, capstone.CS_MODE_ARM)
