cimport cython
from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.quota cimport Quota, Share

cdef enum:
    NAME_BYTES = 16  # TASK_COMM_LEN, which includes a NUL
    THREAD_BUCKETS = 1 << 15

# A name that a thread had from `since` to `until`. The kernel gave it at `stated_at`, perhaps for
# the thread from which it was inherited.
ctypedef struct ThreadName:
    uint64_t since
    uint64_t until
    uint64_t stated_at
    char text[NAME_BYTES]

# How far the reading of a thread's name from /proc has got.
cdef enum Reading:
    NOT_WANTED
    WANTED
    UNDER_WAY
    DONE

cdef struct Thread:
    Thread *next_in_bucket
    Thread *next_in_group
    ThreadName *names  # by time; the name is unknown between them
    size_t count
    size_t capacity
    uint64_t changed_at  # The name that /proc gives now holds from this time on.
    uint64_t exited_at
    Share *share
    uint32_t pid
    uint32_t tid
    Reading reading

# The threads of one process.
ctypedef struct ThreadGroup:
    Thread *first
    uint64_t changed_at  # that of any thread which is not listed

@cython.final
cdef class Threads:
    cdef Thread **buckets  # NULL while names are off
    cdef uint64_t complete_since  # Every record after this time has been applied.
    cdef size_t slots
    cdef Quota quota

    cdef Thread *find(self, uint32_t pid, uint32_t tid) noexcept nogil
    cdef Thread *find_or_add(
        self, ThreadGroup *group, uint32_t pid, uint32_t tid, uint32_t owner, uint64_t time
    ) noexcept nogil
    cdef bint resize(self, Thread *thread, size_t capacity) noexcept nogil
    cdef void set_name(
        self, Thread *thread, const char *text, uint64_t since, uint64_t stated_at
    ) noexcept nogil
    cdef void mark_stale(self, ThreadGroup *group, uint64_t since, uint64_t until) noexcept nogil
    cdef bint expire(self, ThreadGroup *group, uint64_t cutoff) noexcept nogil
    cdef void remove_all(self, ThreadGroup *group) noexcept nogil
    cdef void remove(self, Thread **link) noexcept nogil

cdef const ThreadName *present_name(const Thread *thread) noexcept nogil
cdef const ThreadName *name_at(
    const Thread *thread, uint64_t time, uint64_t *since, uint64_t *until
) noexcept nogil
cdef void end_at_exec(ThreadGroup *group, uint32_t tid, uint64_t time) noexcept nogil
