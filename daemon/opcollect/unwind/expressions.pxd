# Reduces the DWARF expressions of call frame information to Locations, where they fit.

from libc.stdint cimport (
    INT16_MAX, INT16_MIN, INT32_MAX, INT32_MIN, int16_t, int32_t, int64_t, uint8_t,
    uint16_t, uint64_t,
)
from libc.string cimport memcmp

from opcollect.unwind.encodings cimport Reader, fixed, leb128
from opcollect.unwind.rules cimport FROM_CFA, FROM_NOWHERE, Location, Machine, register_plus

cdef enum:
    PLT_ENTRY_BYTES = 16
    MAX_TERMS = 8

# DW_OP_*
cdef enum:
    OP_DEREF = 0x06
    OP_CONST1U = 0x08
    OP_CONST8S = 0x0F
    OP_CONSTU = 0x10
    OP_CONSTS = 0x11
    OP_DUP = 0x12
    OP_DROP = 0x13
    OP_MINUS = 0x1C
    OP_MUL = 0x1E
    OP_PLUS = 0x22
    OP_PLUS_UCONST = 0x23
    OP_SHL = 0x24
    OP_LIT0 = 0x30
    OP_BREG0 = 0x70
    OP_BREGX = 0x92
    OP_NOP = 0x96

# Its value is base + 8 * index + offset or, if indirect, the word at that address + addend.
ctypedef struct Term:
    uint8_t base
    uint8_t index
    bint is_indirect
    uint64_t offset
    uint64_t addend

cdef inline Location nowhere() noexcept nogil:
    return Location(0, 0, FROM_NOWHERE, False)

cdef inline Location moved(Location location, uint64_t offset) noexcept nogil:
    if location.base == FROM_NOWHERE or not INT32_MIN <= <int64_t>offset <= INT32_MAX:
        return nowhere()
    location.offset = <int32_t>offset
    return location

cdef inline Term constant(uint64_t number) noexcept nogil:
    return Term(FROM_NOWHERE, FROM_NOWHERE, False, number, 0)

cdef inline bint is_constant(const Term *term) noexcept nogil:
    return term.base == FROM_NOWHERE and term.index == FROM_NOWHERE and not term.is_indirect

cdef inline bint combine(Term *left, Term right, int operation) noexcept nogil:
    """Apply a binary operation in place. Return False if the result is no Term."""
    if is_constant(left) and (operation == OP_PLUS or operation == OP_MUL):
        left[0], right = right, left[0]
    if not is_constant(&right):
        if (
            operation != OP_PLUS or left.is_indirect or right.is_indirect
            or max(left.base, right.base) != FROM_NOWHERE
            or max(left.index, right.index) != FROM_NOWHERE
        ):
            return False
        left.base, left.index = min(left.base, right.base), min(left.index, right.index)
    if operation == OP_PLUS or operation == OP_MINUS:
        right.offset = right.offset if operation == OP_PLUS else -right.offset
        if left.is_indirect:
            left.addend += right.offset
        else:
            left.offset += right.offset
        return True
    if left.is_indirect or left.index != FROM_NOWHERE:
        return False
    left.base, left.index, left.offset = FROM_NOWHERE, left.base, 8 * left.offset
    return right.offset == (8 if operation == OP_MUL else 3)

cdef inline bint read_operand(
    const Machine *machine, Reader *reader, int operation, Term *term
) noexcept nogil:
    """Read the term that an operation pushes. Return False if it is not such an operation."""
    cdef uint64_t number, sign
    if OP_LIT0 <= operation < OP_LIT0 + 32:
        term[0] = constant(operation - OP_LIT0)
    elif OP_CONST1U <= operation <= OP_CONST8S:
        number = 1 << ((operation - OP_CONST1U) >> 1)
        sign = <uint64_t>(operation & 1) << (8 * number - 1)
        term[0] = constant((fixed(reader, number) ^ sign) - sign)
    elif operation == OP_CONSTU or operation == OP_CONSTS:
        term[0] = constant(leb128(reader, operation == OP_CONSTS))
    elif OP_BREG0 <= operation < OP_BREG0 + 32 or operation == OP_BREGX:
        number = leb128(reader, False) if operation == OP_BREGX else operation - OP_BREG0
        term[0] = constant(leb128(reader, True))
        term.base = register_plus(machine, number, 0).base
        return term.base != FROM_NOWHERE
    else:
        return False
    return True

cdef inline Location evaluate(
    const Machine *machine, Reader reader, uint16_t *cfa_index
) noexcept nogil:
    """Evaluate the CFA's expression or, if `cfa_index` is NULL, that of a register.

    The latter starts with the CFA on its stack, and cannot have an index.
    """
    cdef Term[MAX_TERMS] stack
    cdef int operation, depth = cfa_index == NULL
    cdef bint fits = True
    stack[0] = Term(FROM_CFA, FROM_NOWHERE, False, 0, 0)
    while fits and reader.at < reader.end and depth < MAX_TERMS:
        operation = fixed(&reader, 1)
        if operation in (OP_PLUS, OP_MINUS, OP_MUL, OP_SHL) and depth > 1:
            depth -= 1
            fits = combine(&stack[depth - 1], stack[depth], operation)
        elif operation == OP_PLUS_UCONST and depth:
            fits = combine(&stack[depth - 1], constant(leb128(&reader, False)), OP_PLUS)
        elif operation == OP_DEREF and depth:
            fits, stack[depth - 1].is_indirect = not stack[depth - 1].is_indirect, True
        elif operation == OP_DUP and depth:
            stack[depth] = stack[depth - 1]
            depth += 1
        elif operation == OP_DROP and depth:
            depth -= 1
        elif operation != OP_NOP:
            fits = read_operand(machine, &reader, operation, &stack[depth])
            depth += 1
    if not fits or reader.failed or reader.at < reader.end or depth == 0:
        return nowhere()
    cdef Term top = stack[depth - 1]
    if not INT16_MIN <= <int64_t>top.addend <= INT16_MAX:
        return nowhere()
    if cfa_index != NULL:
        cfa_index[0] = top.index
    elif top.index != FROM_NOWHERE:
        return nowhere()
    return moved(Location(0, <int16_t>top.addend, top.base, top.is_indirect), top.offset)

cdef inline uint64_t plt_push_end(Reader expression) noexcept nogil:
    """Return N if this is GNU ld's rule for a PLT: rsp + 8, and 8 more where rip % 16 >= N."""
    cdef const uint8_t *code = expression.at
    if (
        expression.end - code == 11 and OP_LIT0 < code[6] < OP_LIT0 + PLT_ENTRY_BYTES
        and memcmp(code, b"\x77\x08\x80\x00\x3f\x1a", 6) == 0
        and memcmp(code + 7, b"\x2a\x33\x24\x22", 4) == 0
    ):
        return code[6] - OP_LIT0
    return 0
