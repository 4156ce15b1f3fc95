from libc.stdint cimport int32_t, uint32_t, uint64_t

# What stands in for the parent of an outermost frame.
cdef enum:
    WHOLE_ROOT = -1
    TRUNCATED_ROOT = -2
    ARC_ROOT = -3

ctypedef struct Node:
    int32_t parent
    uint32_t image
    uint64_t offset
    uint64_t samples
    uint64_t events

cdef class Stacks:
    cdef readonly list images
    cdef dict image_numbers
    cdef Node *items
    cdef size_t count
    cdef size_t capacity
    # A hash index of the first `indexed` nodes. A tree that is only read never builds one.
    cdef uint32_t *slots
    cdef size_t mask
    cdef size_t indexed

    cdef Py_ssize_t number_of(self, image) except -1
    cdef int reserve(self, size_t count) except -1
    cdef int index_all(self) except -1
    cdef Py_ssize_t child(self, int32_t parent, uint32_t image, uint64_t offset) except -1
    cdef int graft(self, Stacks other, list images) except -1
