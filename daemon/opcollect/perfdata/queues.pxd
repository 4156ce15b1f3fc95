from libc.stdint cimport uint8_t, uint32_t, uint64_t

from opcollect.unwind.rules cimport Machine

cdef class SampleQueue:
    cdef uint32_t event
    cdef uint32_t cpu
    cdef uint32_t max_chain
    cdef bint has_cgroup
    cdef const Machine *machine
    cdef uint8_t *data
    cdef size_t capacity
    cdef readonly size_t size
    # Between calls of `unload`: the bytes gone through, and how many of them have to stay.
    cdef size_t scanned
    cdef size_t staying

    cdef uint64_t *room_for(self, size_t size) except NULL
