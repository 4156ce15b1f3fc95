from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from opcollect.drain.callchains cimport CallTree
from opcollect.drain.counts cimport Counts
from opcollect.drain.files cimport File, Files
from opcollect.drain.quota cimport Quota
from opcollect.drain.threads cimport NAME_BYTES
from opcollect.drain.unresolved cimport UnresolvedMappings

cdef enum:
    HAS_PROCESS = 1
    HAS_THREAD = 2
    HAS_CPU = 4
    IN_GUEST = 8
    FOR_CALLERS = 16  # It has its process only in case a caller is generated code.

# All of a count's key but the place in the code. It has no padding, and is compared as bytes.
ctypedef struct Context:
    File *app
    File *script  # or NULL
    int64_t slice_start
    uint64_t cgroup
    uint64_t membership
    uint64_t started_at
    uint32_t event
    uint32_t owner
    uint32_t pid
    uint32_t tid
    uint32_t rank  # plus 1
    uint16_t cpu
    uint16_t flags
    uint64_t slice_length  # Not hashed, since it hardly ever changes.
    char thread_name[NAME_BYTES]  # Hashed only if it is not empty.

cdef class CountTable:
    cdef Files files
    cdef uint64_t seed
    cdef Context *contexts  # context n is contexts[n - 1]
    cdef size_t context_count
    cdef size_t context_capacity
    cdef uint32_t *context_slots
    cdef size_t context_mask
    cdef Counts counts
    cdef CallTree tree
    cdef Quota context_quota

    cdef uint32_t intern(self, const Context *context) noexcept nogil
    cdef bint grow_contexts(self) noexcept nogil
    cdef void replace_unresolved(self, UnresolvedMappings unresolved, dict pending) except *
    cdef list series(self, dict pending)
    cdef void release_apps(self) noexcept nogil
