"""Decodes an arm64 instruction's effect on control flow and the general registers.

It goes by the encoding groups of the architecture. SME, memory tagging, the memory copy
instructions and privileged code are unknown.
"""

from libc.stdint cimport int32_t, uint8_t, uint32_t

from opcollect.unwind.instructions cimport *

cdef enum:
    SP = 31  # In most fields this number means the zero register instead.


cdef inline int32_t signed_field(uint32_t word, int shift, int bits) noexcept nogil:
    return <int32_t>(word << (32 - shift - bits)) >> (32 - bits)


cdef inline void write(Instruction *out, uint32_t number) noexcept nogil:
    """Note a write to the register in a field where 31 is the zero register."""
    if number & 31 != 31:
        out.clobbered |= 1u << (number & 31)


cdef inline void describe_immediate(Instruction *out, uint32_t word) noexcept nogil:
    cdef int target = word & 31, source = word >> 5 & 31, group = word >> 23 & 7
    cdef bint is_wide = word >> 31
    cdef int32_t number
    if group == 2 and not word >> 29 & 1:  # add, sub
        number = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        if is_wide:
            add_effect(out, COPY, target, source, -number if word >> 30 & 1 else number)
        else:
            out.clobbered = 1u << target
    elif group == 3:
        out.flow = UNKNOWN
    elif group == 4 and word >> 29 & 3 != 3:  # and, orr, eor
        if word >> 29 == 4 and source != 31:
            add_effect(out, ALIGN, target, source, 0)
        else:
            out.clobbered = 1u << target
    elif word & 0x7FE00000 == 0x52800000 and target != 31:  # movz, as for the size of a frame
        add_effect(out, SET, target, 0, word >> 5 & 0xFFFF)
    else:
        write(out, target)


cdef inline void describe_control(Instruction *out, uint32_t word) noexcept nogil:
    if word & 0x7C000000 == 0x14000000:  # b, bl
        out.flow, out.distance = CALL if word >> 31 else JUMP, 4 * signed_field(word, 0, 26)
    elif word & 0xFF000000u == 0x54000000:
        out.flow, out.distance = BRANCH, 4 * signed_field(word, 5, 19)
        if word & 14 == 0:
            out.condition = IF_NOT_EQUAL if word & 1 else IF_EQUAL
    elif word & 0x7C000000 == 0x34000000:  # cbz, tbz
        out.flow, out.distance = BRANCH, 4 * signed_field(word, 5, 14 if word >> 25 & 1 else 19)
    elif word == 0xD65F03C0u or word & 0xFFFFFBFFu == 0xD65F0BFFu:  # ret, retaa, retab
        out.flow = RETURN
    elif word & 0xFEDFF000u == 0xD61F0000u:  # br and blr, also with authentication
        out.flow = INDIRECT_CALL if word >> 21 & 1 else INDIRECT_JUMP
    elif word & 0xFFE0001Fu == 0xD4000001u:  # svc
        out.clobbered, out.is_system_call = 1, True
    elif word & 0xFFE0001Fu == 0xD4200000u:  # brk
        out.flow = TRAP
    elif word & 0xFFE00000u == 0xD5200000u:  # mrs
        write(out, word)
    elif word & 0xFFE00000u == 0xD5000000u:
        # Hints, barriers and msr. Signing the link register leaves its address as it is.
        out.is_padding = word == 0xD503201Fu  # nop
    else:
        out.flow = UNKNOWN


cdef inline void access(
    Instruction *out, uint32_t word, int number, int size, int32_t offset, bint is_load
) noexcept nogil:
    """Describe the load or store of one register at an offset from the base register."""
    cdef int base = word >> 5 & 31
    cdef bint is_vector = word >> 26 & 1
    if size == 8 and not is_vector and number != 31 and not (is_load and number == base):
        add_effect(out, LOAD if is_load else STORE, number, base, offset)
    elif not is_load:
        add_effect(out, OVERWRITE, size, base, offset)
    elif not is_vector:
        write(out, number)


cdef inline void describe_pair(Instruction *out, uint32_t word) noexcept nogil:
    cdef int base = word >> 5 & 31, mode = word >> 23 & 3
    cdef bint is_vector = word >> 26 & 1, is_load = word >> 22 & 1
    cdef int size = 4 << (word >> 30 if is_vector else word >> 31)
    cdef int32_t offset = signed_field(word, 15, 7) * size
    if word >> 30 == 3 or (word >> 30 == 1 and not is_vector and not is_load):
        out.flow = UNKNOWN
        return
    if mode == 3:
        add_effect(out, COPY, base, base, offset)
    access(out, word, word & 31, size, 0 if mode & 1 else offset, is_load)
    access(out, word, word >> 10 & 31, size, size + (0 if mode & 1 else offset), is_load)
    if mode == 1:
        add_effect(out, COPY, base, base, offset)


