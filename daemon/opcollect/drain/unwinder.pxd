cimport cython
from libc.stdint cimport uint64_t

from opcollect.bpf.layout cimport PythonRecord
from opcollect.drain.callchains cimport MAX_MERGED_FRAMES, CallTree, Frame
from opcollect.drain.files cimport Files
from opcollect.drain.process_table cimport ProcessTable
from opcollect.drain.quota cimport Quota, Share
from opcollect.drain.sample_body cimport Body
from opcollect.drain.stack_walker cimport Leaf, StackWalker, Trace
from opcollect.perf.abi cimport SampleRecord
from opcollect.perf.ring cimport Cursor
from opcollect.support cimport Lock
from opcollect.unwind.tables cimport Tables

ctypedef struct StackCounters:
    uint64_t stacks_without_copy  # Of the whole ones, those that BPF walked from end to end.
    uint64_t python_without_bpf  # Stacks that lack their Python frames for that reason.
    # Each sample that is accepted from a ring with stacks adds to exactly one of the rest.
    uint64_t stacks_whole
    uint64_t truncated_no_information
    uint64_t truncated_copy_ended
    uint64_t truncated_unreadable
    uint64_t truncated_too_deep
    uint64_t truncated_bad_frame
    uint64_t truncated_table_late
    uint64_t truncated_no_room

# Then its frames so far, the callers to come, its Python frames, and the rest of its stack's copy.
cdef struct Parked:
    Parked *next
    size_t size
    Share *share
    Trace trace

@cython.final
cdef class Unwinder:
    cdef Lock lock
    cdef Files files
    cdef ProcessTable processes
    cdef StackWalker walker
    cdef readonly Tables tables
    cdef StackCounters stack_counters
    cdef Parked *parked
    cdef readonly size_t parked_bytes
    cdef public size_t max_parked_bytes  # for one owner; all together have less than twice that
    cdef Quota parked_quota
    cdef uint64_t retried_at
    cdef Frame merged[MAX_MERGED_FRAMES]

    cdef void trace(
        self, const Cursor *ring, const SampleRecord *sample, const Body *body, Leaf leaf,
        const PythonRecord *python,
    ) noexcept nogil
    cdef size_t retry(self, const CallTree *tree, bint is_last_try) noexcept nogil
