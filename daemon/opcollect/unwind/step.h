/* One step from a frame to its caller. The drain and the BPF program both compile it. */
#pragma once

#include "opcollect/unwind/rules.h"

/* A BPF program that makes tail calls can have no functions of its own before Linux 5.10. */
#define INLINE static inline __attribute__((always_inline, unused))

enum {
    /* A copy of a stack has up to this many parts. The first is the one at the stack pointer. */
    STACK_PARTS = 4,
    /* A function may keep data this far below the stack pointer. */
    RED_ZONE_BYTES = 128,
};

enum Outcome {
    GOES_ON,
    WAITS,
    WHOLE,
    NO_INFORMATION,
    COPY_ENDED,
    TOO_DEEP,
    BAD_FRAME,
    TABLE_LATE,
};

typedef struct {
    uint64_t values[FROM_NOWHERE]; /* by their places in a sample; last, the CFA */
    uint64_t known;                /* a bit for each of them */
    uint64_t was_interrupted;      /* If not, the program counter is a return address. */
} Registers;

/* Whoever includes this defines both. read_word returns whether the word could be read. */
typedef struct Stack Stack;
INLINE int read_word(Stack *stack, uint64_t address, uint64_t *value);

/* `syscall` leaves its return address in rcx, and may be a function's last instruction. */
INLINE void point_into_x86_syscall(Registers *registers)
{
    enum { RCX = 2, RIP = 8 };
    registers->values[RIP] -= registers->values[RCX] == registers->values[RIP];
}

INLINE int is_known(const Registers *registers, uint64_t place)
{
    return place < FROM_NOWHERE && registers->known >> place & 1;
}

INLINE enum Outcome fetch(
    const Registers *registers, Stack *stack, uint64_t sp, Location location, uint64_t index,
    uint64_t *value)
{
    if (!is_known(registers, location.base))
        return NO_INFORMATION;
    uint64_t address = *value = registers->values[location.base] + location.offset + 8 * index;
    if (location.is_indirect) {
        if (!read_word(stack, address, value))
            return address < sp ? BAD_FRAME : COPY_ENDED;
        *value += location.addend;
    }
    return GOES_ON;
}

/* Replace the registers with the caller's, if it returns GOES_ON. `places` has each column's. */
INLINE enum Outcome step_by(
    Registers *registers, Stack *stack, const Rule *rule, const uint8_t *places, uint64_t code_mask)
{
    uint64_t sp = registers->values[places[SP_COLUMN]], known = 0, index = 0, values[COLUMNS];
    uint64_t index_place = rule->cfa_index;
    if (rule->kind == NO_RULE || rule->kind == DEAD_END)
        return NO_INFORMATION;
    if (rule->kind == ENTRY)
        return WHOLE;
    if (index_place != FROM_NOWHERE) {
        if (!is_known(registers, index_place))
            return NO_INFORMATION;
        index = registers->values[index_place];
    }
    enum Outcome outcome = fetch(registers, stack, sp, rule->cfa, index, &values[0]);
    if (outcome != GOES_ON)
        return outcome;
    registers->values[FROM_CFA] = values[0];
    registers->known |= (uint64_t)1 << FROM_CFA;
#pragma GCC unroll 5
    for (int column = 0; column < COLUMNS; column++) {
        uint64_t bit = (uint64_t)1 << places[column];
        outcome = fetch(registers, stack, sp, rule->columns[column], 0, &values[column]);
        if (outcome == GOES_ON) {
            known |= bit;
        } else if (column <= PC_COLUMN) {
            return outcome;
        } else if (outcome == BAD_FRAME && registers->was_interrupted) {
            /* An epilogue has popped it, which compilers do not describe. */
            values[column] = registers->values[places[column]];
            known |= registers->known & bit;
        } else {
            values[column] = 0;
        }
    }
    /* Only a function that has not called another can be without a frame. */
    if (rule->kind != SIGNAL && values[SP_COLUMN] < sp + !registers->was_interrupted)
        return BAD_FRAME;
    values[PC_COLUMN] &= code_mask;
#pragma GCC unroll 5
    for (int column = 0; column < COLUMNS; column++)
        registers->values[places[column]] = values[column];
    registers->known = known;
    registers->was_interrupted = rule->kind == SIGNAL;
    return GOES_ON;
}
