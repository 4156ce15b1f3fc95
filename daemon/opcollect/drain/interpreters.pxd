cimport cython
from libc.stdint cimport uint32_t, uint64_t

from opcollect.bpf.layout cimport ProcessBucket
from opcollect.drain.address_space cimport AddressSpace
from opcollect.drain.files cimport Files, Interpreter
from opcollect.drain.quota cimport Quota, Share

# A process's place in the map of the BPF program.
ctypedef struct Listing:
    Share *share  # NULL if it has none
    uint32_t *pid

@cython.final
cdef class Interpreters:
    cdef Files files
    cdef object memory
    cdef ProcessBucket *buckets  # NULL without BPF
    cdef uint64_t bucket_count
    cdef uint64_t bucket_seed
    cdef uint64_t seed
    cdef uint64_t changes  # to the files that hold an interpreter, from 1
    cdef readonly size_t count
    cdef Quota quota
    cdef bint is_on

    cdef const Interpreter *find(self, AddressSpace *space) noexcept nogil
    cdef void publish(
        self, Listing *listing, uint32_t pid, uint32_t owner, uint64_t since, AddressSpace *space
    ) noexcept nogil
    cdef void withdraw(self, Listing *listing) noexcept nogil
    cdef int use_map(self, memory, uint64_t bucket_count, uint64_t seed) except -1
