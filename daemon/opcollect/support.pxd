# Small tools that every part of the drain uses.

from libc.stdint cimport uint64_t
from libc.stdlib cimport realloc

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass

cdef extern from "<stdint.h>":
    const uint64_t NEVER "UINT64_MAX"

cdef extern from *:
    void prefetch "__builtin_prefetch" (const void *address) nogil

cdef enum:
    MILLISECOND = 1000000
    SECOND = 1000000000

cdef class Lock:
    cdef pthread_mutex_t mutex
    cdef void acquire(self) noexcept nogil
    cdef void release(self) noexcept nogil

cdef uint64_t monotonic_ns() noexcept nogil
cpdef bint is_anonymous(const char *name) noexcept nogil

cdef inline bint reserve(void *items, size_t *capacity, size_t needed, size_t size) noexcept nogil:
    """Grow the array that `items` points to. Without memory, leave it and return False."""
    cdef size_t grown = max(needed, 2 * capacity[0], 8)
    cdef void *moved
    if needed > capacity[0]:
        moved = realloc((<void **>items)[0], grown * size)
        if moved == NULL:
            return False
        (<void **>items)[0] = moved
        capacity[0] = grown
    return True

cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept nogil:
    """Return a hash's next state. Callers start from a random seed, since users choose keys."""
    state = (state ^ word) * <uint64_t>0x9E3779B97F4A7C15ULL
    return state ^ (state >> 32)
