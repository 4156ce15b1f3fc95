from libc.stdint cimport uint64_t

from opctld.drain.files cimport Files, Kind
from opctld.drain.spaces cimport Space
from opctld.drain.support cimport Lock

cdef enum:
    MAX_IDLE_RANGES = 64

cdef class KernelSpace:
    cdef Lock lock
    cdef Files files
    cdef Space *space
    cdef uint64_t idle[MAX_IDLE_RANGES][2]
    cdef size_t idle_count

    cdef void put(
        self, Kind kind, const char *name, uint64_t serial, uint64_t time, uint64_t start,
        uint64_t end,
    ) noexcept nogil
    cdef bint is_idle_loop(self, uint64_t runtime_address) noexcept nogil
