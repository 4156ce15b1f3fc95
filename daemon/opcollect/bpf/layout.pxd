# layout.h describes these.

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
