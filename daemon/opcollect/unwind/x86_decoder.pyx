"""Decodes an x86-64 instruction's length, and its effect on control flow and the general registers.

Privileged instructions, far transfers and APX are unknown. A store is reported only if its address
is one register plus a displacement and its size is plain.
"""

from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from opcollect.unwind.instructions cimport *
from opcollect.unwind.x86_opcodes cimport *

cdef enum:
    MAX_LENGTH = 15
    # Decoding reads less than this, whatever the bytes are.
    LOOKAHEAD = 32
    NO_BASE = 0xFF

# Places in a sample. That of the program counter serves as a temporary.
cdef enum:
    AX, BX, CX, DX, SI, DI, BP, SP, TEMPORARY, R8, R9, R10, R11

cdef const uint8_t *PLACES = b"\x00\x02\x03\x01\x07\x06\x04\x05\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10"

ctypedef struct Fields:
    int opcode  # with the number of its map above the low byte
    uint8_t rex
    uint8_t prefix  # 0x66, 0xF2 or 0xF3, where that chooses the instruction
    uint8_t size  # of a general operand
    uint8_t vector_size
    uint8_t vvvv
    uint8_t is_evex
    uint8_t has_odd_address  # a segment, or 32 bits
    uint8_t is_register  # whether r/m is one
    uint8_t is_rip_relative
    uint8_t has_short_displacement
    uint8_t reg
    uint8_t rm
    uint8_t base  # a place, or NO_BASE unless the address is just that and the displacement
    int32_t displacement
    int32_t immediate


cdef inline int32_t read_32(const uint8_t *at) noexcept nogil:
    return <int32_t>(at[0] | at[1] << 8 | at[2] << 16 | <uint32_t>at[3] << 24)


cdef inline const uint8_t *read_prefixes(const uint8_t *at, Fields *fields) noexcept nogil:
    cdef const uint8_t *end = at + MAX_LENGTH
    fields.size = 4
    while ONE_BYTE[at[0]] == c'p' and at < end:
        fields.rex = at[0] if at[0] & 0xF0 == 0x40 else 0
        if at[0] == 0x66:
            fields.size, fields.prefix = 2, fields.prefix or 0x66
        elif at[0] == 0xF2 or at[0] == 0xF3:
            fields.prefix = at[0]
        elif at[0] == 0x64 or at[0] == 0x65 or at[0] == 0x67:
            fields.has_odd_address |= 2 if at[0] == 0x67 else 1
        at += 1
    return at


cdef inline char read_vex(const uint8_t **cursor, Fields *fields) noexcept nogil:
    """Read a VEX, EVEX or XOP prefix and the opcode after it. Return the opcode's letter."""
    cdef const uint8_t *at = cursor[0]
    cdef bint is_short = at[0] == 0xC5
    cdef int last = at[1] if is_short else at[2], number = 1 if is_short else at[1] & 0x1F
    fields.is_evex = at[0] == 0x62
    cursor[0] += 3 if is_short else 4 + fields.is_evex
    cdef int opcode = cursor[0][-1]
    fields.rex = 0x40 | (~at[1] >> 5 & 4 if is_short else ~at[1] >> 5 & 7 | last >> 4 & 8)
    fields.vvvv, fields.prefix = ~last >> 3 & 15, (<const uint8_t *>b"\0\x66\xf3\xf2")[last & 3]
    fields.vector_size = 16 << (last >> 2 & 1)
    if fields.is_evex:
        number, fields.vector_size = number & 15, 16 << (at[3] >> 5 & 3)
        if not last & 4:
            return c'.'
    fields.opcode = number << 8 | opcode
    if at[0] == 0x8F:
        return c'n' if (number == 8 or number == 9) and opcode >= 0x80 else c'.'
    if not 1 <= number <= 3:
        return c'.'
    return (VEX_0F if number == 1 else VEX_0F38 if number == 2 else VEX_0F3A)[opcode]


