from libc.stdint cimport int32_t, uint32_t

ctypedef struct Node:
    int32_t parent
    uint32_t frame

cdef class PrefixTree:
    cdef Node *links
    cdef size_t count
    cdef size_t capacity
    # A hash index of the first `indexed` nodes. A tree that is only read never builds one.
    cdef uint32_t *slots
    cdef size_t mask
    cdef size_t used_slots
    cdef size_t indexed

    cdef int reserve(self, size_t count) except -1
    cdef int index_all(self) except -1
    cdef int32_t intern(self, int32_t parent, uint32_t frame) except -1

cdef void *grown(void *items, size_t *capacity, size_t count, size_t size) except NULL
cdef void *zeroed(size_t count, size_t size) except NULL
cdef size_t hash_of(unsigned long long first, unsigned long long second) noexcept
