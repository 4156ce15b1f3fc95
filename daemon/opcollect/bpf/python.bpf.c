/* Reads the interrupted thread's Python frames, and writes them just before its sample.
 *
 * `begin` and `finish` are loaded for each reader, which is a set of events with its own list of
 * processes. All readers share `thread` and `frames`. __init__.py has the design.
 * After a change, `make bpf` builds python.bpf.o again.
 */

#include "opcollect/bpf/program.h"
#include "opcollect/bpf/python.h"

#define INLINE static inline __attribute__((always_inline))

enum { THREAD_PROGRAM, FRAMES_PROGRAM };

enum {
    PAGE_BYTES = 4096,
    MAX_THREADS = 512,
    /* unwind.bpf.c leaves these their share of the kernel's 32 tail calls. */
    FRAMES_CALLS = 4,
    FRAMES_PER_CALL = MAX_PYTHON_FRAMES / FRAMES_CALLS,
    /* A pthread_t is the thread pointer on x86, and lies a little below it on arm64. */
    PTHREAD_BYTES = 4096,
    /* These words of a code object end with its line table, and never change. */
    FIXED_WORDS = 11,
    DIGESTED_BYTES = 192,
    /* Definitions are sent again after 2 to this power of nanoseconds, which is 17 s. */
    RESEND_BITS = 34,
};

INLINE PythonScratch *own_scratch(void)
{
    uint32_t cpu = processor_id();
    return map_lookup(MAP(scratch), &cpu);
}

INLINE uint64_t mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * 0x9E3779B97F4A7C15;
    return state ^ state >> 32;
}

/* A user may write the layout, so each offset is masked. */
#define FIELD(type, words, offset) \
    (*(const type *)((const char *)(words) + ((offset) & (STRUCTURE_BYTES - sizeof(type)))))

INLINE uint64_t word_at(PythonScratch *scratch, uint64_t address)
{
    read_user(&scratch->walk.word, 8, address); /* It gives 0 if that fails. */
    return scratch->walk.word;
}

/* Read a structure as far as the word at an offset. Return whether it is in memory. */
INLINE int read_through(uint64_t *words, uint64_t address, uint64_t offset)
{
    return !read_user(words, (offset & (STRUCTURE_BYTES - 8)) + 8, address);
}

INLINE uint64_t larger(uint64_t one, uint64_t other)
{
    return one - (one - other) * sign_bit(one - other);
}

INLINE uint32_t own_pid(void)
{
    uint32_t ids[2] = {};
    if (!CONSTANT(NAMESPACE_INODE))
        return current_pid_tgid() >> 32;
    pid_tgid_in(CONSTANT(NAMESPACE_DEVICE), CONSTANT(NAMESPACE_INODE), ids, sizeof(ids));
    return ids[1];
}

INLINE const PythonProcess *listed_process(uint32_t pid)
{
    uint32_t number = bucket_of(pid, CONSTANT(SEED), CONSTANT(BUCKETS));
    const ProcessBucket *bucket = map_lookup(MAP(processes), &number);
    if (!bucket || !pid)
        return 0;
#pragma unroll
    for (int slot = 0; slot < BUCKET_SLOTS; slot++) {
        if (bucket->pids[slot] == pid)
            return &bucket->processes[slot];
    }
    return 0;
}

INLINE uint32_t id_at(const char *credentials, uint64_t offset)
{
    uint32_t id = -1;
    return read_kernel(&id, sizeof(id), credentials + offset) ? -1 : id;
}

/* Where kernel.perf_event_paranoid is 0, a user can attach a borrowed program to a whole CPU. */
INLINE int may_be_read(void)
{
    const char *ids = 0;
    if (!CONSTANT(HAS_OWNER))
        return 1;
    read_kernel(&ids, sizeof(ids), task_address() + CONSTANT(CREDENTIALS));
    uint32_t owner = CONSTANT(OWNER), group = id_at(ids, CONSTANT(CRED_GID));
    return id_at(ids, CONSTANT(CRED_UID)) == owner && id_at(ids, CONSTANT(CRED_EUID)) == owner
        && id_at(ids, CONSTANT(CRED_SUID)) == owner && id_at(ids, CONSTANT(CRED_EGID)) == group
        && id_at(ids, CONSTANT(CRED_SGID)) == group;
}

