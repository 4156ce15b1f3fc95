cimport cython
from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.address_space cimport AddressSpace
from opcollect.drain.callchains cimport MAX_FRAMES, CallTree, Frame
from opcollect.drain.kernel cimport KernelSpace
from opcollect.drain.python_frames cimport PythonStack
from opcollect.drain.sample_body cimport Body, Chain
from opcollect.drain.unresolved cimport UnresolvedMappings
from opcollect.perf.ring cimport Cursor
from opcollect.unwind.tables cimport Tables
from opcollect.unwind.walk cimport Outcome, Walk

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
    PythonStack python
    uint64_t time
    uint32_t pid
    uint32_t tgid  # 0 unless the sample is from the BPF program
    uint64_t last_walked  # the address of the last frame that it walked, or 0
    bint is_at_leaf  # The walk is still in the frame that was sampled, which is listed already.
    bint is_copy_short  # The kernel stops at the first page that is not in memory.
    size_t depth
    size_t max_depth
    # The depths at which a caller was guessed, or 0.
    size_t first_guess
    size_t last_guess
    # With --callgraph fp: the callers that the kernel found and that are still to come.
    Chain callers
    bint has_callers
    bint is_among_callers  # Of the registers, only the program counter is then up to date.
    Walk walk

@cython.final
cdef class StackWalker:
    cdef KernelSpace kernel
    cdef UnresolvedMappings unresolved
    cdef Tables tables
    cdef Frame frames[MAX_FRAMES]

    cdef Outcome begin(
        self, Trace *trace, const Cursor *ring, int mode, const Body *body
    ) noexcept nogil
    cdef Outcome follow_tables(self, Trace *trace, bint may_wait) noexcept nogil
    cdef bint is_waiting(self, const Trace *trace) noexcept nogil
