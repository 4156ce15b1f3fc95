from libc.stdint cimport uint32_t

from opcollect.unwind.frames cimport FrameState
from opcollect.unwind.graph cimport Graph
from opcollect.unwind.region cimport Evidence, Region
from opcollect.unwind.rows cimport Rows

cdef enum:
    MAX_JUMP_STATES = 4

cdef class Prover:
    cdef Rows rows
    cdef Graph graph
    cdef Region *region
    cdef Evidence evidence
    cdef size_t cursor  # No block before this is pending.
    cdef int last_number  # of a rule, since the next instruction mostly has the same
    cdef bint must_restart
    # These gather over calls, until the caller clears them.
    cdef list callees  # the position of each function that proven code calls, and its Evidence
    cdef FrameState jump_states[MAX_JUMP_STATES]  # at indirect jumps within the function
    cdef int jump_state_count
    cdef uint32_t proven_end

    cdef int prove(self, uint32_t entry, const FrameState *state, Evidence evidence) except -1