SECTION(".begin") int begin(void *context)
{
    uint32_t pid = own_pid();
    const PythonProcess *process = listed_process(pid);
    PythonScratch *scratch = process && may_be_read() ? own_scratch() : 0;
    if (scratch) {
        __builtin_memset(&scratch->walk, 0, sizeof(scratch->walk));
        scratch->process = *process;
        scratch->record = (PythonRecord){.magic = PYTHON_MAGIC, .pid = pid};
        scratch->reader = CONSTANT(READER);
        scratch->event = CONSTANT(EVENT);
        scratch->output = CONSTANT(FIRST_OUTPUT) + processor_id();
        scratch->salt = mix(CONSTANT(SALT) + scratch->overflows, monotonic_ns() >> RESEND_BITS);
        tail_call(context, MAP(programs), THREAD_PROGRAM);
    }
    tail_call(context, MAP(next), CONSTANT(EVENT));
    return KEEP_SAMPLE;
}

/* Whether this thread state is the interrupted thread's, and has frames. It is left in `other`. */
INLINE int take_thread(PythonScratch *scratch, uint64_t state, uint64_t thread_pointer)
{
    const PythonLayout *layout = &scratch->process.layout;
    uint64_t *words = scratch->walk.other;
    read_through(words, state, layout->thread_id);
    /* arm64 notes a new program's thread pointer only when it first leaves the CPU. That thread
     * has the oldest state, which is the last. */
    if (thread_pointer ? thread_pointer - FIELD(uint64_t, words, layout->thread_id) >= PTHREAD_BYTES
                       : FIELD(uint64_t, words, layout->next_thread) != 0)
        return 0;
    uint64_t frame = FIELD(uint64_t, words, layout->thread_frame);
    if (layout->cframe_previous)
        frame = word_at(scratch, frame + layout->cframe_frame);
    scratch->walk.next_frame = frame;
    return frame != 0;
}

/* The current thread state is NULL without the GIL, so the list of all of them is searched. */
INLINE int find_thread(PythonScratch *scratch)
{
    const PythonLayout *layout = &scratch->process.layout;
    uint64_t thread_pointer = 0;
    uint64_t key = mix(scratch->salt ^ scratch->process.seed, current_pid_tgid());
    uint64_t slot = key % THREAD_HINTS;
    PIN(slot);
    ThreadHint *hint = &scratch->hints[slot];
    read_kernel(&thread_pointer, 8, task_address() + CONSTANT(THREAD_POINTER));
    if (hint->key == key && take_thread(scratch, hint->state, thread_pointer))
        return 1;
    uint64_t interpreter = word_at(scratch, scratch->process.runtime + layout->first_interpreter);
    *hint = (ThreadHint){key};
#pragma nounroll
    for (int count = 0; count < MAX_THREADS; count++) {
        if (hint->state) {
            if (take_thread(scratch, hint->state, thread_pointer))
                return 1;
            hint->state = FIELD(uint64_t, scratch->walk.other, layout->next_thread);
        } else if (interpreter) {
            hint->state = word_at(scratch, interpreter + layout->first_thread);
            interpreter = word_at(scratch, interpreter + layout->next_interpreter);
        } else {
            break;
        }
    }
    return 0;
}

SECTION(".thread") int thread(void *context)
{
    PythonScratch *scratch = own_scratch();
    if (!scratch)
        return KEEP_SAMPLE;
    const PythonLayout *layout = &scratch->process.layout;
    if (find_thread(scratch)) {
        /* 3.11 and 3.12 link a new _PyCFrame before they fill it in, so its frames are checked
         * against those of the one before. */
        if (layout->cframe_previous) {
            uint64_t cframe = FIELD(uint64_t, scratch->walk.other, layout->thread_frame);
            cframe = word_at(scratch, cframe + layout->cframe_previous);
            scratch->walk.outer_frame = word_at(scratch, cframe + layout->cframe_frame);
            scratch->walk.is_unchecked = 1;
        }
        tail_call(context, MAP(programs), FRAMES_PROGRAM);
    }
    tail_call(context, MAP(finishes), scratch->reader);
    return KEEP_SAMPLE;
}

