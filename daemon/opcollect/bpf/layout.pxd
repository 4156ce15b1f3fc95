# layout.h and python.h describe these.

from libc.stdint cimport uint16_t, uint32_t, uint64_t

from opcollect.unwind.walk cimport STACK_PARTS, Registers

cdef extern from "opcollect/bpf/layout.h" nogil:
    enum: MAX_PROCESS_MAPPINGS, MAX_WALKED_FRAMES, PAGE_BYTES

    ctypedef struct TableMapping:
        uint64_t start
        uint32_t size
        uint32_t file_offset
        uint32_t table
        uint32_t unused

    ctypedef struct TableMappings:
        uint64_t count
        TableMapping items[MAX_PROCESS_MAPPINGS]

    ctypedef struct WalkedFrame:
        uint64_t address
        uint64_t sp
        uint32_t table
        uint32_t file_offset

    ctypedef struct WalkedSample:
        uint32_t size
        uint32_t tgid
        uint64_t period
        uint32_t skipped
        uint16_t frame_count
        uint16_t is_whole

    ctypedef struct CopiedPart:
        uint64_t address
        uint32_t position
        uint32_t size

    ctypedef struct Handover:
        Registers registers
        CopiedPart parts[STACK_PARTS]

    ctypedef struct EventState:
        pass

    ctypedef struct Scratch:
        pass

cdef extern from "opcollect/bpf/python.h" nogil:
    enum: MAX_PYTHON_FRAMES, BUCKET_SLOTS, PYTHON_MAGIC, NO_INSTRUCTION
    enum: INNER_FRAME, ENTRY_FRAME, SHIM_FRAME

    ctypedef struct PythonLayout:
        uint16_t minor

    ctypedef struct PythonProcess:
        uint64_t seed
        uint64_t runtime
        uint64_t code_type
        PythonLayout layout

    ctypedef struct ProcessBucket:
        uint32_t pids[BUCKET_SLOTS]
        PythonProcess processes[BUCKET_SLOTS]

    uint32_t bucket_of(uint32_t pid, uint64_t seed, uint64_t buckets)

    ctypedef struct PythonFrame:
        uint64_t code
        uint32_t instruction
        uint32_t role

    ctypedef struct Definition:
        uint64_t code
        uint16_t sizes[3]

    ctypedef struct PythonRecord:
        uint32_t size
        uint32_t magic
        uint32_t pid
        uint32_t definition_bytes
        uint32_t frame_count
        uint32_t is_whole

    ctypedef struct PythonScratch:
        pass
