/* The parts of a stack that came with a sample, which are all that the drain's walk can read. */
#pragma once

#include <string.h>

#include "opcollect/unwind/step.h"

typedef struct {
    uint64_t address;
    uint64_t size;
    const uint8_t *bytes;
} StackPart;

struct Stack {
    StackPart parts[STACK_PARTS];
};

INLINE int read_word(Stack *stack, uint64_t address, uint64_t *value)
{
    for (const StackPart *part = stack->parts; part < stack->parts + STACK_PARTS; part++) {
        if (part->size >= 8 && address - part->address <= part->size - 8) {
            memcpy(value, part->bytes + (address - part->address), 8);
            return 1;
        }
    }
    return 0;
}
