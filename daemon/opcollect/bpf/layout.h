/* What the BPF program and the daemon exchange: the values of its maps, and its samples. */
#pragma once

#include "opcollect/unwind/step.h"

enum {
    MAX_PROCESS_MAPPINGS = 128,
    MAX_WALKED_FRAMES = 512,
    /* A table is an array of these. The stack is copied in pieces of this size too. */
    PAGE_BYTES = 4096,
    BLOCK_BYTES = 1024,
    CACHED_RULES = 512,
};

typedef struct {
    uint64_t start;
    uint32_t size;
    uint32_t file_offset;
    uint32_t table;
    uint32_t unused;
} TableMapping;

/* A process's mappings that have tables, sorted. */
typedef struct {
    uint64_t count;
    TableMapping items[MAX_PROCESS_MAPPINGS];
} TableMappings;

/* A frame that the program has stepped out of. Its idea of the mappings may be stale, so the drain
 * compares the table and the offset with its own. */
typedef struct {
    uint64_t address;
    uint64_t sp;
    uint32_t table;
    uint32_t file_offset;
} WalkedFrame;

/* A sample's raw data. Its frames follow, and unless the stack is whole, a Handover. */
typedef struct {
    uint32_t size; /* of what follows; the kernel writes it */
    uint32_t tgid; /* in the initial PID namespace: the key of its mappings */
    uint64_t period;
    uint32_t skipped; /* samples that the kernel has dropped since the last one */
    uint16_t frame_count;
    uint16_t is_whole;
} WalkedSample;

typedef struct {
    uint64_t address;
    uint32_t position; /* of its bytes, from the end of the WalkedSample */
    uint32_t size;
} CopiedPart;

/* Where the drain goes on. The bytes of the parts follow. */
typedef struct {
    Registers registers;
    CopiedPart parts[STACK_PARTS];
} Handover;

/* What is remembered of each event on each CPU. */
typedef struct {
    uint64_t count;
    uint64_t skipped;
} EventState;

typedef struct {
    uint32_t table;
    uint32_t file_offset;
    Rule rule;
    uint32_t unused;
} CachedRule;

/* A read of the user's memory costs far more than its bytes, so the stack is read in blocks. */
typedef struct {
    uint64_t numbers[2];
    uint8_t bytes[2][BLOCK_BYTES + 8];
} StackBlocks;

/* A CPU's working memory. The kernel never runs two such programs on one CPU at once. */
typedef struct {
    CachedRule cache[CACHED_RULES];
    StackBlocks blocks;
    Registers registers;
    TableMapping mapping; /* that of the last frame */
    uint64_t user_regs[34];
    uint32_t event;
    uint32_t calls;
    uint64_t used; /* of `rest` */
    WalkedSample sample;
    uint8_t rest[]; /* the constant ROOM, and PAGE_BYTES more to satisfy the verifier */
} Scratch;
