cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from opcollect.drain.address_space cimport Mapping
from opcollect.drain.count_table cimport Context, CountTable
from opcollect.drain.definitions cimport Definitions
from opcollect.drain.files cimport Files
from opcollect.drain.kernel cimport KernelSpace
from opcollect.drain.process_table cimport Generation, ProcessTable
from opcollect.drain.totals cimport Totals
from opcollect.drain.unresolved cimport UnresolvedMappings
from opcollect.drain.unwinder cimport Unwinder
from opcollect.perf.abi cimport SampleRecord
from opcollect.perf.ring cimport SCRATCH_WORDS, Cursor
from opcollect.support cimport Lock

# Each sample that is received adds to exactly one of the next seven.
ctypedef struct Counters:
    uint64_t received
    uint64_t accepted
    uint64_t filtered_image
    uint64_t filtered_pid
    uint64_t filtered_idle
    uint64_t filtered_outside_namespace
    uint64_t dropped_table_full
    uint64_t dropped_records_lost
    # Of those accepted, the ones with no image.
    uint64_t unknown_no_mapping
    uint64_t unknown_records_lost
    # What never arrived.
    uint64_t lost
    uint64_t lost_without_overflow
    uint64_t lost_by_hardware
    uint64_t lost_to_bpf
    uint64_t throttles
    uint64_t corrupt_batches

# What the last sample's thread resolved to, since the next sample is most likely from it too.
ctypedef struct Memo:
    uint32_t pid
    uint32_t tid
    uint64_t cgroup
    uint64_t since
    uint64_t until
    const Generation *generation
    bint is_stale
    bint may_have_jit_callers
    bint may_be_misfiltered
    Mapping *mapping
    Context context
    uint32_t context_number
    # What it has had accepted, for the running totals.
    uint64_t first_at
    uint64_t accepted
    uint64_t events
    # Where its last sample was counted.
    uint64_t series
    uint64_t offset

@cython.final
cdef class Samples:
    cdef Lock lock
    cdef Files files
    cdef ProcessTable processes
    cdef KernelSpace kernel
    cdef UnresolvedMappings unresolved
    cdef Unwinder unwinder
    cdef readonly Definitions definitions
    cdef CountTable count_table
    cdef readonly Totals by_app
    cdef readonly Totals by_process
    cdef Counters counters
    cdef Generation nobody
    cdef Generation idle_task
    cdef uint32_t separate
    cdef bint includes_libraries
    cdef bint includes_kernel
    cdef bint pid_zero_is_foreign
    cdef uint64_t slice_length
    cdef int64_t utc_offset
    cdef uint64_t defer_after
    cdef uint64_t kernel_asked_at
    cdef bint wants_kernel
    cdef uint64_t scratch[SCRATCH_WORDS]
    cdef uint64_t spare_scratch[SCRATCH_WORDS]  # for a sample, while its Python frames are in use

    cdef void consume(self, Cursor *ring) noexcept nogil
    cdef bint look_up_task(
        self, Memo *memo, const Cursor *ring, const SampleRecord *sample, uint64_t cgroup
    ) noexcept nogil
    cdef bint count_unmapped(
        self, Memo *memo, const SampleRecord *sample, uint64_t period
    ) noexcept nogil
