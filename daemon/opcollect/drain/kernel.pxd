from libc.stdint cimport uint64_t

from opcollect.drain.address_space cimport AddressSpace
from opcollect.drain.files cimport Files, Kind
from opcollect.support cimport Lock

cdef enum:
    MAX_RANGES = 64

ctypedef struct Ranges:
    uint64_t items[MAX_RANGES][2]
    size_t count

cdef inline bint holds(const Ranges *ranges, uint64_t runtime_address) noexcept nogil:
    cdef size_t index
    for index in range(ranges.count):
        if ranges.items[index][0] <= runtime_address < ranges.items[index][1]:
            return True
    return False

cdef class KernelSpace:
    cdef Lock lock
    cdef Files files
    cdef AddressSpace *space
    cdef Ranges idle_loop
    cdef Ranges dead_ends

    cdef void put(
        self, Kind kind, const char *name, uint64_t serial, uint64_t time, uint64_t start,
        uint64_t end,
    ) noexcept nogil
    cdef bint is_idle_loop(self, uint64_t runtime_address) noexcept nogil
