from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from opcollect.perf.abi cimport perf_event_header, perf_event_mmap_page
from opcollect.unwind.rules cimport Machine

cdef extern from *:
    """
    #define load_acquire(address) __atomic_load_n(address, __ATOMIC_ACQUIRE)
    #define store_release(address, value) __atomic_store_n(address, value, __ATOMIC_RELEASE)
    """
    uint64_t load_acquire(void *address) nogil
    uint32_t load_acquire32 "load_acquire" (void *address) nogil
    void store_release(void *address, uint64_t value) nogil

cdef enum:
    # A record's size is a 16-bit number.
    SCRATCH_WORDS = 65536 // 8

# A thread whose CPU time is compared with what its samples imply. Both sums decay.
ctypedef struct Watched:
    uint32_t pid
    uint32_t tid
    uint64_t runtime_ns
    double ran
    double due

# How an event shares its hardware counter. drain/multiplexing.pyx keeps it.
ctypedef struct Sharing:
    bint is_possible
    bint is_of_whole_cpu
    bint counts_cycles
    int descriptor
    int clock  # for an event that follows tasks, or -1
    double scale
    double last_measured
    double remainder  # what scaled periods have lost to rounding
    # At the start of the open window.
    uint64_t running_ns
    uint64_t off_ns
    uint64_t idle_ns
    # Within it.
    uint64_t scaled_events
    uint64_t scaled_ns
    uint64_t surveyed_until
    uint32_t samples
    uint32_t watched_samples
    uint32_t last_pid
    uint32_t last_tid
    Watched watched

cdef struct Cursor:
    perf_event_mmap_page *page
    const uint8_t *data
    uint64_t size
    uint64_t head
    uint64_t tail
    # Sample rings.
    uint32_t event
    uint32_t cpu
    uint64_t period  # 0 if each sample carries its own
    bint has_cgroup
    uint32_t max_chain  # 0 if its samples have no call chain
    const Machine *machine  # NULL if they have no registers and no copy of the stack
    bint has_raw_data  # in which the BPF program sends the frames that it walked
    uint32_t largest_sample
    uint64_t lost
    uint64_t throttled_at
    bint was_full
    Sharing sharing
    # Process rings.
    Cursor *next_busy
    uint64_t next_time
    uint64_t last_time
    bint loss_foreseen

cdef class Ring:
    cdef Cursor cursor
    cdef Py_buffer view
    cdef size_t mapped_size
    cdef int attach(self, void *memory, size_t size) except -1

cdef inline void note_head(Cursor *ring) noexcept nogil:
    # Acquire pairs with the kernel's store: every byte before the head is written.
    ring.head = load_acquire(&ring.page.data_head)

cdef inline uint64_t scaled(Sharing *sharing, uint64_t period) noexcept nogil:
    cdef double exact = period * sharing.scale + sharing.remainder
    if exact >= 9e18:  # It would not fit.
        return period
    sharing.remainder = exact - <uint64_t>exact
    return <uint64_t>exact

cdef inline uint64_t full_quarters(const Cursor *ring) noexcept nogil:
    """Return how many quarters of the ring are unread, up to its noted head."""
    return 4 * (ring.head - ring.tail) // ring.size

cdef inline bint release_tail(Cursor *ring, uint64_t record_size) noexcept nogil:
    """Give the space back. Return whether a record of that size may have failed to fit."""
    cdef uint64_t old_tail = ring.page.data_tail
    # Release keeps our reads ahead of this store, after which the kernel may overwrite them.
    store_release(&ring.page.data_tail, ring.tail)
    return load_acquire(&ring.page.data_head) - old_tail + record_size > ring.size

cdef inline const perf_event_header *peek(const Cursor *ring, uint64_t *scratch) noexcept nogil:
    """Return the record at the tail, copied only if it wraps, or NULL for a bad length."""
    cdef uint64_t position = ring.tail & (ring.size - 1)
    cdef uint64_t available = ring.head - ring.tail
    # Records are 8-byte aligned, so the header itself never wraps.
    cdef const perf_event_header *record = <const perf_event_header *>(ring.data + position)
    cdef uint64_t size = record.size
    if size < 8 or size & 7 or size > available or available > ring.size:
        return NULL
    if position + size <= ring.size:
        return record
    memcpy(scratch, record, ring.size - position)
    memcpy(<uint8_t *>scratch + ring.size - position, ring.data, position + size - ring.size)
    return <const perf_event_header *>scratch

cdef inline void skip_to_head(Cursor *ring) noexcept nogil:
    """Drop all that is unread. After a bad length, nothing tells where the next record starts."""
    ring.head = ring.tail = ring.head & ~<uint64_t>7
