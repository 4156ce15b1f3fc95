from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.quota cimport Quota

cdef enum:
    MAX_FRAMES = 512

ctypedef struct Frame:
    uint64_t offset
    uint32_t image_id

# A node with no parent is a root: its offset is a series, and its site whether the stack is whole.
ctypedef struct PathNode:
    uint32_t parent  # node n is nodes[n - 1]
    uint32_t image_id
    uint64_t offset
    uint64_t samples
    uint64_t events

ctypedef struct Paths:
    PathNode *nodes
    size_t count
    size_t capacity
    uint32_t *slots
    size_t mask
    uint64_t seed
    uint32_t last_path[MAX_FRAMES]  # its nodes, outermost first: the next most likely begins alike
    Quota quota

cdef bint add_path(
    Paths *paths, uint64_t series, bint is_whole, const Frame *frames, size_t depth, uint64_t period,
    uint32_t owner,
) noexcept nogil
cdef dict stacks_by_series(const Paths *paths, dict pending)
cdef void free_paths(Paths *paths) noexcept nogil
