cimport cython
from libc.stdint cimport uint32_t, uint64_t

from opcollect.bpf.layout cimport TableMappings
from opcollect.drain.address_space cimport AddressSpace
from opcollect.drain.quota cimport Quota, Share
from opcollect.support cimport Lock

# What the BPF program has been told of one process.
ctypedef struct Publication:
    Share *share  # NULL if nothing
    uint64_t digest
    uint64_t checked_in  # the pass of the drain
    uint32_t tgid

@cython.final
cdef class PublishedMappings:
    cdef Lock lock
    cdef object map
    cdef int descriptor
    cdef size_t capacity
    cdef readonly size_t count
    cdef Quota quota
    cdef TableMappings mappings

    cdef void publish(
        self, Publication *publication, uint32_t tgid, uint32_t owner, const AddressSpace *space
    ) noexcept nogil
    cdef void withdraw(self, Publication *publication) noexcept nogil
