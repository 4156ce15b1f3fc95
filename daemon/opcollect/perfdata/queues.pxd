from libc.stdint cimport uint8_t, uint32_t, uint64_t

from opcollect.unwind.rules cimport Machine

cdef class Lane:
    cdef uint32_t event
    cdef uint32_t cpu
    cdef uint32_t max_chain
    cdef bint has_cgroup
    cdef const Machine *machine
    cdef uint8_t *data
    cdef size_t capacity
    cdef readonly size_t size
    # While it is being poured: how far that has come, and how much before that has to stay.
    cdef size_t poured
    cdef size_t staying

    cdef uint64_t *room_for(self, size_t size) except NULL
