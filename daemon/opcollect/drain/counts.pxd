from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.quota cimport Quota
from opcollect.support cimport mix, prefetch

cdef enum:
    # Enough for a slot to arrive from memory before its sample is entered.
    QUEUE_LENGTH = 16
    # With the store stuck, the table stops at 64 MB and further new keys are counted as dropped.
    MAX_ROWS = 1 << 20

ctypedef struct Count:
    uint64_t series  # context << 32 | image id; 0 in a free slot
    uint64_t offset
    uint64_t samples
    uint64_t events

ctypedef struct Queued:
    uint64_t series  # 0 in a free place
    uint64_t offset
    uint64_t period
    size_t index

# A hash table that is at most half full. The latest samples are in the queue, not in their slots.
ctypedef struct Counts:
    Count *slots
    size_t mask
    size_t used
    uint64_t seed
    size_t queued
    Queued queue[QUEUE_LENGTH]
    Quota quota

cdef bint make_counts(Counts *counts, size_t expected_rows, uint64_t seed) noexcept nogil
cdef void free_counts(Counts *counts) noexcept nogil
cdef bint add_when_nearly_full(
    Counts *counts, uint64_t series, uint64_t offset, uint64_t period, uint32_t owner
) noexcept nogil
cdef void pack(Counts *counts) noexcept nogil
cdef void sort_packed(Counts *counts) noexcept nogil

cdef inline size_t home_of(const Counts *counts, uint64_t series, uint64_t offset) noexcept nogil:
    return mix(mix(counts.seed, series), offset) & counts.mask

cdef inline Count *slot_from(
    const Counts *counts, size_t index, uint64_t series, uint64_t offset
) noexcept nogil:
    cdef Count *slots = counts.slots
    while slots[index].series and (slots[index].offset != offset or slots[index].series != series):
        index = (index + 1) & counts.mask
    return &slots[index]

cdef inline void enter(Counts *counts, const Queued *sample) noexcept nogil:
    cdef Count *count = slot_from(counts, sample.index, sample.series, sample.offset)
    counts.used += count.series == 0
    count.series, count.offset = sample.series, sample.offset
    count.samples += 1
    count.events += sample.period

cdef inline bint add_sample(
    Counts *counts, uint64_t series, uint64_t offset, uint64_t period, uint32_t owner
) noexcept nogil:
    """Count a sample. Return False if the table has no more room for its owner."""
    cdef Queued *place = &counts.queue[counts.queued % QUEUE_LENGTH]
    if 2 * (counts.used + QUEUE_LENGTH) > min(counts.mask, <size_t>MAX_ROWS):
        return add_when_nearly_full(counts, series, offset, period, owner)
    if place.series:
        enter(counts, place)
    place[0] = Queued(series, offset, period, home_of(counts, series, offset))
    prefetch(&counts.slots[place.index])
    counts.queued += 1
    return True