cdef inline char read_opcode(const uint8_t **cursor, Fields *fields) noexcept nogil:
    cdef const uint8_t *at = cursor[0]
    if at[0] == 0xC4 or at[0] == 0xC5 or at[0] == 0x62 or (at[0] == 0x8F and at[1] & 0x18):
        return c'.' if fields.rex or fields.prefix else read_vex(cursor, fields)
    fields.vector_size = 16
    if at[0] != 0x0F:
        fields.opcode, cursor[0] = at[0], at + 1
        return ONE_BYTE[at[0]]
    if at[1] != 0x38 and at[1] != 0x3A:
        fields.opcode, cursor[0] = 0x100 | at[1], at + 2
        return MAP_0F[at[1]]
    fields.opcode, cursor[0] = (0x200 if at[1] == 0x38 else 0x300) | at[2], at + 3
    return (MAP_0F38 if at[1] == 0x38 else MAP_0F3A)[at[2]]


cdef inline const uint8_t *read_modrm(const uint8_t *at, Fields *fields) noexcept nogil:
    cdef int mode = at[0] >> 6, base = at[0] & 7
    cdef bint is_plain = not fields.has_odd_address
    fields.reg, fields.rm = at[0] >> 3 & 7 | (fields.rex & 4) << 1, base | (fields.rex & 1) << 3
    fields.is_register, fields.is_rip_relative = mode == 3, mode == 0 and base == 5
    at += 1
    if mode != 3 and base == 4:
        is_plain &= at[0] >> 3 & 7 == 4 and not fields.rex & 2
        base = at[0] & 7
        at += 1
    if mode == 0 and base == 5:
        mode, is_plain = 2, False
    fields.base = PLACES[base | (fields.rex & 1) << 3] if is_plain and mode != 3 else NO_BASE
    if mode == 1:
        fields.displacement, fields.has_short_displacement = <int8_t>at[0], True
        return at + 1
    if mode == 2:
        fields.displacement = read_32(at)
        return at + 4
    return at


cdef inline int immediate_size(const Fields *fields) noexcept nogil:
    cdef int opcode = fields.opcode
    cdef char letter = IMMEDIATES[opcode & 0xFF]
    if opcode >= 0x100:
        if opcode & 0xFF0 == 0x180:
            return 4
        return opcode >> 8 == 3 or opcode >> 8 == 8 or opcode in (
            0x10F, 0x170, 0x171, 0x172, 0x173, 0x1A4, 0x1AC, 0x1BA, 0x1C2, 0x1C4, 0x1C5, 0x1C6
        )
    if (opcode == 0xF6 or opcode == 0xF7) and fields.reg & 7 < 2:  # test
        letter = c'b' if opcode == 0xF6 else c'z'
    if letter == c'z':
        return min(fields.size, 4)
    if letter == c'q':
        return 4 if fields.has_odd_address & 2 else 8
    return fields.size if letter == c'v' else letter == c'b'


cdef inline void write_register(
    Instruction *out, const Fields *fields, int number, int size
) noexcept nogil:
    # Without a REX prefix, the byte registers 4 to 7 are ah, ch, dh and bh.
    out.clobbered |= 1u << PLACES[number & 3 if size == 1 and not fields.rex else number]


cdef inline void write_memory(Instruction *out, const Fields *fields, int size) noexcept nogil:
    # EVEX counts a short displacement in operands.
    cdef int scale = size if fields.is_evex and fields.has_short_displacement else 1
    if fields.base != NO_BASE:
        add_effect(out, OVERWRITE, size, fields.base, fields.displacement * scale)


cdef inline void write_rm(Instruction *out, const Fields *fields, int size) noexcept nogil:
    if fields.is_register:
        write_register(out, fields, fields.rm, size)
    else:
        write_memory(out, fields, size)


cdef inline int stored_bytes(const Fields *fields) noexcept nogil:
    cdef int opcode = fields.opcode
    if opcode == 0x113 or opcode == 0x117 or opcode == 0x1D6:
        return 8
    if (opcode == 0x111 or opcode == 0x12B) and fields.prefix >= 0xF2:
        return 8 if fields.prefix == 0xF2 else 4
    return 8 if opcode >= 0x17F and not fields.prefix else fields.vector_size