/* Read the start of a str or bytes into `other`, and note where its content is. */
INLINE int measure(PythonScratch *scratch, uint64_t address, int is_text)
{
    enum { KIND_MASK = 7, COMPACT = 8, ASCII = 16 };
    const PythonLayout *layout = &scratch->process.layout;
    uint64_t *words = scratch->walk.other;
    /* A short object may end its mapping. */
    if (read_user(words, DIGESTED_BYTES, address)
        && read_user(words, -address % PAGE_BYTES & (STRUCTURE_BYTES - 1), address))
        return 0;
    uint64_t state = FIELD(uint32_t, words, layout->object_header + 16);
    state >>= layout->kind_shift & 31;
    uint64_t is_wide = (~state & ASCII) / ASCII;
    scratch->walk.width = is_text ? state & KIND_MASK : 1;
    scratch->walk.size = FIELD(uint64_t, words, layout->object_header) * scratch->walk.width;
    scratch->walk.data = is_text
        ? layout->ascii_data + is_wide * (layout->wide_data - layout->ascii_data)
        : layout->object_header + 16;
    return is_text ? state & COMPACT : scratch->walk.size != 0;
}

/* Mix those words of `other` from `first` on that begin before `end`. */
INLINE uint64_t mix_other(PythonScratch *scratch, uint64_t sum, int first, uint64_t end)
{
#pragma unroll
    for (int index = first; index < DIGESTED_BYTES / 8; index++) {
        if (index % 8 == 0 && index && end <= 8 * index) /* Most names are short. */
            break;
        sum = mix(sum, scratch->walk.other[index] * sign_bit(8 * index - end));
    }
    return sum;
}

/* Digest the beginning of a str or bytes, after its reference count and its type. */
INLINE uint64_t digest_of(PythonScratch *scratch, uint64_t address, int is_text)
{
    if (!measure(scratch, address, is_text))
        return scratch->walk.size = 0;
    return mix_other(scratch, 0, 2, scratch->walk.data + scratch->walk.size);
}

/* Long paths differ at their ends. A loop over all of one would be too much for the verifier. */
INLINE void digest_file(PythonScratch *scratch, uint64_t address)
{
    scratch->walk.file_address = address;
    scratch->walk.file_digest = digest_of(scratch, address, 1);
    uint64_t end = larger(scratch->walk.data + scratch->walk.size, DIGESTED_BYTES);
    uint64_t size = DIGESTED_BYTES - larger(2 * DIGESTED_BYTES - end, 0);
    size &= STRUCTURE_BYTES - 1;
    __builtin_memset(scratch->walk.other, 0, DIGESTED_BYTES);
    read_user(scratch->walk.other, size, address + end - size);
    scratch->walk.file_digest = mix_other(scratch, scratch->walk.file_digest, 0, DIGESTED_BYTES);
}

/* Append the content of a str or bytes to a definition. Return 0 if it cannot be read or sent. */
INLINE int add_part(PythonScratch *scratch, Definition *definition, int part, uint64_t offset)
{
    enum { LINE_TABLE = 2 };
    uint64_t address = FIELD(uint64_t, scratch->walk.code, offset);
    uint64_t limit = part == LINE_TABLE ? MAX_LINE_TABLE_BYTES : MAX_TEXT_BYTES;
    if (!measure(scratch, address, part != LINE_TABLE))
        return part == LINE_TABLE; /* A function is worth knowing without its lines too. */
    uint64_t size = (limit - larger(limit - scratch->walk.size, 0)) & limit;
    uint64_t position = scratch->walk.used;
    PIN(position);
    if (position > DEFINITIONS_BYTES || position + size > DEFINITIONS_BYTES)
        return 0;
    if (read_user(scratch->rest + position, size, address + scratch->walk.data))
        return part == LINE_TABLE;
    definition->sizes[part] = size;
    definition->widths[part] = scratch->walk.width;
    scratch->walk.used = position + size;
    return 1;
}

