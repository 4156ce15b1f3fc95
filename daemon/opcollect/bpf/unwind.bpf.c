/* Walks the user's stack in the sampling interrupt, as far as it has rules.
 *
 * It writes a sample of its own, and returns 0 so that the kernel does not copy the stack. Where it
 * returns 1, the kernel writes its usual sample to the same ring. __init__.py has the design.
 * After a change, `make bpf` builds unwind.bpf.o again.
 */

#include "opcollect/bpf/layout.h"
#include "opcollect/bpf/program.h"

enum { WALK_PROGRAM, FINISH_PROGRAM };

enum {
    /* The kernel allows 32 tail calls. python.bpf.c makes up to 7, and the last is for `finish`. */
    WALK_CALLS = 24,
    FRAMES_PER_CALL = 21,
    /* A table has fewer rows than 2 to this power. */
    ROW_BITS = 23,
    X86_WORDS = 21,
    ARM64_WORDS = 34,
    /* A register that points further is likely to point out of the stack. */
    LARGEST_FRAME_BYTES = 4 << 20,
    MAX_JITTER = 50000,
};

struct Stack {
    StackBlocks blocks;
};

INLINE int read_word(Stack *stack, uint64_t address, uint64_t *value)
{
    uint64_t number = address / BLOCK_BYTES, slot = number % 2;
    PIN(slot);
    uint8_t *bytes = stack->blocks.bytes[slot];
    if (address % 8)
        return 0;
    if (stack->blocks.numbers[slot] != number) {
        stack->blocks.numbers[slot] = -1;
        if (read_user(bytes, BLOCK_BYTES, number * BLOCK_BYTES))
            return 0;
        stack->blocks.numbers[slot] = number;
    }
    *value = *(uint64_t *)(bytes + (address & (BLOCK_BYTES - 8)));
    return 1;
}

INLINE uint8_t place_of(int column)
{
    return CONSTANT(COLUMN_PLACES) >> 8 * column;
}

INLINE Scratch *own_scratch(void)
{
    uint32_t cpu = processor_id();
    return map_lookup(MAP(scratch), &cpu);
}

/* The kernel drops a sample, uncounted, if another BPF program or a change to a map was under way.
 * The event has then advanced by several periods. So it has after a timer that came late, as in a
 * busy virtual machine, but then not by a whole number of them. */
INLINE void count_skipped(void *context, EventState *state, uint64_t period)
{
    uint64_t values[3];
    if (event_value(context, values, sizeof(values)) || !period)
        return;
    uint64_t jitter = period / 16 < MAX_JITTER ? period / 16 : MAX_JITTER;
    uint64_t advance = values[0] - state->count + jitter;
    if (state->count && advance >= 2 * period && advance % period <= 2 * jitter)
        state->skipped += advance / period - 1;
    state->count = values[0];
}

INLINE int is_user_mode(const uint64_t *regs)
{
    enum { X86_CS = 17, X86_USER_64 = 0x33, ARM64_PSTATE = 33, ARM64_MODE_BITS = 0x1F };
    if (CONSTANT(IS_ARM64))
        return (regs[ARM64_PSTATE] & ARM64_MODE_BITS) == 0;
    return (regs[X86_CS] & 0xFFFF) == X86_USER_64;
}

INLINE void take_registers(Registers *registers, const volatile uint64_t *regs)
{
    /* Where struct pt_regs has ax, bx, cx, dx, si, di, bp, sp, ip, and r8 to r15. */
    const uint8_t x86_places[] = {10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0};
    if (CONSTANT(IS_ARM64)) {
#pragma unroll
        for (int place = 0; place < MAX_REGISTERS; place++)
            registers->values[place] = regs[place];
        registers->known = ((uint64_t)1 << MAX_REGISTERS) - 1;
    } else {
#pragma unroll
        for (int place = 0; place < sizeof(x86_places); place++)
            registers->values[place] = regs[x86_places[place]];
        registers->known = (1 << sizeof(x86_places)) - 1;
    }
    registers->was_interrupted = 1;
}

