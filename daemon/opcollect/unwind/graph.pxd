from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from opcollect.unwind.frames cimport FrameState
from opcollect.unwind.instructions cimport Instruction
from opcollect.unwind.region cimport Region

cdef enum:
    MAX_BLOCKS = 1 << 15
    NO_BLOCK = -1

# The bits of Region.seen, at the first byte of an instruction.
cdef enum:
    LENGTH = 0x0F
    IS_INERT = 0x10  # It changes neither the flow nor a FrameState.
    STARTS_BLOCK = 0x20

ctypedef struct Block:
    uint32_t start
    uint32_t end
    int32_t next
    int32_t target
    int32_t callee  # the position that it calls or tail-calls, or -1
    uint8_t flow  # of its last instruction
    uint8_t is_reached
    uint8_t is_pending
    uint8_t is_branched_to  # by an edge that is certain
    uint8_t is_returned_to  # by one that is assumed
    uint8_t is_next_assumed  # A call need not return, and a jump table may lead elsewhere.
    uint8_t makes_tail_call
    uint8_t makes_aligned_call
    uint8_t lost_columns  # a bit for each register that is not restored where it leaves
    uint8_t is_confirmed  # It leads to a return that finds the return address.
    uint8_t is_refuted  # It leads, by certain edges, to something that cannot be right.
    uint8_t is_doubted  # It leads, by any edges, to a refuted block or a misaligned call.
    uint8_t is_accepted
    FrameState state  # at its start

cdef class Graph:
    cdef Region *region
    cdef uint32_t low  # The function lies from here
    cdef uint32_t high  # to here at most, apart from its cold code.
    cdef uint32_t *starts
    cdef size_t count
    cdef size_t start_capacity
    cdef Block *blocks
    cdef size_t block_capacity
    cdef set non_returning  # the addresses of functions that were called last in another
    cdef uint32_t first_seen
    cdef uint32_t last_seen

    cdef int64_t continuation(self, uint32_t end, const Instruction *instruction) noexcept
    cdef int learn_from_call(self, uint32_t end, const Instruction *instruction) except -1
    cdef int add_start(self, int64_t position) except -1
    cdef int discover(self, uint32_t entry) except -1
    cdef void reset(self) noexcept
    cdef int32_t block_at(self, int64_t position) noexcept
    cdef void clear(self) noexcept
