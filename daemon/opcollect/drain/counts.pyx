"""A table of counts by series and offset, which is filled once and then sorted in its own space.

On a large node it outgrows the caches, and a wait for memory costs more than all else that is done
for a sample. So a sample's slot is fetched while the next few are resolved.
"""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset
from posix.mman cimport (
    MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap,
    munmap,
)

from opcollect.drain.quota cimport admit

cdef enum:
    MIN_SLOTS = 1 << 10
    MAX_SLOTS = 2 * MAX_ROWS
    POPULATE_WRITE = 23  # From Linux 5.14. An older kernel refuses it, which does no harm.
    INSERTION_SORT_ROWS = 32
    # Words of a Count.
    SERIES = 0
    OFFSET = 1


cdef Count *new_slots(size_t count) noexcept nogil:
    cdef size_t size = count * sizeof(Count)
    cdef void *slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if slots == MAP_FAILED:
        return NULL
    # Every page will be used, and one that is first read and then written faults twice.
    madvise(slots, size, MADV_HUGEPAGE)
    madvise(slots, size, POPULATE_WRITE)
    return <Count *>slots


cdef bint make_counts(Counts *counts, size_t expected_rows, uint64_t seed) noexcept nogil:
    cdef size_t size = MIN_SLOTS
    while size < 2 * expected_rows and size < MAX_SLOTS // 2:
        size *= 2
    counts.slots, counts.mask, counts.seed = new_slots(size), size - 1, seed
    return counts.slots != NULL


cdef void free_counts(Counts *counts) noexcept nogil:
    if counts.slots != NULL:
        munmap(counts.slots, (counts.mask + 1) * sizeof(Count))


cdef void empty_queue(Counts *counts) noexcept nogil:
    cdef size_t index
    for index in range(QUEUE_LENGTH if counts.queued else 0):
        if counts.queue[index].series:
            enter(counts, &counts.queue[index])
            counts.queue[index].series = 0
    counts.queued = 0


cdef bint grow(Counts *counts) noexcept nogil:
    cdef Counts old = counts[0]
    cdef size_t size = 2 * (old.mask + 1), index
    cdef Count *slots = new_slots(size) if size <= MAX_SLOTS else NULL
    cdef const Count *count
    if slots == NULL:
        return False
    counts.slots, counts.mask = slots, size - 1
    for index in range(old.mask + 1):
        count = &old.slots[index]
        if count.series:
            slot_from(
                counts, home_of(counts, count.series, count.offset), count.series, count.offset
            )[0] = count[0]
    free_counts(&old)
    return True


cdef bint add_when_nearly_full(
    Counts *counts, uint64_t series, uint64_t offset, uint64_t period, uint32_t owner
) noexcept nogil:
    cdef Queued sample = Queued(series, offset, period, home_of(counts, series, offset))
    empty_queue(counts)
    if not slot_from(counts, sample.index, series, offset).series:
        if not admit(&counts.quota, owner, 1, counts.used, MAX_ROWS):
            return False
        if 2 * counts.used > counts.mask:
            if not grow(counts):
                return False
            sample.index = home_of(counts, series, offset)
    enter(counts, &sample)
    return True


cdef void pack(Counts *counts) noexcept nogil:
    """Move the counts to the first slots. It is no hash table after this."""
    cdef size_t index, packed = 0
    empty_queue(counts)
    for index in range(counts.mask + 1):
        counts.slots[packed] = counts.slots[index]
        packed += counts.slots[index].series != 0


cdef inline uint64_t key_of(const Count *count, int word) noexcept nogil:
    return (<const uint64_t *>count)[word]


cdef void insertion_sort(Count *rows, size_t count, int word) noexcept nogil:
    cdef size_t index, place
    cdef Count row
    for index in range(1, count):
        row, place = rows[index], index
        while place and key_of(&rows[place - 1], word) > key_of(&row, word):
            rows[place] = rows[place - 1]
            place -= 1
        rows[place] = row


cdef void sort_by(Count *rows, Count *spare, size_t count, int word) noexcept nogil:
    """Sort rows by one of their words, with a radix sort that skips the bits that all share."""
    cdef uint32_t[256] starts
    cdef uint64_t varying = 0
    cdef size_t index, total, shift = 0
    cdef uint8_t digit
    cdef Count *source = rows
    if count <= INSERTION_SORT_ROWS:
        insertion_sort(rows, count, word)
        return
    for index in range(count):
        varying |= key_of(&rows[index], word) ^ key_of(rows, word)
    while shift < 64 and varying >> shift:
        while not varying >> shift & 1:
            shift += 1
        memset(starts, 0, sizeof(starts))
        for index in range(count):
            starts[<uint8_t>(key_of(&source[index], word) >> shift)] += 1
        total = 0
        for index in range(256):
            starts[index], total = total, total + starts[index]
        for index in range(count):
            digit = <uint8_t>(key_of(&source[index], word) >> shift)
            spare[starts[digit]] = source[index]
            starts[digit] += 1
        source, spare = spare, source
        shift += 8
    if source != rows:
        memcpy(rows, source, count * sizeof(Count))


cdef void sort_packed(Counts *counts) noexcept nogil:
    """Sort by series and then offset, using the empty half of the table as spare room."""
    cdef Count *rows = counts.slots
    cdef size_t first = 0, after
    sort_by(rows, rows + counts.used, counts.used, SERIES)
    for after in range(1, counts.used + 1):
        if after == counts.used or rows[after].series != rows[first].series:
            sort_by(rows + first, rows + counts.used, after - first, OFFSET)
            first = after