cdef inline void describe_single(Instruction *out, uint32_t word) noexcept nogil:
    cdef int base = word >> 5 & 31, kind = word >> 22 & 3, mode = word >> 10 & 3
    cdef bint is_vector = word >> 26 & 1
    cdef bint is_load = kind & 1 if is_vector else kind != 0
    cdef int size = 16 if is_vector and kind & 2 else 1 << (word >> 30)
    cdef int32_t offset = signed_field(word, 12, 9)
    cdef bint is_prefetch = not is_vector and size == 8 and kind == 2
    if not word >> 24 & 1 and word >> 21 & 1:  # Atomic, indexed by a register, or authenticated.
        if mode & 1:
            out.flow = UNKNOWN
        elif not is_vector and (mode == 0 or (is_load and not is_prefetch)):
            write(out, word)
    elif is_prefetch:
        pass
    elif word >> 24 & 1:
        access(out, word, word & 31, size, (word >> 10 & 0xFFF) * size, is_load)
    else:
        if mode == 3:
            add_effect(out, COPY, base, base, offset)
        access(out, word, word & 31, size, 0 if mode & 1 else offset, is_load)
        if mode == 1:
            add_effect(out, COPY, base, base, offset)


cdef inline void describe_memory(Instruction *out, uint32_t word) noexcept nogil:
    cdef int base = word >> 5 & 31, count
    if word & 0x38000000 == 0x28000000:
        describe_pair(out, word)
    elif word & 0x38000000 == 0x38000000:
        describe_single(out, word)
    elif word & 0x3B000000 == 0x18000000:  # A literal.
        if not word >> 26 & 1 and word >> 30 != 3:
            write(out, word)
    elif word & 0x3F000000 == 0x08000000:  # Exclusive, ordered, or compare and swap.
        write(out, word >> 16)
        if word & 0x80A00000u == 0x00200000:  # casp
            write(out, (word >> 16) + 1)
        elif word >> 22 & 1 and word & 0x00A00000 != 0x00A00000:
            write(out, word)
            write(out, word >> 10)
    elif word & 0x3F200C00 == 0x19000000:  # ldapur, stlur
        if word >> 22 & 3:
            write(out, word)
    elif word & 0xBE000000u == 0x0C000000:  # Vector structures, which may advance their base.
        count = (<const uint8_t *>b"\4\0\4\0\3\0\3\1\2\0\2\0\0\0\0\0")[word >> 12 & 15]
        if word & 0x019F0000 == 0x009F0000:
            add_effect(out, COPY, base, base, count * (8 << (word >> 30)))
        elif word >> 23 & 1:
            out.clobbered = 1u << base
    else:
        out.flow = UNKNOWN


cdef inline void describe_registers(Instruction *out, uint32_t word) noexcept nogil:
    cdef int target = word & 31, source = word >> 5 & 31, other = word >> 16 & 31
    cdef bint is_plain = word & 0x8000FC00u == 0x80006000u and other != 31  # 64 bits, not shifted
    if word & 0x3FE00000 == 0x0B200000:  # add or sub of an extended register, which may name sp
        if is_plain:
            add_effect(out, SUBTRACT if word >> 30 & 1 else ADD, target, source, other)
        else:
            out.clobbered = 1u << target
    elif word & 0x7FE003FF == 0x6B2003FF and is_plain:
        add_effect(out, COMPARE, SP, other, 0)
    elif word & 0xFFE0FFE0u == 0xAA0003E0u and target != 31 and other != 31:  # mov
        add_effect(out, COPY, target, other, 0)
    elif word & 0x1FE00000 != 0x1A400000:  # A conditional comparison has flags in that field.
        write(out, target)


cdef inline void describe_vector(Instruction *out, uint32_t word) noexcept nogil:
    cdef int operation = word >> 16 & 7
    if word & 0x5F20FC00 == 0x1E200000:  # To or from an integer: all but scvtf, ucvtf and an fmov.
        if operation != 2 and operation != 3 and operation != 7:
            write(out, word)
    elif word & 0x5F200000 == 0x1E000000:  # To or from fixed point.
        if operation < 2:
            write(out, word)
    elif word & 0xBFE0EC00u == 0x0E002C00:  # smov, umov
        write(out, word)


cdef inline void describe_sve(Instruction *out, uint32_t word) noexcept nogil:
    if word & 0xFFA0F000u == 0x04205000:  # addvl, addpl
        out.clobbered = 1u << (word & 31)
    elif (
        word & 0xFFA0F000u == 0x04A05000  # rdvl
        or word & 0xFF20E000u == 0x0420E000  # cnt, inc and dec by elements
        or word & 0xFF2EE000u == 0x0520A000  # lasta, lastb, clasta, clastb
        or word & 0xFF38C000u == 0x25208000  # cntp
        or word & 0xFF38F800u == 0x25288800  # incp, decp
    ):
        write(out, word)


cdef void decode(const uint8_t *code, size_t size, Instruction *out) noexcept nogil:
    begin(out)
    out.length = 4
    if size < 4:
        out.flow = UNKNOWN
        return
    cdef uint32_t word = code[0] | code[1] << 8 | code[2] << 16 | <uint32_t>code[3] << 24
    cdef int group = word >> 25 & 15
    if group & 14 == 8:
        describe_immediate(out, word)
    elif group & 14 == 10:
        describe_control(out, word)
    elif group & 5 == 4:
        describe_memory(out, word)
    elif group & 7 == 5:
        describe_registers(out, word)
    elif group & 7 == 7:
        describe_vector(out, word)
    elif group == 2:
        describe_sve(out, word)
    elif word >> 16 == 0:  # udf
        out.flow, out.is_padding = TRAP, word == 0
    else:
        out.flow = UNKNOWN
