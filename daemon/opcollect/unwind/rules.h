/* The form of an unwind table. The drain and the BPF program read the same bytes. */
#pragma once

#include <stdint.h>

enum {
    MAX_REGISTERS = 33,
    /* A rule gives the caller's stack pointer, its program counter, and three more registers:
     * those that compilers base a frame on. */
    SP_COLUMN = 0,
    PC_COLUMN = 1,
    FP_COLUMN = 2,
    COLUMNS = 5,
    /* What a location can start from, beside a register. */
    FROM_CFA = MAX_REGISTERS,
    FROM_NOWHERE = MAX_REGISTERS + 1,
};

enum RuleKind {
    NO_RULE,
    ORDINARY,
    SIGNAL,    /* Its caller was interrupted, and made no call. */
    ENTRY,     /* It has no caller. */
    LEAF_ONLY, /* It is ordinary where code was interrupted. No call returns to the next byte. */
    DEAD_END,  /* The stack is being switched or overwritten, so even a frame pointer misleads. */
};

/* The value is base + offset or, if indirect, the word at that address + addend. */
typedef struct {
    int32_t offset;
    int16_t addend;
    uint8_t base; /* a register, by its place in a sample */
    uint8_t is_indirect;
} Location;

/* It has no padding, and is compared as bytes. */
typedef struct {
    uint16_t kind;
    uint16_t cfa_index; /* a register that counts words to add to the offset, or FROM_NOWHERE */
    Location cfa;
    Location columns[COLUMNS];
} Rule;

/* Then the rules; then for each row a uint32_t, the file offset where it starts; then for each a
 * uint16_t, its rule. A table never leaves the machine that built it. */
typedef struct {
    uint32_t architecture;
    uint32_t rule_count;
    uint32_t row_count;
} TableHeader;