/* Find the registers of 64-bit user code. Return 0 if there are none, or they are out of reach. */
INLINE int find_registers(Scratch *scratch, const volatile uint64_t *context)
{
    uint64_t *regs = scratch->user_regs;
#pragma unroll
    for (int word = 0; word < X86_WORDS; word++)
        regs[word] = context[word];
    if (CONSTANT(IS_ARM64)) {
#pragma unroll
        for (int word = X86_WORDS; word < ARM64_WORDS; word++)
            regs[word] = context[word];
    }
    int is_in_kernel = !is_user_mode(regs);
    if (is_in_kernel) {
        uint32_t size = 8 * (CONSTANT(IS_ARM64) ? ARM64_WORDS : X86_WORDS);
        if (!CONSTANT(HAS_TASK_REGISTERS) || read_kernel(regs, size, task_registers(current_task()))
            || !is_user_mode(regs))
            return 0;
    }
    take_registers(&scratch->registers, regs);
    if (is_in_kernel && !CONSTANT(IS_ARM64))
        point_into_x86_syscall(&scratch->registers);
    return scratch->registers.values[place_of(SP_COLUMN)] != 0; /* It is 0 in a kernel thread. */
}

/* Each event has its own copy of this program. They share the other two. */
SECTION(".begin") int begin(uint64_t *context)
{
    Scratch *scratch = own_scratch();
    uint32_t event = CONSTANT(FIRST_EVENT) + processor_id();
    EventState *state = map_lookup(MAP(events), &event);
    if (!scratch || !state)
        return KEEP_SAMPLE;
    uint64_t period; /* It follows the registers. */
    if (CONSTANT(IS_ARM64))
        __asm__ volatile("%0 = *(u64 *)(%1 + %2)" : "=r"(period) : "r"(context), "i"(8 * ARM64_WORDS));
    else
        __asm__ volatile("%0 = *(u64 *)(%1 + %2)" : "=r"(period) : "r"(context), "i"(8 * X86_WORDS));
    count_skipped(context, state, period);
    uint32_t tgid = current_pid_tgid() >> 32;
    if (!tgid || !find_registers(scratch, context))
        return KEEP_SAMPLE;
    scratch->sample = (WalkedSample){.tgid = tgid, .period = period, .skipped = state->skipped};
    scratch->event = event;
    scratch->calls = scratch->mapping.size = 0;
    scratch->blocks.numbers[0] = scratch->blocks.numbers[1] = -1;
    tail_call(context, MAP(programs), WALK_PROGRAM);
    return KEEP_SAMPLE;
}

/* Return 1 if left <= right, for numbers below 2**63. */
INLINE uint64_t is_at_most(uint64_t left, uint64_t right)
{
    return sign_bit(left - right - 1);
}

INLINE int find_mapping(Scratch *scratch, uint64_t address)
{
    const TableMappings *mappings = map_lookup(MAP(processes), &scratch->sample.tgid);
    uint64_t low = 0;
    if (!mappings)
        return 0;
#pragma unroll
    for (uint64_t half = MAX_PROCESS_MAPPINGS / 2; half; half /= 2) {
        uint64_t is_before = is_at_most(mappings->items[low + half].start, address);
        low += half * (is_before & is_at_most(low + half + 1, mappings->count));
        PIN(low); /* Or the sum becomes an OR, whose bounds the verifier of Linux 6.1 forgets. */
    }
    scratch->mapping = mappings->items[low];
    return address - scratch->mapping.start < scratch->mapping.size;
}

INLINE const uint32_t *table_word(void *table, uint64_t index)
{
    uint32_t page = index / (PAGE_BYTES / 4);
    const uint32_t *words = map_lookup(table, &page);
    index %= PAGE_BYTES / 4;
    PIN(index);
    return words ? words + index : 0;
}

