from libc.stdint cimport uint32_t, uint64_t
from posix.stat cimport struct_stat

# A program's file as it was while a process ran it. A descriptor that it lacks is -1.
ctypedef struct Captured:
    int pin  # O_PATH
    int copy  # a memfd
    uint64_t taken_at
    struct_stat status

cdef bint capture(uint32_t pid, uint64_t inode, Captured *captured) noexcept nogil
cdef void close_captured(Captured *captured) noexcept nogil
