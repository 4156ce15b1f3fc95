# The kernel's ring-buffer interface. Its headers give record bodies only as comments, so those
# are spelt out here, for the sample_type that syscalls.pyx asks for.

from libc.stdint cimport uint16_t, uint32_t, uint64_t

cdef extern from "<linux/perf_event.h>" nogil:
    struct perf_event_header:
        uint32_t type
        uint16_t misc
        uint16_t size

    struct perf_event_mmap_page:
        uint32_t lock
        uint64_t time_enabled
        uint64_t time_running
        uint64_t data_head
        uint64_t data_tail
        uint64_t data_offset
        uint64_t data_size

    enum:
        PERF_RECORD_LOST
        PERF_RECORD_COMM
        PERF_RECORD_EXIT
        PERF_RECORD_THROTTLE
        PERF_RECORD_FORK
        PERF_RECORD_SAMPLE
        PERF_RECORD_MMAP2
        PERF_RECORD_LOST_SAMPLES
        PERF_RECORD_MISC_CPUMODE_MASK
        PERF_RECORD_MISC_KERNEL
        PERF_RECORD_MISC_USER
        PERF_RECORD_MISC_HYPERVISOR
        PERF_RECORD_MISC_GUEST_KERNEL
        PERF_RECORD_MISC_GUEST_USER
        PERF_RECORD_MISC_COMM_EXEC
        PERF_SAMPLE_REGS_ABI_NONE
        PERF_SAMPLE_REGS_ABI_64

    # In a call chain, they say whose addresses follow.
    const uint64_t PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER, PERF_CONTEXT_MAX

# Newer than the 4.18 headers that the extension must build with.
cdef enum:
    RECORD_KSYMBOL = 17
    RECORD_CGROUP = 19
    KSYMBOL_UNREGISTER = 1

ctypedef struct SampleRecord:
    perf_event_header header
    uint64_t runtime_address
    uint32_t pid
    uint32_t tid
    uint64_t time
    # Then, each only if it was asked for: the period, the call chain, the user's registers and
    # stack, and the cgroup ID.

# Ends every record but a sample.
ctypedef struct Trailer:
    uint32_t pid
    uint32_t tid
    uint64_t time

ctypedef struct LostRecord:
    perf_event_header header
    uint64_t id
    uint64_t lost

ctypedef struct ThrottleRecord:
    perf_event_header header
    uint64_t time

ctypedef struct TaskRecord:
    perf_event_header header
    uint32_t pid
    uint32_t parent_pid
    uint32_t tid
    uint32_t parent_tid
    uint64_t time

# These four are followed by a name, padded with NULs.
ctypedef struct CommRecord:
    perf_event_header header
    uint32_t pid
    uint32_t tid

ctypedef struct MmapRecord:
    perf_event_header header
    uint32_t pid
    uint32_t tid
    uint64_t start
    uint64_t length
    uint64_t file_offset
    uint32_t major
    uint32_t minor
    uint64_t inode
    uint64_t generation
    uint32_t protection
    uint32_t flags

ctypedef struct KsymbolRecord:
    perf_event_header header
    uint64_t start
    uint32_t length
    uint16_t kind
    uint16_t flags

ctypedef struct CgroupRecord:
    perf_event_header header
    uint64_t id