cdef inline void push(Instruction *out, const Fields *fields, int place) noexcept nogil:
    add_effect(out, COPY, SP, SP, -8)
    if place == NO_BASE or place == SP:
        add_effect(out, OVERWRITE, 8, SP, 0)
    else:
        add_effect(out, STORE, place, SP, 0)
    if fields.size == 2:
        out.flow = UNKNOWN


cdef inline void pop(Instruction *out, const Fields *fields, int place) noexcept nogil:
    add_effect(out, LOAD, place, SP, 0)
    if place != SP:
        add_effect(out, COPY, SP, SP, 8)
    if fields.size == 2:
        out.flow = UNKNOWN


cdef inline void swap(Instruction *out, const Fields *fields, int one, int other) noexcept nogil:
    if fields.size == 8:
        add_effect(out, COPY, TEMPORARY, one, 0)
        add_effect(out, COPY, one, other, 0)
        add_effect(out, COPY, other, TEMPORARY, 0)
        out.clobbered = 1 << TEMPORARY
    else:
        out.clobbered = 1u << one | 1u << other


cdef inline void transfer(Instruction *out, const Fields *fields, int flow) noexcept nogil:
    # Intel and AMD disagree on what an operand size prefix does to a branch.
    out.flow = UNKNOWN if fields.size == 2 else flow
    out.distance = <long long>fields.immediate + out.length


cdef void describe_without_modrm(Instruction *out, const Fields *fields) noexcept nogil:
    cdef int opcode = fields.opcode, number = opcode & 7 | (fields.rex & 1) << 3
    if opcode & 0xFF0 == 0x70 or opcode & 0xFF0 == 0x180:
        transfer(out, fields, BRANCH)
        if opcode & 14 == 4:
            out.condition = IF_NOT_EQUAL if opcode & 1 else IF_EQUAL
    elif opcode & 0xFF8 == 0x50:
        push(out, fields, PLACES[number])
    elif opcode & 0xFF8 == 0x58:
        pop(out, fields, PLACES[number])
    elif opcode & 0xFF8 == 0x90:
        if number:
            swap(out, fields, AX, PLACES[number])
        out.is_padding = number == 0 and fields.prefix != 0xF3
    elif opcode & 0xFF0 == 0xB0 or opcode & 0xFF8 == 0x1C8:  # mov of an immediate; bswap
        write_register(out, fields, number, 1 if opcode < 0xB8 else 8)
    elif opcode in (0xE8, 0xE9, 0xEB):
        transfer(out, fields, CALL if opcode == 0xE8 else JUMP)
    elif opcode == 0xC3:
        transfer(out, fields, RETURN)
    elif opcode in (0xE0, 0xE1, 0xE2, 0xE3):  # loop, jrcxz
        transfer(out, fields, BRANCH)
        out.clobbered = (opcode != 0xE3) << CX
    elif opcode in (0x68, 0x6A, 0x9C):
        push(out, fields, NO_BASE)
    elif opcode == 0x9D:  # popf
        pop(out, fields, TEMPORARY)
        out.clobbered = 1 << TEMPORARY
    elif opcode == 0xC9:  # leave
        add_effect(out, COPY, SP, BP, 0)
        pop(out, fields, BP)
    elif opcode in (0xCC, 0xF4, 0x10B):  # int3, hlt, ud2
        out.flow, out.is_padding = TRAP, opcode == 0xCC
    elif opcode == 0x1B9:  # ud1, whose operands do not matter
        out.flow = TRAP
    elif opcode == 0x99:
        out.clobbered = 1 << DX
    elif opcode == 0x105:  # syscall
        out.clobbered, out.is_system_call = 1 << AX | 1 << CX | 1 << R11, True
    elif opcode == 0x131 or opcode == 0x133:  # rdtsc, rdpmc
        out.clobbered = 1 << AX | 1 << DX
    elif opcode == 0x1A2:  # cpuid
        out.clobbered = 1 << AX | 1 << BX | 1 << CX | 1 << DX
    else:  # The string instructions, of which lods alone writes rax.
        out.clobbered = 1 << SI | 1 << DI | 1 << CX | (opcode & 0xFE == 0xAC) << AX


