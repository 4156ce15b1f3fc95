from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from opctld.drain.files cimport File, Files
from opctld.drain.support cimport mix
from opctld.drain.tickets cimport Tickets
from opctld.unwinding.paths cimport Paths

cdef enum:
    HAS_PROCESS = 1
    HAS_THREAD = 2
    HAS_CPU = 4
    IN_GUEST = 8

# All of a count's key but the place in the code. It has no padding, and is compared as bytes.
ctypedef struct Context:
    File *app
    int64_t slice_start
    uint64_t cgroup
    uint64_t membership
    uint64_t started_at
    uint32_t event
    uint32_t owner
    uint32_t pid
    uint32_t tid
    uint32_t rank  # plus 1
    uint16_t cpu
    uint16_t flags
    uint64_t slice_length  # Last, and not hashed: it hardly ever changes.

ctypedef struct Count:
    uint64_t series  # context << 32 | site; 0 in a free slot
    uint64_t offset
    uint64_t samples
    uint64_t events

cdef class Tally:
    cdef Files files
    cdef uint64_t seed
    cdef Context *contexts  # context n is contexts[n - 1]
    cdef size_t context_count
    cdef size_t context_capacity
    cdef uint32_t *context_slots
    cdef size_t context_mask
    cdef Count *slots
    cdef size_t mask
    cdef size_t used
    cdef Paths paths

    cdef uint32_t intern(self, const Context *context) noexcept nogil
    cdef bint grow_contexts(self) noexcept nogil
    cdef bint grow(self) noexcept nogil
    cdef void replace_tickets(self, Tickets tickets, dict unresolved) except *
    cdef list series(self, dict unresolved)
    cdef void release_apps(self) noexcept nogil

cdef inline Count *slot_for(
    Count *slots, size_t mask, uint64_t seed, uint64_t series, uint64_t offset
) noexcept nogil:
    cdef size_t index = mix(mix(seed, series), offset) & mask
    while slots[index].series and (slots[index].offset != offset or slots[index].series != series):
        index = (index + 1) & mask
    return &slots[index]

cdef inline bint add_sample(
    Tally tally, uint64_t series, uint64_t offset, uint64_t period
) noexcept nogil:
    """False if the table is full."""
    cdef Count *count = slot_for(tally.slots, tally.mask, tally.seed, series, offset)
    if count.series == 0:
        if 2 * tally.used > tally.mask:
            if not tally.grow():
                return False
            count = slot_for(tally.slots, tally.mask, tally.seed, series, offset)
        count.series, count.offset = series, offset
        tally.used += 1
    count.samples += 1
    count.events += period
    return True
