"""Runs the programs of .eh_frame or .debug_frame once, so that the drain only looks results up.

What cannot be put as a Location is unknown. FDEs that call for a look at the code are reported.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from opcollect.unwind.encodings cimport Reader, encoded, fixed, leb128, take
from opcollect.unwind.expressions cimport PLT_ENTRY_BYTES, evaluate, moved, nowhere, plt_push_end
from opcollect.unwind.rows cimport Rows, entry_rule
from opcollect.unwind.rules cimport *

cdef enum:
    MAX_REMEMBERED = 16
    MAX_CIE_BYTES = 1024
    MAX_SUSPECTS = 500000
    PC_RELATIVE = 0x10

cpdef enum Suspicion:
    NO_SUSPICION = 0
    EMPTY = 1
    UNUSUAL = 2
    HANDLES_EXCEPTIONS = 3
    SWITCHES_CONTEXT = 4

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

cdef uint64_t CIE_ID = ~<uint64_t>0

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
    bint is_debug_frame
    State initial

ctypedef struct Program:
    Reader reader
    const Cie *cie
    State state
    State remembered[MAX_REMEMBERED]
    size_t depth
    uint32_t saved  # a bit for each DWARF register that has been given a place
    bint is_unusual


cdef inline void begin(Program *program, Reader reader, const Cie *cie) noexcept:
    program.reader, program.cie, program.state = reader, cie, cie.initial
    program.depth = program.saved = program.is_unusual = 0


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
    cdef Location location = nowhere()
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
        location = evaluate(cie.machine, take(reader, leb128(reader, False)), NULL)
        if operation == EXPRESSION:
            location = nowhere() if location.is_indirect else location
            location.is_indirect = location.base != FROM_NOWHERE
        program.is_unusual |= column >= 0 and location.base == FROM_NOWHERE
    elif operation == RESTORE_EXTENDED and column >= 0:
        location = cie.initial.rule.columns[column]
    if number < 32 and location.is_indirect:
        program.saved |= 1u << number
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
    cdef bint was_indexed = program.state.rule.cfa_index != FROM_NOWHERE
    program.state.plt_push_end, program.state.rule.cfa_index = 0, FROM_NOWHERE
    if operation == DEF_CFA_EXPRESSION:
        expression = take(reader, leb128(reader, False))
        cfa[0] = evaluate(cie.machine, expression, &program.state.rule.cfa_index)
        if cie.machine.architecture == X86_64:
            program.state.plt_push_end = plt_push_end(expression)
        return
    # These change one half of a register and an offset, so after an expression they mean nothing.
    cdef bint has_halves = cfa.base != FROM_NOWHERE and not cfa.is_indirect and not was_indexed
    if operation == DEF_CFA_OFFSET or operation == DEF_CFA_OFFSET_SF:
        base = cfa[0] if has_halves else nowhere()
    else:
        base = register_plus(cie.machine, leb128(reader, False), 0)
    if operation == DEF_CFA_REGISTER:
        cfa[0] = moved(base if has_halves else nowhere(), <int64_t>cfa.offset)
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


cdef Reader next_record(Reader *reader, bint is_debug_frame, uint64_t *identifier) noexcept:
    """Consume a record and return its body. `identifier` is CIE_ID, or says where its CIE is."""
    cdef uint64_t length = fixed(reader, 4)
    cdef bint is_64_bit = length == 0xFFFFFFFFu
    cdef Reader record = take(reader, fixed(reader, 8) if is_64_bit else length)
    cdef size_t size = 8 if is_64_bit and is_debug_frame else 4
    identifier[0] = fixed(&record, size)
    if record.failed or identifier[0] == (CIE_ID >> 64 - 8 * size if is_debug_frame else 0):
        identifier[0] = CIE_ID
    return record


cdef bint read_cie(Reader reader, Cie *cie) noexcept:
    """Read a CIE from its length on. Return False if it is none, or of an unknown kind."""
    cdef Program program
    cdef uint64_t identifier
    reader = next_record(&reader, cie.is_debug_frame, &identifier)
    if reader.end - reader.at > MAX_CIE_BYTES or identifier != CIE_ID:
        return False
    cdef uint64_t version = fixed(&reader, 1)
    cdef Reader letters = reader, data
    while fixed(&reader, 1):
        pass
    # Version 4 gives the sizes of an address and of a segment selector.
    if version == 4 and fixed(&reader, 2) != 8:
        return False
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
    begin(&program, reader, cie)
    if run_to_advance(&program) or program.reader.failed or data.failed:
        return False
    cie.initial = program.state
    return version in (1, 3, 4) and cie.pointer_encoding & 0xF0 <= PC_RELATIVE


cdef int add_rows(Rows rows, uint64_t start, uint64_t end, State state) except -1:
    cdef uint64_t entry, edge
    if state.has_no_caller:
        state.rule.kind = ENTRY
    if not state.plt_push_end:
        return rows.add(start, end, &state.rule)
    while start < end:
        entry = start - start % PLT_ENTRY_BYTES
        if start - entry < state.plt_push_end:
            edge, state.rule.cfa = state.plt_push_end, register_plus(rows.machine, 7, 8)
        else:
            edge, state.rule.cfa = PLT_ENTRY_BYTES, register_plus(rows.machine, 7, 16)
        edge = start + min(edge - (start - entry), end - start)
        rows.add(start, edge, &state.rule)
        start = edge
    return 0


cdef bint is_of_another_context(const State *state) noexcept:
    """Whether the "caller" is where a longjmp or setcontext is going, as a buffer describes it."""
    cdef Location sp = state.rule.columns[<int>SP_COLUMN], pc = state.rule.columns[<int>PC_COLUMN]
    return state.rule.kind == ORDINARY and not state.has_no_caller and (
        sp.base != FROM_CFA or sp.is_indirect or (pc.base == FROM_CFA and pc.offset >= 0)
    )


cdef bint has_unusual_cfa(const Machine *machine, const State *state) noexcept:
    """Whether the CFA is other than an offset from sp or from the frame pointer."""
    cdef Location cfa = state.rule.cfa
    return not state.plt_push_end and (cfa.is_indirect or (
        cfa.base != machine.columns[<int>SP_COLUMN] and cfa.base != machine.columns[PC_COLUMN + 1]
    ))


cdef bint saves_exception_registers(const Program *program) noexcept:
    """Whether it saves the registers that carry an exception to its handler, and no other argument.

    Compilers do that for __builtin_eh_return alone.
    """
    return program.saved & 0x17 == (0x3 if program.cie.machine.architecture == X86_64 else 0x7)


cdef int read_fde(
    Rows rows, Reader reader, uint64_t reader_address, const Cie *cie, list suspects
) except -1:
    cdef Program program
    cdef uint64_t start = encoded(&reader, cie.pointer_encoding), distance
    if cie.pointer_encoding & PC_RELATIVE:
        start += reader_address
    cdef uint64_t end = start + encoded(&reader, cie.pointer_encoding), at = start
    if cie.has_augmentation_data:
        take(&reader, leb128(&reader, False))
    if rows.segment_of(start, end) == NULL or rows.rule_at(start) != NULL:
        return 0
    cdef Rule at_entry = entry_rule(cie.machine)
    cdef Suspicion suspicion = NO_SUSPICION
    cdef bint is_empty = True, starts_function = False, has_frame = False, has_epilogue = False
    rows.add_function(start)
    begin(&program, reader, cie)
    while at < end:
        distance = run_to_advance(&program)
        if program.reader.failed:
            program.is_unusual, is_empty = True, False
            rows.add_numbered(at, end, 0)
            break
        if is_of_another_context(&program.state):
            suspicion = SWITCHES_CONTEXT
            rows.forbid(at, end)
            break
        if distance == 0 or distance > end - at:
            distance = end - at
        is_empty = is_empty and not program.state.has_no_caller and (
            memcmp(&program.state.rule, &at_entry, sizeof(Rule)) == 0
        )
        starts_function |= is_empty
        if memcmp(&program.state.rule.cfa, &at_entry.cfa, sizeof(Location)):
            has_frame = not program.state.plt_push_end
        else:
            has_epilogue |= has_frame
        program.is_unusual |= has_unusual_cfa(cie.machine, &program.state)
        add_rows(rows, at, at + distance, program.state)
        at += distance
    if suspicion == NO_SUSPICION and starts_function and not program.state.has_no_caller:
        if saves_exception_registers(&program):
            suspicion = HANDLES_EXCEPTIONS
        elif is_empty or program.is_unusual:
            suspicion = EMPTY if is_empty else UNUSUAL
        elif has_frame and not has_epilogue:
            suspicion = UNUSUAL
    if suspicion != NO_SUSPICION and len(suspects) < MAX_SUSPECTS:
        suspects.append((start, end, <int>suspicion))
    return 0


def read_frames(
    bytes section not None, uint64_t elf_address, Rows rows not None, *, bint is_debug_frame=False
):
    cdef const uint8_t *first = section
    cdef const uint8_t *last = first + len(section)
    cdef Reader reader = Reader(first, last, False), record
    cdef uint64_t position, cie_position = CIE_ID
    cdef bint is_valid = False
    cdef Cie cie
    cie.machine, cie.is_debug_frame = rows.machine, is_debug_frame
    suspects = []
    while reader.at < reader.end:
        record = next_record(&reader, is_debug_frame, &position)
        if position != CIE_ID and not is_debug_frame:
            # .eh_frame counts back from the field, and .debug_frame from the section's start.
            position = record.at - first - 4 - position
        if position >= <uint64_t>(last - first):
            continue
        if position != cie_position:
            cie_position = position
            is_valid = read_cie(Reader(first + cie_position, last, False), &cie)
        if is_valid:
            read_fde(rows, record, elf_address + (record.at - first), &cie, suspects)
    return suspects
