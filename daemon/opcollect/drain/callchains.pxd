from libc.stdint cimport uint32_t, uint64_t

from opcollect.bpf.layout cimport MAX_PYTHON_FRAMES
from opcollect.drain.quota cimport Quota

cdef enum:
    MAX_FRAMES = 512  # native ones
    MAX_MERGED_FRAMES = MAX_FRAMES + MAX_PYTHON_FRAMES + 2
    # With this, an image id is a Python frame's instruction, and the offset its code's fingerprint.
    PYTHON_FLAG = 0x20000000

ctypedef struct Frame:
    uint64_t offset
    uint32_t image_id
    # These place Python's frames. They are 0 in the kernel, and where they are not known.
    uint64_t address
    uint64_t sp

# A node with no parent is a root. Its offset is a series, and its image id is 1 for whole stacks.
ctypedef struct CallNode:
    uint32_t parent  # node n is nodes[n - 1]
    uint32_t image_id
    uint64_t offset
    uint64_t samples
    uint64_t events

ctypedef struct CallTree:
    CallNode *nodes
    size_t count
    size_t capacity
    uint32_t *slots
    size_t mask
    uint64_t seed
    uint32_t last_chain[MAX_MERGED_FRAMES]  # outermost first; the next likely begins alike
    Quota quota

cdef bint add_callchain(
    CallTree *tree, uint64_t series, bint is_whole, const Frame *frames, size_t depth,
    uint64_t period, uint32_t owner,
) noexcept nogil
cdef dict stacks_by_series(const CallTree *tree, dict pending)
cdef void free_tree(CallTree *tree) noexcept nogil
