/* What the BPF programs for Python's frames and the daemon exchange. */
#pragma once

#include <stdint.h>

enum {
    MAX_PYTHON_FRAMES = 256,
    BUCKET_SLOTS = 8,
    /* It takes the place of the upper half of a sample's address, where no address has it. */
    PYTHON_MAGIC = 0x50595448,
    /* An instruction is an index of code units from 1, or 0 before the first, or this. */
    NO_INSTRUCTION = 0xFFFFFF,
    MAX_TEXT_BYTES = 1023,
    MAX_LINE_TABLE_BYTES = 16383,
    DEFINITIONS_BYTES = 24 * 1024,
    /* No more is read at once of one of the interpreter's structures. */
    STRUCTURE_BYTES = 256,
    SENT_SLOTS = 1024,
    THREAD_HINTS = 32,
};

/* opcollect/interpreter/layouts.py describes each field. */
typedef struct {
    uint16_t minor, object_header, ascii_data, wide_data, kind_shift;
    uint16_t first_interpreter, next_interpreter, first_thread;
    uint16_t next_thread, thread_id, thread_frame, cframe_frame, cframe_previous;
    uint16_t frame_previous, frame_code, frame_instruction, frame_entry, frame_copy;
    uint16_t code_first_line, code_name, code_file, code_lines, code_bytecode, code_copies;
} PythonLayout;

typedef struct {
    uint64_t seed; /* of its fingerprints; no other process or program has it */
    uint64_t runtime;   /* the address of _PyRuntime */
    uint64_t code_type; /* and of PyCode_Type */
    PythonLayout layout;
} PythonProcess;

/* The daemon maps these, so it lists a process with no system call. A pid of 0 is a free slot. */
typedef struct {
    uint32_t pids[BUCKET_SLOTS];
    PythonProcess processes[BUCKET_SLOTS];
} ProcessBucket;

static inline __attribute__((always_inline, unused)) uint32_t
bucket_of(uint32_t pid, uint64_t seed, uint64_t buckets)
{
    uint64_t mixed = (pid ^ seed) * 0x9E3779B97F4A7C15;
    return (((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15) >> 32) % buckets;
}

enum FrameRole {
    INNER_FRAME,
    ENTRY_FRAME, /* It is the outermost of those that one call of the interpreter's loop runs. */
    SHIM_FRAME,  /* From 3.12, one comes after each such frame. It lies in that call's own frame. */
};

typedef struct {
    uint64_t code; /* a fingerprint of its code object; for a shim, its own address */
    uint32_t instruction;
    uint32_t role;
} PythonFrame;

/* A code object's name, file and line table follow as they were in memory, padded to 8 bytes. */
typedef struct {
    uint64_t code;
    int32_t first_line;
    uint16_t minor;
    uint16_t sizes[3];
    uint8_t widths[4]; /* the bytes of a character, for the first two */
} Definition;

/* It comes just before its sample. Definitions follow it, and then frames, the innermost first. */
typedef struct {
    uint32_t size; /* of what follows; the kernel writes it */
    uint32_t magic;
    uint32_t pid; /* in the daemon's PID namespace */
    uint32_t definition_bytes;
    uint32_t frame_count;
    uint32_t is_whole;
} PythonRecord;

typedef struct {
    uint64_t key;
    uint64_t state;
} ThreadHint;

/* A CPU's working memory. All users' programs share it, so `begin` clears what a wrong layout
 * could make a program read. */
typedef struct {
    struct {
        uint64_t frame[STRUCTURE_BYTES / 8], code[STRUCTURE_BYTES / 8], other[STRUCTURE_BYTES / 8];
        uint64_t word, code_address, fingerprint, file_address, file_digest;
        uint64_t data, size, width; /* of the string or bytes in `other` */
        uint64_t next_frame, outer_frame, is_unchecked, calls, used;
    } walk;
    PythonProcess process;
    uint64_t salt, overflows;
    uint32_t reader, event, output, unused;
    ThreadHint hints[THREAD_HINTS];
    uint64_t sent[SENT_SLOTS]; /* the fingerprints whose definitions were sent, with the salt */
    PythonFrame frames[MAX_PYTHON_FRAMES];
    PythonRecord record;
    /* The verifier needs room for the largest read at the last position. */
    uint8_t rest[DEFINITIONS_BYTES + MAX_LINE_TABLE_BYTES + 1];
} PythonScratch;
