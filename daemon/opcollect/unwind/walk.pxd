# A walk along a copy of a stack. step.h and copy.h describe the parts.

from libc.stdint cimport uint8_t, uint64_t

from opcollect.unwind.rules cimport *

cdef extern from "opcollect/unwind/copy.h" nogil:
    enum: STACK_PARTS, RED_ZONE_BYTES

    enum Outcome:
        GOES_ON, WAITS, WHOLE, NO_INFORMATION, COPY_ENDED, TOO_DEEP, BAD_FRAME, TABLE_LATE

    ctypedef struct Registers:
        uint64_t values[FROM_NOWHERE]
        uint64_t known
        uint64_t was_interrupted

    ctypedef struct StackPart:
        uint64_t address
        uint64_t size
        const uint8_t *bytes

    ctypedef struct Stack:
        StackPart parts[STACK_PARTS]

    bint read_word(Stack *stack, uint64_t address, uint64_t *value)
    bint is_known(const Registers *registers, uint64_t place)
    void point_into_x86_syscall(Registers *registers)
    Outcome step_by(
        Registers *registers, Stack *stack, const Rule *rule, const uint8_t *places,
        uint64_t code_mask,
    )

ctypedef struct Walk:
    const Machine *machine
    Registers registers
    Stack stack

cdef inline uint64_t value_in(const Walk *walk, size_t column) noexcept nogil:
    return walk.registers.values[walk.machine.columns[column]]

cdef inline uint64_t code_address(const Walk *walk) noexcept nogil:
    """Return an address in the frame's instruction.

    A call may be a function's last instruction, so its return address may be another's.
    """
    return value_in(walk, PC_COLUMN) - (not walk.registers.was_interrupted)

cdef inline Outcome step(Walk *walk, const Rule *rule) noexcept nogil:
    return step_by(&walk.registers, &walk.stack, rule, walk.machine.columns, walk.machine.code_mask)
