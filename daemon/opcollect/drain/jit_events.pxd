from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.files cimport File, Files
from opcollect.drain.quota cimport Quota
from opcollect.support cimport Lock

cpdef enum Change:
    FORKED = 0
    MAPPED_CODE = 1
    MAPPED_JITDUMP = 2

ctypedef struct Event:
    Change change
    uint32_t pid
    uint32_t owner
    uint64_t started_at
    uint64_t known_at
    uint64_t time
    uint32_t parent_pid
    uint64_t parent_started_at
    File *file
    uint64_t runtime_address

cdef class JitEvents:
    cdef Lock lock
    cdef Files files
    cdef Event *events
    cdef size_t count
    cdef size_t capacity
    cdef Quota quota

    cdef void add(self, Event event) noexcept nogil

cdef bint is_jitdump(const char *path) noexcept nogil
