# What a decoder says of an instruction: where control goes next, and what it does to the general
# registers and the stack. Registers go by their places in a sample.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

cdef enum:
    MAX_EFFECTS = 3

cdef enum Flow:
    UNKNOWN = 0  # Nothing else in the Instruction means anything.
    NEXT = 1
    JUMP = 2
    BRANCH = 3
    CALL = 4
    INDIRECT_CALL = 5
    RETURN = 6
    INDIRECT_JUMP = 7
    GOT_JUMP = 8  # through a word at a fixed address, so to another function
    TRAP = 9

cdef enum Condition:
    OTHER_CONDITION
    IF_EQUAL
    IF_NOT_EQUAL

cdef enum Operation:
    COPY  # first = second + offset
    SET  # first = offset
    ADD  # first = second + the register whose place is `offset`
    SUBTRACT  # first = second - that register
    ALIGN  # first = second, rounded down
    LOAD  # first = the word at second + offset
    STORE  # the word at second + offset = first
    OVERWRITE  # `first` bytes at second + offset change
    COMPARE  # first with second

ctypedef struct Effect:
    uint8_t operation
    uint8_t first
    uint8_t second
    int32_t offset

ctypedef struct Instruction:
    uint8_t length
    uint8_t flow
    uint8_t condition
    uint8_t is_padding
    uint8_t is_system_call
    uint8_t effect_count
    uint32_t clobbered  # a bit for each register that changes, after the effects, in another way
    int64_t distance  # from its start to the target of a JUMP, BRANCH or CALL
    Effect effects[MAX_EFFECTS]

ctypedef void (*Decoder)(const uint8_t *code, size_t size, Instruction *out) noexcept nogil

cdef inline void begin(Instruction *out) noexcept nogil:
    out.flow, out.condition, out.is_padding = NEXT, OTHER_CONDITION, False
    out.is_system_call = out.effect_count = out.clobbered = out.distance = 0

cdef inline void add_effect(
    Instruction *out, Operation operation, uint8_t first, uint8_t second, int32_t offset
) noexcept nogil:
    cdef Effect *effect = &out.effects[out.effect_count]
    effect.operation, effect.first, effect.second, effect.offset = operation, first, second, offset
    out.effect_count += 1

cdef inline bint is_call(const Instruction *instruction) noexcept nogil:
    return instruction.flow == CALL or instruction.flow == INDIRECT_CALL
