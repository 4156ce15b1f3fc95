"""Asks the kernel's scheduler to run a thread soon after it wakes, also on a busy CPU."""

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memset

cdef extern from "<sys/syscall.h>":
    enum: SYS_sched_getattr, SYS_sched_setattr

cdef extern from "<unistd.h>" nogil:
    long syscall(long number, ...)

cdef extern from "<sched.h>":
    enum: SCHED_OTHER

# struct sched_attr. The kernel's header for it conflicts with libc's.
ctypedef struct Attributes:
    uint32_t size
    uint32_t policy
    uint64_t flags
    int32_t nice
    uint32_t priority
    uint64_t runtime_ns
    uint64_t deadline_ns
    uint64_t period_ns

cdef enum:
    SHORTEST_SLICE_NS = 100000


def set_low_latency(bint is_on):
    cdef Attributes attributes
    memset(&attributes, 0, sizeof(attributes))
    if syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) == 0:
        if attributes.policy == SCHED_OTHER:
            attributes.runtime_ns = SHORTEST_SLICE_NS if is_on else 0
            syscall(SYS_sched_setattr, 0, &attributes, 0)