INLINE int load_rule(CachedRule *cached, uint32_t number, uint32_t file_offset)
{
    enum { HEADER_WORDS = sizeof(TableHeader) / 4, RULE_WORDS = sizeof(Rule) / 4 };
    void *table = map_lookup(MAP(tables), &number);
    const uint32_t *word = table ? table_word(table, 0) : 0;
    if (!word)
        return 0;
    const TableHeader *header = (const TableHeader *)word;
    uint64_t starts = HEADER_WORDS + RULE_WORDS * (uint64_t)header->rule_count;
    uint64_t rows = header->row_count, before = 0; /* the rows that start by that offset */
#pragma nounroll
    for (uint64_t half = 1 << (ROW_BITS - 1); half; half /= 2) {
        uint64_t more = half * is_at_most(before + half, rows);
        if (!(word = table_word(table, starts + before + more - 1)))
            return 0;
        before += more * is_at_most(*word, file_offset);
    }
    if (!before || !(word = table_word(table, starts + rows + (before - 1) / 2)))
        return 0;
    uint64_t first = HEADER_WORDS + RULE_WORDS * (uint64_t)(uint16_t)(*word >> (before - 1) % 2 * 16);
    cached->table = 0;
#pragma unroll
    for (int index = 0; index < RULE_WORDS; index++) {
        if (!(word = table_word(table, first + index)))
            return 0;
        ((uint32_t *)&cached->rule)[index] = *word;
    }
    cached->table = number;
    cached->file_offset = file_offset;
    return 1;
}

/* Step out of one frame. Return 0 if the walk has ended, or has to go on in the drain. */
INLINE int walk_frame(Scratch *scratch)
{
    Registers *registers = &scratch->registers;
    const TableMapping *mapping = &scratch->mapping;
    const uint8_t places[] = {place_of(0), place_of(1), place_of(2), place_of(3), place_of(4)};
    uint64_t address = registers->values[places[PC_COLUMN]] + registers->was_interrupted - 1;
    if (address - mapping->start >= mapping->size && !find_mapping(scratch, address))
        return 0;
    uint32_t file_offset = address - mapping->start + mapping->file_offset;
    uint64_t slot = ((file_offset ^ mapping->table) * 0x9E3779B97F4A7C15 >> 40) % CACHED_RULES;
    PIN(slot);
    CachedRule *cached = &scratch->cache[slot];
    if ((cached->table != mapping->table || cached->file_offset != file_offset)
        && !load_rule(cached, mapping->table, file_offset))
        return 0;
    uint64_t count = scratch->sample.frame_count, kind = cached->rule.kind;
    if (count >= MAX_WALKED_FRAMES || (kind == LEAF_ONLY && !registers->was_interrupted))
        return 0;
    /* A handler returns to the start of the signal trampoline, which called nothing. */
    uint64_t forward = kind == SIGNAL && !registers->was_interrupted;
    ((WalkedFrame *)scratch->rest)[count] = (WalkedFrame){
        address + forward, registers->values[places[SP_COLUMN]], mapping->table,
        file_offset + forward};
    enum Outcome outcome =
        step_by(registers, (Stack *)&scratch->blocks, &cached->rule, places, CONSTANT(CODE_MASK));
    if (outcome != GOES_ON && outcome != WHOLE)
        return 0;
    scratch->sample.frame_count++;
    scratch->sample.is_whole = outcome == WHOLE;
    return outcome == GOES_ON;
}

SECTION(".walk") int walk(void *context)
{
    Scratch *scratch = own_scratch();
    int frames = 0;
    if (!scratch)
        return KEEP_SAMPLE;
#pragma nounroll
    while (frames < FRAMES_PER_CALL && walk_frame(scratch))
        frames++;
    if (frames == FRAMES_PER_CALL && ++scratch->calls < WALK_CALLS)
        tail_call(context, MAP(programs), WALK_PROGRAM);
    else
        tail_call(context, MAP(programs), FINISH_PROGRAM);
    return KEEP_SAMPLE;
}

/* Copy a part of the stack, from the red zone below an address. A page that is not in memory, as in
 * a large array that was never written, comes as zeros, unless nothing follows it. */
