from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.capture cimport Captured
from opcollect.drain.files cimport File, Files
from opcollect.drain.process_table cimport ProcessTable
from opcollect.drain.quota cimport Quota, Share
from opcollect.support cimport Lock

cdef enum:
    MAX_PROGRAMS = 64
    # So many captures can be under way at once, each of another owner.
    CAPTURING_THREADS = 2

ctypedef struct Mmap:
    File *file
    uint64_t runtime_address
    uint64_t time
    uint32_t pid
    uint32_t owner
    bint is_program
    Share *share  # NULL unless it has been captured
    Captured captured

cdef class Mmaps:
    cdef Lock lock
    cdef Files files
    cdef ProcessTable processes
    cdef bint is_on
    cdef bint captures
    # For Python.
    cdef Mmap *items
    cdef size_t count
    cdef size_t capacity
    # To be captured first.
    cdef Mmap programs[MAX_PROGRAMS]
    cdef size_t program_count
    cdef uint32_t capturing[CAPTURING_THREADS]  # owners
    cdef size_t capturing_count
    cdef Quota quota
    cdef size_t open_captures

    cdef void note(
        self, uint32_t pid, uint64_t runtime_address, uint64_t inode_generation, uint64_t time
    ) noexcept nogil
    cdef void queue(self, Mmap *item) noexcept nogil
    cdef bint begin_capture(self, Mmap *item) noexcept nogil
    cdef void end_capture(self, Mmap *item, bint has_succeeded) noexcept nogil
