from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.process_table cimport ProcessTable
from opcollect.perf.abi cimport perf_event_header
from opcollect.support cimport Lock

cdef class Moves:
    cdef Lock lock
    cdef ProcessTable processes
    cdef uint64_t seed
    cdef bint is_on
    # Where the tracepoint's data has these fields.
    cdef size_t hierarchy_at
    cdef size_t pid_at
    cdef size_t path_at
    cdef char *log
    cdef size_t size
    cdef size_t capacity

    cdef bint apply(self, const perf_event_header *record, uint64_t time) noexcept nogil
    cdef uint64_t note(self, uint64_t before, uint32_t hierarchy, const char *path) noexcept nogil
