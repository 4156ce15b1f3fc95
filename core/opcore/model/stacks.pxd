from libc.stdint cimport int32_t, uint32_t, uint64_t

from opcore.model.prefixtree cimport PrefixTree

# What stands in for the parent of an outermost frame.
cdef enum:
    WHOLE_ROOT = -1
    TRUNCATED_ROOT = -2
    ARC_ROOT = -3

ctypedef struct Frame:
    uint64_t offset
    uint32_t image

# The counts of the stacks that end at a node.
ctypedef struct End:
    int32_t node
    uint64_t samples
    uint64_t events

cdef class Stacks(PrefixTree):
    # The images and symbolic functions that frames refer to by number.
    cdef readonly list table
    cdef dict numbers
    # Each distinct frame once, and a hash index of them that is built when it is needed.
    cdef Frame *frames
    cdef size_t frame_count
    cdef size_t frame_capacity
    cdef uint32_t *frame_slots
    cdef size_t frame_mask
    # Most nodes have no counts. After `sort_ends`, these ascend by node, with one for each.
    cdef End *ends
    cdef size_t end_count
    cdef size_t end_capacity
    cdef bint is_unsorted

    cdef Py_ssize_t number_of(self, image) except -1
    cdef Py_ssize_t frame_of(self, uint32_t image, uint64_t offset) except -1
    cdef Py_ssize_t child(self, int32_t parent, uint32_t image, uint64_t offset) except -1
    cdef int add_counts(self, int32_t node, uint64_t samples, uint64_t events) except -1
    cdef int sort_ends(self) except -1
    cdef int graft(self, Stacks other, list images) except -1
    cdef size_t write(self, unsigned char *out, const uint32_t *images) noexcept