cdef inline void describe_move(Instruction *out, const Fields *fields) noexcept nogil:
    cdef int reg = PLACES[fields.reg], rm = PLACES[fields.rm]
    cdef bint is_store = fields.opcode == 0x89
    if fields.size == 8 and fields.is_register and fields.opcode != 0x8D:
        add_effect(out, COPY, rm if is_store else reg, reg if is_store else rm, 0)
    elif fields.size == 8 and fields.base != NO_BASE:
        add_effect(
            out, STORE if is_store else COPY if fields.opcode == 0x8D else LOAD,
            reg, fields.base, fields.displacement,
        )
    elif is_store:
        write_rm(out, fields, fields.size)
    else:
        out.clobbered = 1u << reg


cdef inline void describe_arithmetic(Instruction *out, const Fields *fields) noexcept nogil:
    """Describe add, or, adc, sbb, and, sub, xor or cmp of an immediate."""
    cdef int which = fields.reg & 7, rm = PLACES[fields.rm]
    cdef int size = 1 if fields.opcode == 0x80 else fields.size
    cdef bint is_pointer = size == 8 and fields.is_register
    if is_pointer and (which == 0 or which == 5) and fields.immediate >= -0x7FFFFFFF:
        add_effect(out, COPY, rm, rm, -fields.immediate if which else fields.immediate)
    elif is_pointer and which == 4 and fields.immediate < 0:
        add_effect(out, ALIGN, rm, rm, 0)
    # Fences and stack probes add 0 to the top of the stack, or OR it in.
    elif which != 7 and (which > 1 or fields.immediate or fields.is_register):
        write_rm(out, fields, size)


cdef inline void describe_group_5(Instruction *out, const Fields *fields) noexcept nogil:
    cdef int which = fields.reg & 7
    if which < 2:
        write_rm(out, fields, 1 if fields.opcode == 0xFE else fields.size)
    elif fields.opcode == 0xFE or which & 1:
        out.flow = UNKNOWN
    elif which == 2:
        transfer(out, fields, INDIRECT_CALL)
    elif which == 4:
        transfer(out, fields, GOT_JUMP if fields.is_rip_relative else INDIRECT_JUMP)
    elif fields.base != NO_BASE:
        add_effect(out, LOAD, TEMPORARY, fields.base, fields.displacement)
        push(out, fields, TEMPORARY)
        out.clobbered = 1 << TEMPORARY
    else:
        push(out, fields, PLACES[fields.rm] if fields.is_register else NO_BASE)


