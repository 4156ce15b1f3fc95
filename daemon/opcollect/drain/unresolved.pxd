from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.address_space cimport Mapping
from opcollect.drain.files cimport File, Files
from opcollect.drain.kernel cimport KernelSpace
from opcollect.drain.process_table cimport ProcessTable
from opcollect.drain.quota cimport Quota
from opcollect.support cimport Lock

cdef enum:
    # An image id is an image's number, or this flag with the low bits of an entry's number.
    UNRESOLVED_FLAG = 0x40000000

ctypedef struct Entry:
    File *file
    uint64_t runtime_address
    uint64_t mapped_at
    uint64_t first_sample_at
    uint64_t last_sample_at
    uint32_t pid
    uint32_t image
    uint32_t table
    uint32_t owner
    bint is_program
    bint is_final  # Its answer holds for the mapping's later samples too.

cdef class UnresolvedMappings:
    cdef Lock lock
    cdef Files files
    cdef ProcessTable processes
    cdef KernelSpace kernel
    cdef Entry *entries
    cdef size_t count
    cdef size_t capacity
    cdef uint64_t first  # the number of entries[0]
    cdef uint64_t first_open  # earlier entries belong to a sealed count table
    cdef uint64_t first_unseen
    cdef readonly uint64_t answers
    cdef Quota quota  # of the open entries

    cdef Entry *entry_for(
        self, Mapping *mapping, uint32_t pid, uint64_t runtime_address, uint64_t time
    ) noexcept nogil
    cdef uint32_t image_id_of(
        self, Mapping *mapping, uint32_t pid, uint64_t runtime_address, uint64_t time
    ) noexcept nogil
    cdef Entry *entry_of(self, uint32_t image_id) noexcept nogil
    cdef void seal(self) noexcept nogil
    cdef void discard_sealed(self) noexcept nogil
