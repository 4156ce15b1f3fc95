from libc.stdint cimport int32_t, uint32_t

from opcollect.unwind.decoding cimport Abi
from opcollect.unwind.instructions cimport Instruction
from opcollect.unwind.rules cimport Rule

cdef enum:
    MAX_SLOTS = 8

# What a Value is counted from.
cdef enum:
    NOT_KNOWN = 0
    ZERO = 1
    RETURN_ADDRESS = 2
    CALLERS_VALUE = 3  # plus a column: what that register held at the function's entry
    THE_CFA = 16
    # From here up, each number is an address in the stack at an unknown distance from the CFA,
    # such as the result of aligning sp. It is named for the place in the code that made it.
    FIRST_DYNAMIC = 17

ctypedef struct Value:
    uint32_t origin
    int32_t offset

ctypedef struct Slot:
    Value address
    Value content

# What is known before an instruction, on every path that leads there.
ctypedef struct FrameState:
    Value registers[32]
    uint32_t known  # a bit for each register whose origin is not NOT_KNOWN
    int slot_count
    Slot slots[MAX_SLOTS]  # oldest first

cdef inline void set_register(FrameState *state, int place, Value value) noexcept nogil:
    state.registers[place] = value
    state.known = state.known & ~(1u << place) | <uint32_t>(value.origin != NOT_KNOWN) << place

cdef void enter(const Abi *abi, FrameState *state) noexcept nogil
cdef void name_stack_pointer(const Abi *abi, FrameState *state, uint32_t position) noexcept nogil
cdef bint execute(
    const Abi *abi, FrameState *state, const Instruction *instruction, uint32_t position
) noexcept nogil
cdef bint intersect(const Abi *abi, FrameState *state, const FrameState *other) noexcept nogil
cdef bint finds_caller(const Abi *abi, const FrameState *state) noexcept nogil
cdef bint make_rule(const Abi *abi, const FrameState *state, Rule *rule) noexcept nogil
cdef int compare_rule(const Abi *abi, const FrameState *state, const Rule *rule) noexcept nogil
