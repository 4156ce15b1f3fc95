from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.files cimport File, Files
from opcollect.support cimport Lock

cpdef enum Origin:
    EXEC = 0
    FORK = 1
    EARLIER = 2

ctypedef struct Start:
    File *app
    uint64_t started_at
    uint64_t known_at
    uint32_t pid
    uint32_t owner
    Origin origin

cdef class ProcessStarts:
    cdef Lock lock
    cdef Files files
    cdef bint is_on
    cdef Start *entries
    cdef size_t count
    cdef size_t capacity

    cdef void add(self, Start entry) noexcept nogil
    cdef void apply_filter(self) noexcept nogil