/* Send what names the code object in `code`. Nothing reads it later, when it may be gone. */
INLINE int define(PythonScratch *scratch)
{
    const PythonLayout *layout = &scratch->process.layout;
    uint64_t position = scratch->record.definition_bytes;
    PIN(position);
    if (position > DEFINITIONS_BYTES)
        return 0;
    Definition *definition = (Definition *)(scratch->rest + position);
    *definition = (Definition){
        scratch->walk.fingerprint,
        FIELD(int32_t, scratch->walk.code, layout->code_first_line),
        layout->minor,
    };
    scratch->walk.used = position + sizeof(Definition);
    if (!add_part(scratch, definition, 0, layout->code_name)
        || !add_part(scratch, definition, 1, layout->code_file)
        || !add_part(scratch, definition, 2, layout->code_lines))
        return 0;
    position = *(volatile uint64_t *)&scratch->walk.used;
    PIN(position);
    if (position > DEFINITIONS_BYTES)
        return 0;
    *(uint64_t *)(scratch->rest + position) = 0;
    scratch->record.definition_bytes = (position + 7) & ~7;
    return 1;
}

/* Read a code object and take its fingerprint, which a later one at that address does not share. */
INLINE int identify(PythonScratch *scratch, uint64_t address)
{
    const PythonLayout *layout = &scratch->process.layout;
    uint64_t *code = scratch->walk.code;
    scratch->walk.code_address = 0;
    if (!read_through(code, address, larger(layout->code_lines, layout->code_copies))
        || FIELD(uint64_t, code, layout->object_header - 8) != scratch->process.code_type)
        return 0;
    uint64_t sum = mix(scratch->process.seed, address);
#pragma unroll
    for (int index = 0; index < FIXED_WORDS; index++)
        sum = mix(sum, FIELD(uint64_t, code, layout->code_lines - 8 * index));
    scratch->walk.fingerprint = sum;
    /* From 3.12, those words have a serial number. Before, new strings may be at the old places. */
    if (layout->minor < 12) {
        uint64_t file = FIELD(uint64_t, code, layout->code_file);
        if (file != scratch->walk.file_address)
            digest_file(scratch, file);
        sum = mix(scratch->walk.fingerprint, scratch->walk.file_digest);
        sum = mix(sum, digest_of(scratch, FIELD(uint64_t, code, layout->code_name), 1));
        sum = mix(sum, digest_of(scratch, FIELD(uint64_t, code, layout->code_lines), 0));
        scratch->walk.fingerprint = sum;
    }
    uint64_t slot = sum % SENT_SLOTS, salted = sum ^ scratch->salt;
    PIN(slot);
    if (scratch->sent[slot] != salted && define(scratch))
        scratch->sent[slot] = salted;
    scratch->walk.code_address = address;
    return 1;
}

INLINE uint32_t instruction_of(PythonScratch *scratch)
{
    const PythonLayout *layout = &scratch->process.layout;
    const uint64_t *frame = scratch->walk.frame;
    uint64_t offset; /* in bytes, plus those of one instruction */
    if (layout->minor < 11) {
        int64_t last = FIELD(int32_t, frame, layout->frame_instruction);
        offset = (last << (layout->minor == 10)) + 2;
    } else {
        uint64_t start = scratch->walk.code_address + layout->code_bytecode;
        uint64_t copy = FIELD(uint32_t, frame, layout->frame_copy);
        /* Without the GIL, a thread may have its own copy. Their array begins with its size. */
        if (layout->code_copies && copy) {
            uint64_t copies = FIELD(uint64_t, scratch->walk.code, layout->code_copies);
            start = word_at(scratch, copies + 8 * (copy + 1));
        }
        offset = FIELD(uint64_t, frame, layout->frame_instruction) - start + 2;
    }
    return offset / 2 < NO_INSTRUCTION ? offset / 2 : NO_INSTRUCTION;
}

