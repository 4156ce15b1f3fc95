from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.files cimport File, Files
from opcollect.drain.process_table cimport ProcessTable
from opcollect.drain.quota cimport Quota, Share
from opcollect.support cimport Lock

cdef enum:
    TOTAL_BUCKETS = 16384

# It has no padding, and is compared as bytes.
ctypedef struct TotalKey:
    File *app
    uint64_t cgroup
    uint64_t membership
    uint64_t started_at
    uint32_t pid
    uint32_t owner
    uint64_t event

cdef struct Total:
    Total *next_in_bucket
    Total *next
    TotalKey key
    uint64_t samples
    uint64_t events
    uint64_t first_at
    uint64_t last_at
    Share *share

cdef class Totals:
    cdef Lock lock
    cdef Files files
    cdef Total **buckets
    cdef Total *first
    cdef readonly size_t count
    cdef Quota quota

    cdef Total **bucket_of(self, const TotalKey *key) noexcept nogil
    cdef void add(
        self, const TotalKey *key, uint64_t samples, uint64_t events, uint64_t time
    ) noexcept nogil
    cdef void make_room(self, ProcessTable processes, uint64_t now) noexcept nogil