INLINE void copy_part(Scratch *scratch, CopiedPart *part, uint64_t at, uint64_t size)
{
    uint64_t address = (at - RED_ZONE_BYTES) & ~7;
    *part = (CopiedPart){address, scratch->used, 0};
#pragma nounroll
    for (uint64_t page = 0; page <= size / PAGE_BYTES; page++) {
        uint64_t position = part->position + address - part->address;
        uint64_t length = PAGE_BYTES - address % PAGE_BYTES;
        PIN(position);
        if (position > CONSTANT(ROOM) - PAGE_BYTES)
            return;
        if (!read_user(scratch->rest + position, length, address)) {
            scratch->used = position + length;
            part->size = position + length - part->position;
        }
        address += length;
    }
}

/* A frame that is larger than the copy often has a register that points at its far end. */
INLINE void copy_far_end(Scratch *scratch, CopiedPart *part, uint64_t sp, uint64_t at)
{
    if (at - sp >= CONSTANT(STACK_BYTES) / 2 && at - sp < LARGEST_FRAME_BYTES)
        copy_part(scratch, part, at, CONSTANT(STACK_BYTES) / 2);
}

/* If this is an alternate signal stack, return the stack pointer that was interrupted, or else 0.
 * The ucontext of the signal has the bounds of the stack that it lies on, which gives it away. */
INLINE uint64_t interrupted_stack(Scratch *scratch, const CopiedPart *part, uint64_t sp)
{
    enum { LINK = -1, START = 0, SIZE = 2, X86_SP = 18, ARM64_SP = 52, SEARCHED_WORDS = 256 };
    uint64_t position = part->position;
    PIN(position);
    if (position > CONSTANT(ROOM))
        return 0;
    const uint64_t *words = (const uint64_t *)(scratch->rest + position);
#pragma nounroll
    for (uint64_t index = 1; index < SEARCHED_WORDS; index++) {
        PIN(index); /* The verifier cannot tell that a loop over pointers ends. */
        const uint64_t *at = words + index;
        if (sp - at[START] < (uint32_t)at[SIZE] && !(at[LINK] | at[SIZE] >> 32))
            return at[CONSTANT(IS_ARM64) ? ARM64_SP : X86_SP];
    }
    return 0;
}

/* A process runs for a moment before its tables are here. So beside the top of the stack, copy the
 * parts that the drain is likely to need and that the kernel's own copy would lack. */
INLINE void hand_over(Scratch *scratch, uint64_t frame_bytes)
{
    Handover *handover = (Handover *)(scratch->rest + frame_bytes);
    CopiedPart *parts = handover->parts;
    const uint64_t *values = scratch->registers.values;
    uint64_t sp = values[place_of(SP_COLUMN)];
    *handover = (Handover){scratch->registers};
    scratch->used = frame_bytes + sizeof(Handover);
    copy_part(scratch, &parts[0], sp, CONSTANT(STACK_BYTES));
    uint64_t interrupted = interrupted_stack(scratch, &parts[0], sp);
    if (interrupted)
        copy_part(scratch, &parts[3], interrupted, PAGE_BYTES);
    copy_far_end(scratch, &parts[2], sp, values[place_of(FP_COLUMN + 1)]);
    copy_far_end(scratch, &parts[1], sp, values[place_of(FP_COLUMN)]);
}

SECTION(".finish") int finish(void *context)
{
    Scratch *scratch = own_scratch();
    EventState *state = scratch ? map_lookup(MAP(events), &scratch->event) : 0;
    if (!state)
        return KEEP_SAMPLE;
    uint64_t count = scratch->sample.frame_count;
    PIN(count);
    if (count > MAX_WALKED_FRAMES)
        return KEEP_SAMPLE;
    scratch->used = count * sizeof(WalkedFrame);
    if (!scratch->sample.is_whole)
        hand_over(scratch, count * sizeof(WalkedFrame));
    uint64_t used = *(volatile uint64_t *)&scratch->used;
    PIN(used);
    if (used > CONSTANT(ROOM))
        return KEEP_SAMPLE;
    long error = event_output(
        context, MAP(outputs), scratch->event, &scratch->sample.tgid, sizeof(WalkedSample) - 4 + used);
    if (!error)
        state->skipped = 0;
    return !error || error == NO_SPACE ? DROP_SAMPLE : KEEP_SAMPLE;
}
