cimport cython
from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.address_space cimport AddressSpace
from opcollect.drain.callchains cimport MAX_FRAMES, CallTree, Frame
from opcollect.drain.files cimport Files
from opcollect.drain.kernel cimport KernelSpace
from opcollect.drain.quota cimport Quota, Share
from opcollect.drain.unresolved cimport UnresolvedMappings
from opcollect.perf.abi cimport SampleRecord
from opcollect.perf.ring cimport Cursor
from opcollect.support cimport Lock
from opcollect.unwind.tables cimport Tables
from opcollect.unwind.walk cimport Outcome, Walk

# Each sample that is accepted from a ring with stacks adds to exactly one, once its stack is done.
ctypedef struct StackCounters:
    uint64_t stacks_whole
    uint64_t truncated_no_information
    uint64_t truncated_copy_ended
    uint64_t truncated_unreadable
    uint64_t truncated_too_deep
    uint64_t truncated_bad_frame
    uint64_t truncated_table_late
    uint64_t truncated_no_room

# A sample that has been counted, and whose stack belongs beside that count.
ctypedef struct Leaf:
    CallTree *tree
    AddressSpace *space  # NULL if its mappings are not known
    uint64_t series
    uint64_t offset
    uint64_t period
    uint32_t owner

ctypedef struct Trace:
    Leaf leaf
    uint64_t time
    uint32_t pid
    bint is_at_leaf  # The walk is still in the frame that was sampled, which is listed already.
    bint is_copy_short  # The kernel stops at the first page that is not in memory.
    size_t depth
    Walk walk

# Then its frames so far, and what is left of its stack's copy.
cdef struct Parked:
    Parked *next
    size_t size
    Share *share
    Trace trace

@cython.final
cdef class Unwinder:
    cdef Lock lock
    cdef Files files
    cdef KernelSpace kernel
    cdef UnresolvedMappings unresolved
    cdef readonly Tables tables
    cdef StackCounters stack_counters
    cdef Parked *parked
    cdef readonly size_t parked_bytes
    cdef public size_t max_parked_bytes  # for one owner; all together have less than twice that
    cdef Quota parked_quota
    cdef uint64_t retried_at
    cdef Frame frames[MAX_FRAMES]

    cdef void trace(self, const Cursor *ring, const SampleRecord *sample, Leaf leaf) noexcept nogil
    cdef size_t retry(self, const CallTree *tree, bint is_last_try) noexcept nogil
