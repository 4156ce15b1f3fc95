"""Runs the programs of .eh_frame, once, so that the drain has only to look their results up.

What cannot be put as a Location is unknown, and a stack that needs it ends there.
"""

from libc.stdint cimport (
    INT16_MAX, INT32_MAX, INT32_MIN, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t,
)
from libc.string cimport memcmp

from opcollect.unwind.encodings cimport Reader, encoded, fixed, leb128, take
from opcollect.unwind.rows cimport Rows
from opcollect.unwind.rules cimport *

cdef enum:
    MAX_REMEMBERED = 16
    MAX_CIE_BYTES = 1024
    PLT_ENTRY_BYTES = 16
    PC_RELATIVE = 0x10

# DW_CFA_*. The first three have an operand in their low six bits.
cdef enum:
    ADVANCE_LOC = 0x40
    OFFSET = 0x80
    RESTORE = 0xC0
    NOP = 0x00
    ADVANCE_LOC1 = 0x02
    ADVANCE_LOC4 = 0x04
    OFFSET_EXTENDED = 0x05
    RESTORE_EXTENDED = 0x06
    UNDEFINED = 0x07
    SAME_VALUE = 0x08
    REGISTER = 0x09
    REMEMBER_STATE = 0x0A
    RESTORE_STATE = 0x0B
    DEF_CFA = 0x0C
    DEF_CFA_REGISTER = 0x0D
    DEF_CFA_OFFSET = 0x0E
    DEF_CFA_EXPRESSION = 0x0F
    EXPRESSION = 0x10
    OFFSET_EXTENDED_SF = 0x11
    DEF_CFA_SF = 0x12
    DEF_CFA_OFFSET_SF = 0x13
    VAL_OFFSET = 0x14
    VAL_OFFSET_SF = 0x15
    VAL_EXPRESSION = 0x16
    NEGATE_RA_STATE = 0x2D
    GNU_ARGS_SIZE = 0x2E

# DW_OP_*
cdef enum:
    DEREF = 0x06
    PLUS_UCONST = 0x23
    LIT0 = 0x30
    BREG0 = 0x70

ctypedef struct State:
    Rule rule
    bint has_no_caller
    uint64_t plt_push_end  # In a PLT entry, from this byte on the stack is a word deeper.

ctypedef struct Cie:
    const Machine *machine
    uint64_t code_factor
    uint64_t data_factor
    uint64_t return_register
    uint8_t pointer_encoding
    bint has_augmentation_data
    State initial

ctypedef struct Program:
    Reader reader
    const Cie *cie
    State state
    State remembered[MAX_REMEMBERED]
    size_t depth

cdef Location NOWHERE = Location(0, 0, FROM_NOWHERE, False)


cdef inline Location moved(Location location, uint64_t offset) noexcept:
    if location.base == FROM_NOWHERE or not INT32_MIN <= <int64_t>offset <= INT32_MAX:
        return NOWHERE
    location.offset = <int32_t>offset
    return location


cdef Location evaluate(const Machine *machine, Reader expression) noexcept:
    """Evaluate an expression that is a register and an offset, perhaps dereferenced.

    That is all that realigned stacks and signal frames need.
    """
    cdef uint64_t addend, number = fixed(&expression, 1) - BREG0
    cdef Location location = moved(register_plus(machine, number, 0), leb128(&expression, True))
    if expression.at < expression.end:
        location.is_indirect = True
        expression.failed |= fixed(&expression, 1) != DEREF
    if expression.at < expression.end:
        expression.failed |= fixed(&expression, 1) != PLUS_UCONST
        addend = leb128(&expression, False)
        expression.failed |= addend > INT16_MAX
        location.addend = <int16_t>addend
    if number >= 32 or expression.failed or expression.at < expression.end:
        return NOWHERE
    return location


cdef uint64_t plt_push_end(Reader expression) noexcept:
    """Return N if this is GNU ld's rule for a PLT: rsp + 8, and 8 more where rip % 16 >= N."""
    cdef const uint8_t *code = expression.at
    if (
        expression.end - code == 11 and LIT0 < code[6] < LIT0 + PLT_ENTRY_BYTES
        and memcmp(code, b"\x77\x08\x80\x00\x3f\x1a", 6) == 0
        and memcmp(code + 7, b"\x2a\x33\x24\x22", 4) == 0
    ):
        return code[6] - LIT0
    return 0


cdef int column_of(const Cie *cie, uint64_t number) noexcept:
    """Return the column of a DWARF register, or -1 for one that is not followed."""
    cdef int column, place = register_plus(cie.machine, number, 0).base
    if number == cie.return_register:
        return PC_COLUMN
    for column in range(COLUMNS):
        if cie.machine.columns[column] == place:
            return column
    return -1