cdef void describe_with_modrm(Instruction *out, const Fields *fields) noexcept nogil:
    cdef int opcode = fields.opcode, which = fields.reg & 7
    cdef int reg = PLACES[fields.reg], rm = PLACES[fields.rm]
    cdef int size = fields.size if opcode & 1 else 1
    if opcode in (0x89, 0x8B, 0x8D):
        describe_move(out, fields)
    elif opcode in (0x80, 0x81, 0x83):
        describe_arithmetic(out, fields)
    elif opcode in (0xFE, 0xFF):
        describe_group_5(out, fields)
    elif opcode in (0x39, 0x3B):
        if size == 8 and fields.is_register and (reg == SP or rm == SP):
            add_effect(out, COMPARE, SP, rm if reg == SP else reg, 0)
    elif opcode == 0x11F:
        out.is_padding = True
    elif opcode == 0x11E:  # endbr64, rdssp
        out.clobbered = <uint32_t>(fields.is_register != 0 and which == 1) << rm
    elif opcode in (0xC6, 0xC7):
        if which == 0:
            write_rm(out, fields, size)
        elif which != 7 or not fields.is_register:
            out.flow = UNKNOWN
        elif opcode == 0xC7:  # xbegin
            transfer(out, fields, BRANCH)
            out.clobbered = 1 << AX
    elif opcode in (0xF6, 0xF7):
        if which >= 4:
            out.clobbered = 1 << AX | (size > 1) << DX
        elif which >= 2:
            write_rm(out, fields, size)
    elif opcode == 0x87 and fields.is_register:
        swap(out, fields, reg, rm)
    elif opcode in (0x87, 0x1B0, 0x1B1):  # xchg, cmpxchg
        write_rm(out, fields, size)
        out.clobbered |= 1u << (reg if opcode == 0x87 else AX)
    elif opcode == 0x8F:
        pop(out, fields, rm if fields.is_register else TEMPORARY)
        if fields.base != NO_BASE:
            add_effect(out, STORE, TEMPORARY, fields.base, fields.displacement)
        out.clobbered = 1 << TEMPORARY
    elif opcode == 0xDF:  # fnstsw
        out.clobbered = <uint32_t>(fields.is_register != 0 and which == 4) << AX
    elif opcode == 0x101:  # xgetbv, xend, xtest, rdpkru, wrpkru, rdtscp
        out.clobbered = 1 << AX | 1 << CX | 1 << DX
        if not fields.is_register or which << 3 | fields.rm & 7 not in (16, 21, 22, 46, 47, 57):
            out.flow = UNKNOWN
    elif opcode in (0x12C, 0x12D, 0x178, 0x179):  # Only the scalar conversions write a register.
        out.clobbered = <uint32_t>(fields.prefix >= 0xF2) << reg
    elif opcode == 0x17E:
        if fields.prefix != 0xF3:
            write_rm(out, fields, max(fields.size & 8, 4))
    elif opcode == 0x1AE:  # rdfsbase and rdgsbase, among fences and saves of state
        out.clobbered = <uint32_t>(fields.is_register != 0 and which < 2) << rm
    elif opcode == 0x1BA:  # bt, bts, btr, btc
        if which > 4:
            write_rm(out, fields, fields.size)
    elif opcode == 0x1C7:  # rdrand, cmpxchg16b
        out.clobbered = 1u << rm if fields.is_register else 1 << AX | 1 << DX
    elif opcode == 0x2F1:  # crc32, movbe
        if fields.prefix == 0xF2:
            out.clobbered = 1u << reg
        else:
            write_memory(out, fields, fields.size)
    elif opcode in (0x2F3, 0x2F6):  # blsr and its like; mulx
        out.clobbered = 1u << PLACES[fields.vvvv] | <uint32_t>(opcode == 0x2F6) << reg
    elif opcode in (0x314, 0x315, 0x316, 0x317):  # pextrb, pextrw, pextrd, extractps
        size = max(fields.size & 8, 4) if opcode == 0x316 else min(1 << (opcode & 3), 4)
        write_rm(out, fields, 8 if fields.is_register else size)
    elif opcode in (0x319, 0x339, 0x31B, 0x33B):  # These extract a part of a vector.
        write_memory(out, fields, 32 if opcode & 2 else 16)
    elif opcode in (0x361, 0x363):  # pcmpestri, pcmpistri
        out.clobbered = 1 << CX
    else:
        out.flow = UNKNOWN


cdef void decode(const uint8_t *code, size_t size, Instruction *out) noexcept nogil:
    cdef uint8_t[LOOKAHEAD] padded
    cdef Fields fields
    if size < LOOKAHEAD:
        memset(padded, 0, LOOKAHEAD)
        memcpy(padded, code, size)
        code = padded
    memset(&fields, 0, sizeof(Fields))
    begin(out)
    cdef const uint8_t *at = read_prefixes(code, &fields)
    cdef char letter = read_opcode(&at, &fields)
    if fields.rex & 8:
        fields.size = 8
    if letter not in b"-a*.p":
        at = read_modrm(at, &fields)
    cdef int count = immediate_size(&fields)
    if count:
        fields.immediate = <int8_t>at[0] if count == 1 else read_32(at)
    out.length = at + count - code
    if letter in b".p" or out.length > MAX_LENGTH or out.length > size:
        out.flow, out.length = UNKNOWN, 1
    elif letter == c'M':
        describe_with_modrm(out, &fields)
    elif letter == c'*':
        describe_without_modrm(out, &fields)
    elif letter == c's':
        write_memory(out, &fields, stored_bytes(&fields))
    elif letter == c'a':
        out.clobbered = 1 << AX
    elif letter in b"EeGgXx":
        count = 1 if letter in b"egx" else fields.size
        if letter not in b"Gg":
            write_rm(out, &fields, count)
        if letter not in b"Ee":
            write_register(out, &fields, fields.reg, count)
