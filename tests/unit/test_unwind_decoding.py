"""The decoders that rules are derived with, judged by capstone."""

import random
import re
import struct

import capstone
import pytest

from opcollect.unwind.decoding import changes_frame, decode, may_end_in_call
from opcollect.unwind.rules import Architecture

X86_64, ARM64 = Architecture.X86_64, Architecture.ARM64
# By their places in a sample.
X86_NAMES = [
    *(f"[re]?{letter}x|{letter}[lh]" for letter in "abcd"),
    *(f"[re]?{name}|{name}l" for name in ("si", "di", "bp", "sp")),
    "no instruction's operand",
    *(f"r{number}[dwb]?" for number in range(8, 16)),
]
ARM64_NAMES = [*(f"[xw]{number}" for number in range(29)), "[xw]29|fp", "[xw]30|lr", "w?sp"]
COUNT, ADDRESS = 60_000, 1 << 40
# capstone says that these write an operand which they only read.
OVERSTATED = {"test", "cwd", "cdq", "cqo", "cmp", "cmn", "tst", "svc", "st1"}


def written_by(instruction, names):
    if instruction.mnemonic in OVERSTATED or instruction.op_str == "rax, rax":
        return set()
    found = [instruction.reg_name(number) for number in instruction.regs_access()[1]]
    return {place for place, name in enumerate(names) for r in found if re.fullmatch(name, r)}


def places(mask):
    return {place for place in range(32) if mask >> place & 1}


def random_x86(rng):
    """Return bytes that start with prefixes and an escape, so that every opcode map is reached."""
    legacy = rng.choice([b"", b"", b"\x66", b"\xf2", b"\xf3"])
    legacy += rng.choice([b"", bytes([0x40 | rng.randrange(16)])])
    high, low = (
        rng.randrange(8) << 5 | rng.randint(1, 3),
        rng.randrange(256) | rng.choice([0, 0x78]),
    )
    start = rng.choice(
        [
            *(legacy + escape for escape in (b"", b"", b"\x0f", b"\x0f", b"\x0f\x38", b"\x0f\x3a")),
            bytes([0xC5, low]),
            bytes([0xC4, high, low]),
            bytes([0x62, high | 0x10, low | 4, rng.randrange(3) << 5 | 8]),
        ]
    )
    return start + rng.randbytes(15 - len(start))


def pairs(architecture, disassembler, make):
    """Yield both readings of each random instruction that both sides know."""
    disassembler.detail = True
    rng = random.Random(1)
    for _ in range(COUNT):
        code = make(rng)
        if (ours := decode(architecture, code, ADDRESS)) and (
            theirs := next(disassembler.disasm(code, ADDRESS, 1), None)
        ):
            yield ours[0], theirs


def test_x86_agrees_with_capstone():
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    differences, compared = {}, 0
    for ours, theirs in pairs(X86_64, disassembler, random_x86):
        compared += 1
        name = theirs.mnemonic.split()[-1]
        is_call, is_return = name == "call", name == "ret"
        missed = written_by(theirs, X86_NAMES) - places(ours.written)
        if (
            (ours.length, ours.is_call, ours.is_return) != (theirs.size, is_call, is_return)
            or (missed and not (is_call or is_return))
            or (ours.target is not None and ours.target != theirs.operands[0].imm)
            or (name.startswith(("j", "loop")) and ours.falls_through and ours.target is None)
        ):
            differences[name] = f"{theirs.bytes.hex()} {theirs.op_str} {missed} {ours.length}"

    assert differences == {}
    assert compared > COUNT // 4


def test_arm64_agrees_with_capstone():
    disassembler = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    differences, compared = {}, 0
    for ours, theirs in pairs(ARM64, disassembler, lambda rng: rng.randbytes(4)):
        compared += 1
        name = theirs.mnemonic
        is_call = name == "bl" or name.startswith("blr")
        missed = written_by(theirs, ARM64_NAMES) - places(ours.written)
        if (
            ours.is_call != is_call
            or (missed and not is_call)
            or (ours.target is not None and ours.target != theirs.operands[-1].imm)
        ):
            differences[name] = f"{theirs.bytes.hex()} {theirs.op_str} {missed}"

    assert differences == {}
    assert compared > COUNT // 4


@pytest.mark.parametrize(
    "code",
    [
        "d5 10 01 c0",  # APX's prefix
        "62 f4 7c 08 01 c0",  # APX's map
        "c2 08 00",  # ret $8
        "c8 10 00 00",  # enter
        "66 50",  # a push of two bytes
        "48 81 ec 00 01",  # cut short
        "66" * 15 + "90",
    ],
)
def test_x86_instruction_that_is_not_followed_is_unknown(code):
    assert decode(X86_64, bytes.fromhex(code), 0) == []


def test_frame_is_changed_by_the_registers_that_rules_restore():
    x86 = {"53": True, "31 db": True, "b7 01": True, "40 b7 01": False, "31 c0 c3": False}
    arm64 = {0xD10043FF: True, 0x94000000: True, 0xAA0003F3: True, 0xAA0003E1: False}

    assert {code: changes_frame(X86_64, bytes.fromhex(code)) for code in x86} == x86
    assert {word: changes_frame(ARM64, struct.pack("<I", word)) for word in arm64} == arm64


def test_calls_are_recognised_from_their_end():
    ends = {
        "e8 00 00 00 00": True,
        "41 ff d4": True,
        "ff 94 24 00 01 00 00": True,
        "e9 00 00 00 00": False,
        "ff d0 c3": False,
    }

    assert {code: may_end_in_call(X86_64, bytes.fromhex(code)) for code in ends} == ends