cdef void describe_register(Program *program, int operation, uint64_t number) noexcept:
    cdef Reader *reader = &program.reader
    cdef const Cie *cie = program.cie
    cdef int column = column_of(cie, number)
    cdef Location location = NOWHERE
    cdef bint is_signed = operation == OFFSET_EXTENDED_SF or operation == VAL_OFFSET_SF
    if operation == OFFSET_EXTENDED or operation == OFFSET_EXTENDED_SF:
        location = moved(
            Location(0, 0, FROM_CFA, True), leb128(reader, is_signed) * cie.data_factor
        )
    elif operation == VAL_OFFSET or operation == VAL_OFFSET_SF:
        location = moved(
            Location(0, 0, FROM_CFA, False), leb128(reader, is_signed) * cie.data_factor
        )
    elif operation == SAME_VALUE:
        location = register_plus(cie.machine, number, 0)
    elif operation == REGISTER:
        location = register_plus(cie.machine, leb128(reader, False), 0)
    elif operation == EXPRESSION or operation == VAL_EXPRESSION:
        location = evaluate(cie.machine, take(reader, leb128(reader, False)))
        if operation == EXPRESSION:
            location = NOWHERE if location.is_indirect else location
            location.is_indirect = location.base != FROM_NOWHERE
    elif operation == RESTORE_EXTENDED and column >= 0:
        location = cie.initial.rule.columns[column]
    if column >= 0:
        program.state.rule.columns[column] = location
    if column == PC_COLUMN:
        program.state.has_no_caller = operation == UNDEFINED or (
            operation == RESTORE_EXTENDED and cie.initial.has_no_caller
        )


cdef void describe_cfa(Program *program, int operation) noexcept:
    cdef Reader *reader = &program.reader
    cdef const Cie *cie = program.cie
    cdef Location *cfa = &program.state.rule.cfa
    cdef Reader expression
    cdef Location base
    program.state.plt_push_end = 0
    if operation == DEF_CFA_EXPRESSION:
        expression = take(reader, leb128(reader, False))
        cfa[0] = evaluate(cie.machine, expression)
        if cie.machine.architecture == X86_64:
            program.state.plt_push_end = plt_push_end(expression)
        return
    # These change one half of a register and an offset, so after an expression they mean nothing.
    cdef bint has_halves = cfa.base != FROM_NOWHERE and not cfa.is_indirect
    if operation == DEF_CFA_OFFSET or operation == DEF_CFA_OFFSET_SF:
        base = cfa[0] if has_halves else NOWHERE
    else:
        base = register_plus(cie.machine, leb128(reader, False), 0)
    if operation == DEF_CFA_REGISTER:
        cfa[0] = moved(base if has_halves else NOWHERE, <int64_t>cfa.offset)
    elif operation == DEF_CFA or operation == DEF_CFA_OFFSET:
        cfa[0] = moved(base, leb128(reader, False))
    else:
        cfa[0] = moved(base, leb128(reader, True) * cie.data_factor)


cdef uint64_t run_to_advance(Program *program) noexcept:
    """Run up to the next advance, and return its bytes of code: 0 at the end or on failure."""
    cdef Reader *reader = &program.reader
    cdef uint64_t distance = 0
    cdef int operation
    while distance == 0 and reader.at < reader.end and not reader.failed:
        operation = fixed(reader, 1)
        if operation & 0xC0 == ADVANCE_LOC:
            distance = (operation & 0x3F) * program.cie.code_factor
        elif ADVANCE_LOC1 <= operation <= ADVANCE_LOC4:
            distance = fixed(reader, 1 << (operation - ADVANCE_LOC1)) * program.cie.code_factor
        elif operation & 0xC0 == OFFSET:
            describe_register(program, OFFSET_EXTENDED, operation & 0x3F)
        elif operation & 0xC0 == RESTORE:
            describe_register(program, RESTORE_EXTENDED, operation & 0x3F)
        elif (
            DEF_CFA <= operation <= DEF_CFA_EXPRESSION
            or DEF_CFA_SF <= operation <= DEF_CFA_OFFSET_SF
        ):
            describe_cfa(program, operation)
        elif OFFSET_EXTENDED <= operation <= REGISTER or EXPRESSION <= operation <= VAL_EXPRESSION:
            describe_register(program, operation, leb128(reader, False))
        elif operation == REMEMBER_STATE and program.depth < MAX_REMEMBERED:
            program.remembered[program.depth] = program.state
            program.depth += 1
        elif operation == RESTORE_STATE and program.depth:
            program.depth -= 1
            program.state = program.remembered[program.depth]
        elif operation == GNU_ARGS_SIZE:
            leb128(reader, False)
        elif operation != NOP and operation != NEGATE_RA_STATE:
            reader.failed = True
    return 0 if reader.failed else distance


