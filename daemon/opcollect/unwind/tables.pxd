cimport cython
from libc.stdint cimport uint16_t, uint32_t, uint64_t

from opcollect.support cimport Lock
from opcollect.unwind.rules cimport Rule

cdef enum:
    # In place of a table's number: the file was looked at, and has none. 0 is "not asked for".
    HAS_NO_TABLE = 1
    TABLE_SLOTS = 1024
    CACHE_SLOTS = 8192

ctypedef struct Table:
    uint32_t number
    uint32_t architecture
    uint32_t row_count
    uint32_t owner  # who asked for it
    const Rule *rules  # NULL in a free slot
    const uint32_t *starts
    const uint16_t *rule_numbers
    uint64_t used_at

ctypedef struct Cached:
    uint64_t key
    const Rule *rule

@cython.final
cdef class Tables:
    cdef Lock lock
    cdef Table *slots
    cdef Cached *cache
    cdef dict contents
    cdef dict removed
    cdef object kernel
    cdef object changing  # a lock that orders the changes, which the drain does not wait for
    cdef size_t max_bytes
    cdef readonly size_t size
    cdef uint64_t clock

    cdef void remove(self, Table *table) except *
    cdef void free_removed(self) except *
    cdef uint32_t insert(self, content, uint32_t owner) except 0
    cdef uint32_t largest_owner(self, uint32_t asker, size_t size) except? 0
    cdef Table *make_room(self, uint32_t asker, size_t size) except NULL

cdef inline Table *table_numbered(Tables tables, uint32_t number) noexcept nogil:
    """Return the table with this number, or NULL if there is none or it was evicted."""
    if tables.slots == NULL:
        return NULL
    cdef Table *table = &tables.slots[number % TABLE_SLOTS]
    if table.number != number or table.rules == NULL:
        return NULL
    table.used_at = tables.clock
    return table

cdef inline const Rule *rule_at(Tables tables, const Table *table, uint64_t offset) noexcept nogil:
    """Return the rule for a file offset, or NULL before the first row."""
    cdef uint64_t key = <uint64_t>table.number << 32 | offset
    cdef Cached *cached = &tables.cache[(key * <uint64_t>0x9E3779B97F4A7C15ULL >> 40) % CACHE_SLOTS]
    cdef size_t low = 0, high = table.row_count, middle
    if offset >> 32:
        return NULL
    if cached.key != key:
        while low < high:
            middle = (low + high) // 2
            if table.starts[middle] <= offset:
                low = middle + 1
            else:
                high = middle
        cached.key, cached.rule = key, &table.rules[table.rule_numbers[low - 1]] if low else NULL
    return cached.rule
