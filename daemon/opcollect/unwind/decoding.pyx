"""Chooses the decoder for an architecture, and answers simple questions about a piece of code."""

from libc.stdint cimport uint8_t

from collections import namedtuple

from opcollect.unwind cimport arm64_decoder, x86_decoder
from opcollect.unwind.instructions cimport *
from opcollect.unwind.rules cimport ARM64, COLUMNS, PC_COLUMN, X86_64, machine_of

cdef enum:
    MAX_CALL_BYTES = 7  # without prefixes, since what follows them is a call too

Decoded = namedtuple("Decoded", "address length is_call is_return falls_through target written")

cdef Abi x86 = Abi(machine_of(X86_64), x86_decoder.decode, 17, 7, 6, 0x1E3D, 8, 128, 1)
cdef Abi arm64 = Abi(machine_of(ARM64), arm64_decoder.decode, 32, 31, 29, 0x4007FFFF, 0, 0, 4)


cdef const Abi *abi_of(int architecture) except NULL:
    return &x86 if machine_of(architecture).architecture == X86_64 else &arm64


cdef uint32_t written_by(const Instruction *instruction) noexcept:
    cdef uint32_t written = instruction.clobbered
    cdef const Effect *effect
    for effect in instruction.effects[:instruction.effect_count]:
        if effect.operation not in (STORE, OVERWRITE, COMPARE):
            written |= 1u << effect.first
    return written


def decode(int architecture, bytes code not None, address):
    cdef const Abi *abi = abi_of(architecture)
    cdef const uint8_t *first = code
    cdef size_t at = 0, size = len(code)
    cdef Instruction this
    found = []
    while at < size:
        abi.decode(first + at, size - at, &this)
        if this.flow == UNKNOWN:
            break
        found.append(Decoded(
            address + at, this.length, is_call(&this), this.flow == RETURN,
            this.flow in (NEXT, BRANCH, CALL, INDIRECT_CALL),
            address + at + this.distance if this.flow in (JUMP, BRANCH, CALL) else None,
            written_by(&this),
        ))
        at += this.length
    return found


def changes_frame(int architecture, bytes code not None):
    cdef const Abi *abi = abi_of(architecture)
    cdef const uint8_t *first = code
    cdef size_t at = 0, size = len(code), column
    cdef uint32_t watched = 0
    cdef Instruction this
    for column in range(COLUMNS):
        if column != PC_COLUMN:
            watched |= 1u << abi.machine.columns[column]
    while at < size:
        abi.decode(first + at, size - at, &this)
        if this.flow == UNKNOWN:
            break
        if (written_by(&this) | (abi.caller_saved if is_call(&this) else 0)) & watched:
            return True
        at += this.length
    return False


def may_end_in_call(int architecture, bytes code not None):
    cdef const Abi *abi = abi_of(architecture)
    cdef const uint8_t *first = code
    cdef size_t length = abi.alignment, size = len(code)
    cdef Instruction this
    while length <= min(size, <size_t>MAX_CALL_BYTES):
        abi.decode(first + size - length, length, &this)
        if is_call(&this) and this.length == length:
            return True
        length += abi.alignment
    return False