/* Drop the frames of a call that has not begun, if they may be such. Return whether it has. */
INLINE int start_from_outer_frame(PythonScratch *scratch)
{
    if (!scratch->walk.is_unchecked)
        return 0;
    scratch->walk.is_unchecked = scratch->record.frame_count = 0;
    scratch->walk.next_frame = scratch->walk.outer_frame;
    return 1;
}

/* Add one frame. Return 0 if the walk has ended. */
INLINE int walk_frame(PythonScratch *scratch)
{
    enum { FIRST_SHIM_OWNER = 3, REFERENCE_TAGS = 3 };
    const PythonLayout *layout = &scratch->process.layout;
    uint64_t *words = scratch->walk.frame;
    if (!scratch->walk.next_frame)
        return 0;
    if (!read_through(words, scratch->walk.next_frame,
                      larger(layout->frame_entry, layout->frame_instruction)))
        return start_from_outer_frame(scratch);
    uint64_t code = FIELD(uint64_t, words, layout->frame_code) & ~(uint64_t)REFERENCE_TAGS;
    PythonFrame frame = {scratch->walk.next_frame, 0, SHIM_FRAME};
    if (layout->minor < 12 || FIELD(uint8_t, words, layout->frame_entry) < FIRST_SHIM_OWNER) {
        if (!code || (code != scratch->walk.code_address && !identify(scratch, code)))
            return start_from_outer_frame(scratch);
        frame.instruction = instruction_of(scratch);
        frame.code = scratch->walk.fingerprint;
        frame.role = layout->minor < 11
            || (layout->minor == 11 && FIELD(uint8_t, words, layout->frame_entry));
    }
    uint64_t index = scratch->record.frame_count++ % MAX_PYTHON_FRAMES;
    PIN(index);
    scratch->frames[index] = frame;
    scratch->walk.next_frame = FIELD(uint64_t, words, layout->frame_previous);
    if (frame.role != INNER_FRAME) {
        if (scratch->walk.next_frame != scratch->walk.outer_frame)
            start_from_outer_frame(scratch);
        scratch->walk.is_unchecked = 0;
    }
    return 1;
}

SECTION(".frames") int frames(void *context)
{
    PythonScratch *scratch = own_scratch();
    int count = 0;
    if (!scratch)
        return KEEP_SAMPLE;
#pragma nounroll
    while (count < FRAMES_PER_CALL && walk_frame(scratch))
        count++;
    if (count == FRAMES_PER_CALL && ++scratch->walk.calls < FRAMES_CALLS)
        tail_call(context, MAP(programs), FRAMES_PROGRAM);
    tail_call(context, MAP(finishes), scratch->reader);
    return KEEP_SAMPLE;
}

SECTION(".finish") int finish(void *context)
{
    PythonScratch *scratch = own_scratch();
    if (!scratch)
        return KEEP_SAMPLE;
    uint64_t used = scratch->record.definition_bytes, count = scratch->record.frame_count;
    PIN(used);
    PIN(count);
    if ((used || count) && used <= DEFINITIONS_BYTES && count <= MAX_PYTHON_FRAMES) {
        uint64_t frame_bytes = count * sizeof(PythonFrame);
        /* A generator that yields is unlinked while it is still the current frame. */
        uint64_t last = (count - 1) % MAX_PYTHON_FRAMES;
        PIN(last);
        scratch->record.is_whole
            = !scratch->walk.next_frame && scratch->frames[last].role != INNER_FRAME;
        read_kernel(scratch->rest + used, frame_bytes, scratch->frames);
        long error = event_output(context, MAP(outputs), scratch->output, &scratch->record.magic,
                                  sizeof(PythonRecord) - 4 + used + frame_bytes);
        scratch->overflows += error && used; /* A new salt has all definitions sent again. */
        if (error == NO_SPACE)
            return DROP_SAMPLE;
    }
    tail_call(context, MAP(next), scratch->event);
    return KEEP_SAMPLE;
}
