from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.kernel cimport KernelSpace
from opcollect.drain.mmaps cimport Mmaps
from opcollect.drain.moves cimport Moves
from opcollect.drain.process_table cimport ProcessTable
from opcollect.perf.abi cimport perf_event_header
from opcollect.perf.ring cimport SCRATCH_WORDS, Cursor
from opcollect.support cimport Lock

ctypedef struct OwnerChange:
    uint64_t time
    uint32_t pid
    uint32_t owner

cdef class Sideband:
    cdef Lock lock
    cdef ProcessTable processes
    cdef KernelSpace kernel
    cdef readonly Moves moves
    cdef readonly Mmaps mmaps
    cdef public int connector
    cdef OwnerChange *changes
    cdef size_t change_count
    cdef size_t change_capacity
    cdef char *cgroups
    cdef size_t cgroups_size
    cdef size_t cgroups_capacity
    cdef uint64_t merged_until
    cdef uint64_t applied  # how many records
    cdef uint64_t mapped_at  # when any process last mapped code
    cdef uint64_t loss_since
    cdef uint64_t loss_until
    cdef uint64_t lost_records
    cdef uint64_t scratch[SCRATCH_WORDS]

    cdef void merge(
        self, Cursor **rings, size_t count, uint64_t cutoff, bint is_live
    ) noexcept nogil
    cdef void find_next_time(self, Cursor *ring, uint64_t cutoff) noexcept nogil
    cdef void apply(self, Cursor *ring, const perf_event_header *record) noexcept nogil
    cdef void note_loss(self, uint64_t since, uint64_t until) noexcept nogil
    cdef void read_connector(self, uint64_t cutoff) noexcept nogil
    cdef bint queue_change(self, OwnerChange change) noexcept nogil
    cdef size_t apply_changes(self, size_t done, uint64_t until) noexcept nogil
    cdef void note_cgroup(self, uint64_t id, const char *path) noexcept nogil
