# One step from a frame to its caller. It reads nothing but the registers and the stack's copy.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from opcollect.unwind.rules cimport *

cdef enum Outcome:
    GOES_ON
    WAITS
    WHOLE
    NO_INFORMATION
    COPY_ENDED
    TOO_DEEP
    BAD_FRAME
    TABLE_LATE

ctypedef struct Walk:
    const Machine *machine
    uint64_t registers[FROM_NOWHERE]  # and, last, the CFA
    uint64_t known  # a bit for each of them
    const uint8_t *copy
    uint64_t copy_address
    uint64_t copy_size
    bint was_interrupted  # If not, its program counter is a return address.

cdef inline uint64_t stack_pointer(const Walk *walk) noexcept nogil:
    return walk.registers[walk.machine.columns[SP_COLUMN]]

cdef inline uint64_t program_counter(const Walk *walk) noexcept nogil:
    return walk.registers[walk.machine.columns[PC_COLUMN]]

cdef inline Outcome fetch(
    const Walk *walk, const Location *location, uint64_t index, uint64_t *value
) noexcept nogil:
    if not walk.known >> location.base & 1:
        return NO_INFORMATION
    value[0] = walk.registers[location.base] + <int64_t>location.offset + 8 * index
    cdef uint64_t position = value[0] - walk.copy_address
    if location.is_indirect:
        if walk.copy_size < 8 or position > walk.copy_size - 8:
            return BAD_FRAME if value[0] < walk.copy_address else COPY_ENDED
        memcpy(value, walk.copy + position, 8)
        value[0] += <int64_t>location.addend
    return GOES_ON

cdef inline Outcome step(Walk *walk, const Rule *rule) noexcept nogil:
    cdef const uint8_t *places = walk.machine.columns
    cdef uint64_t sp = stack_pointer(walk), known = 0, index = 0, cfa
    cdef uint64_t[COLUMNS] values
    cdef size_t column
    if rule == NULL or rule.kind == NO_RULE:
        return NO_INFORMATION
    if rule.kind == ENTRY:
        return WHOLE
    if rule.cfa_index != FROM_NOWHERE:
        if not walk.known >> rule.cfa_index & 1:
            return NO_INFORMATION
        index = walk.registers[rule.cfa_index]
    cdef Outcome outcome = fetch(walk, &rule.cfa, index, &cfa)
    if outcome != GOES_ON:
        return outcome
    walk.registers[<int>FROM_CFA] = cfa
    walk.known |= <uint64_t>1 << FROM_CFA
    for column in range(COLUMNS):
        outcome = fetch(walk, &rule.columns[column], 0, &values[column])
        if outcome == GOES_ON:
            known |= <uint64_t>1 << places[column]
        elif column <= PC_COLUMN:
            return outcome
        elif outcome == BAD_FRAME and walk.was_interrupted:
            # Below the stack pointer. An epilogue has popped it, which compilers do not describe.
            values[column] = walk.registers[places[column]]
            known |= walk.known & <uint64_t>1 << places[column]
        else:
            values[column] = 0
    # Only a function that has not called another can be without a frame.
    if rule.kind != SIGNAL and values[SP_COLUMN] < sp + (not walk.was_interrupted):
        return BAD_FRAME
    values[PC_COLUMN] &= walk.machine.code_mask
    for column in range(COLUMNS):
        walk.registers[places[column]] = values[column]
    walk.known, walk.was_interrupted = known, rule.kind == SIGNAL
    return GOES_ON