cdef bint read_cie(Reader reader, Cie *cie) noexcept:
    """Read a CIE from its length on. Return False if it is none, or of an unknown kind."""
    cdef Program program
    cdef uint64_t length = fixed(&reader, 4)
    reader = take(&reader, length)
    if length > MAX_CIE_BYTES or fixed(&reader, 4):
        return False
    cdef uint64_t version = fixed(&reader, 1)
    cdef Reader letters = reader, data
    while fixed(&reader, 1):
        pass
    cie.code_factor = leb128(&reader, False)
    cie.data_factor = leb128(&reader, True)
    cie.return_register = fixed(&reader, 1) if version == 1 else leb128(&reader, False)
    cie.pointer_encoding = 0
    cie.initial.rule = identity_rule(cie.machine)
    cie.initial.has_no_caller, cie.initial.plt_push_end = False, 0
    cdef uint64_t letter = fixed(&letters, 1)
    cie.has_augmentation_data = letter == c'z'
    data = take(&reader, leb128(&reader, False) if cie.has_augmentation_data else 0)
    while letter:
        if letter == c'R':
            cie.pointer_encoding = fixed(&data, 1)
        elif letter == c'P':
            encoded(&data, fixed(&data, 1))
        elif letter == c'L':
            fixed(&data, 1)
        elif letter == c'S':
            cie.initial.rule.kind = SIGNAL
        elif letter not in b"zBG":
            return False
        letter = fixed(&letters, 1)
    program.reader, program.cie, program.state, program.depth = reader, cie, cie.initial, 0
    if run_to_advance(&program) or program.reader.failed or data.failed:
        return False
    cie.initial = program.state
    return (version == 1 or version == 3) and cie.pointer_encoding & 0xF0 <= PC_RELATIVE


cdef int add_rows(Rows rows, uint64_t start, uint64_t end, State state) except -1:
    cdef uint64_t entry, edge
    if state.has_no_caller:
        state.rule.kind = ENTRY
    if not state.plt_push_end:
        return rows.add(start, end, &state.rule, False)
    while start < end:
        entry = start - start % PLT_ENTRY_BYTES
        if start - entry < state.plt_push_end:
            edge, state.rule.cfa = state.plt_push_end, register_plus(rows.machine, 7, 8)
        else:
            edge, state.rule.cfa = PLT_ENTRY_BYTES, register_plus(rows.machine, 7, 16)
        edge = start + min(edge - (start - entry), end - start)
        rows.add(start, edge, &state.rule, False)
        start = edge
    return 0


cdef int read_fde(Rows rows, Reader reader, uint64_t reader_address, const Cie *cie) except -1:
    cdef Program program
    cdef uint64_t start = encoded(&reader, cie.pointer_encoding), distance
    if cie.pointer_encoding & PC_RELATIVE:
        start += reader_address
    cdef uint64_t end = start + encoded(&reader, cie.pointer_encoding)
    if cie.has_augmentation_data:
        take(&reader, leb128(&reader, False))
    if rows.segment_of(start, end) == NULL:
        return 0
    program.reader, program.cie, program.state, program.depth = reader, cie, cie.initial, 0
    while start < end:
        distance = run_to_advance(&program)
        if program.reader.failed:
            break
        if distance == 0 or distance > end - start:
            distance = end - start
        add_rows(rows, start, start + distance, program.state)
        start += distance
    return 0


def read_frames(bytes section not None, uint64_t elf_address, Rows rows not None):
    cdef const uint8_t *first = section
    cdef const uint8_t *last = first + len(section)
    cdef Reader reader = Reader(first, last, False), record
    cdef uint64_t distance, position, cie_position = ~<uint64_t>0
    cdef bint is_valid = False
    cdef Cie cie
    cie.machine = rows.machine
    while reader.at < reader.end:
        record = take(&reader, fixed(&reader, 4))
        position = record.at - first
        distance = fixed(&record, 4)
        if distance == 0 or distance > position:
            continue
        if position - distance != cie_position:
            cie_position = position - distance
            is_valid = read_cie(Reader(first + cie_position, last, False), &cie)
        if is_valid:
            read_fde(rows, record, elf_address + position + 4, &cie)
