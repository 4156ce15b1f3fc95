"""The names of threads, each with enough of its past to name a sample that is read late.

A name holds for a span of time. Where records were lost or there is no room, the span ends and the
name is unknown, until a record or /proc gives it again.
"""

cimport cython
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memmove, memset, strncmp, strncpy

from opcollect.drain.quota cimport fits, share_of
from opcollect.support cimport NEVER

cdef enum:
    # A slot is room for one name, and a thread has at least one. One owner can have half of them.
    # They take 34 MB if each is a thread of its own.
    MAX_SLOTS = 1 << 18


cdef const ThreadName *present_name(const Thread *thread) noexcept nogil:
    """Return the name that a thread has now, or NULL if that is unknown."""
    if thread == NULL or thread.count == 0 or thread.names[thread.count - 1].until != NEVER:
        return NULL
    return &thread.names[thread.count - 1]


cdef const ThreadName *name_at(
    const Thread *thread, uint64_t time, uint64_t *since, uint64_t *until
) noexcept nogil:
    """Return the name at a time, or NULL. Narrow `since` and `until` to where that answer holds."""
    cdef size_t low = 0, high = thread.count, middle
    while low < high:
        middle = (low + high) // 2
        if thread.names[middle].since <= time:
            low = middle + 1
        else:
            high = middle
    if low < thread.count:
        until[0] = min(until[0], thread.names[low].since)
    if low == 0:
        return NULL
    cdef const ThreadName *name = &thread.names[low - 1]
    if time >= name.until:
        since[0] = max(since[0], name.since, name.until)
        return NULL
    since[0], until[0] = max(since[0], name.since), min(until[0], name.until)
    return name


cdef void end_name(Thread *thread, uint64_t time) noexcept nogil:
    """Make the thread's name unknown from a time on."""
    if thread.count:
        thread.names[thread.count - 1].until = min(thread.names[thread.count - 1].until, time)
    thread.changed_at, thread.reading = max(thread.changed_at, time), NOT_WANTED


cdef void end_at_exec(ThreadGroup *group, uint32_t tid, uint64_t time) noexcept nogil:
    """End every thread but `tid`, which has run an exec.

    If another thread than the first runs it, that takes over the first one's tid, and no record
    ends its own. Samples under that tid since the first one's exit may then be of either.
    """
    cdef Thread *thread = group.first
    while thread != NULL:
        if thread.tid != tid:
            thread.exited_at = thread.exited_at or max(time, 1)
        elif thread.exited_at:
            end_name(thread, thread.exited_at)
            thread.exited_at = 0
        thread = thread.next_in_group


@cython.final
cdef class Threads:
    def __dealloc__(self):
        free(self.buckets)

    cdef Thread *find(self, uint32_t pid, uint32_t tid) noexcept nogil:
        cdef Thread *thread = self.buckets[tid % THREAD_BUCKETS]
        while thread != NULL and (thread.tid != tid or thread.pid != pid):
            thread = thread.next_in_bucket
        return thread

    cdef Thread *find_or_add(
        self, ThreadGroup *group, uint32_t pid, uint32_t tid, uint32_t owner, uint64_t time
    ) noexcept nogil:
        """Return the thread, or NULL if its owner has no room for the record of this `time`."""
        cdef Thread *thread = self.find(pid, tid)
        if thread != NULL:
            return thread
        thread = <Thread *>calloc(1, sizeof(Thread))
        if thread != NULL:
            thread.share = share_of(&self.quota, owner)
        if thread == NULL or not self.resize(thread, 1):
            free(thread)
            group.changed_at = max(group.changed_at, time)
            return NULL
        thread.pid, thread.tid = pid, tid
        thread.changed_at = max(group.changed_at, self.complete_since)
        cdef Thread **bucket = &self.buckets[tid % THREAD_BUCKETS]
        thread.next_in_group, thread.next_in_bucket = group.first, bucket[0]
        group.first = bucket[0] = thread
        return thread

    cdef bint resize(self, Thread *thread, size_t capacity) noexcept nogil:
        """Change how many names a thread has room for. Return False if its owner has no more."""
        if capacity > thread.capacity and not fits(
            thread.share, capacity - thread.capacity, self.slots, MAX_SLOTS
        ):
            return False
        cdef void *moved = realloc(thread.names, capacity * sizeof(ThreadName))
        if moved == NULL:
            return False
        thread.share.used += capacity - thread.capacity
        self.slots += capacity - thread.capacity
        thread.names, thread.capacity = <ThreadName *>moved, capacity
        return True

    cdef void set_name(
        self, Thread *thread, const char *text, uint64_t since, uint64_t stated_at
    ) noexcept nogil:
        """Give a thread a name from a time on. With NULL, its name is unknown from then."""
        cdef ThreadName *name = <ThreadName *>present_name(thread)
        if name != NULL and text != NULL and strncmp(name.text, text, NAME_BYTES - 1) == 0:
            return
        if thread.count:
            since = max(since, thread.names[thread.count - 1].since)
        end_name(thread, since)
        if text == NULL or stated_at < self.complete_since:
            return
        if thread.count < thread.capacity or self.resize(thread, 2 * thread.capacity):
            name = &thread.names[thread.count]
            name.since, name.until, name.stated_at = since, NEVER, stated_at
            memset(name.text, 0, NAME_BYTES)
            strncpy(name.text, text, NAME_BYTES - 1)
            thread.count += 1

    cdef void mark_stale(self, ThreadGroup *group, uint64_t since, uint64_t until) noexcept nogil:
        """End each name that a record lost between these times may have replaced."""
        cdef Thread *thread = group.first
        cdef ThreadName *name
        while thread != NULL:
            for name in thread.names[:thread.count]:
                if name.stated_at <= until:
                    name.until = min(name.until, since)
            thread.changed_at, thread.reading = max(thread.changed_at, until), NOT_WANTED
            thread = thread.next_in_group

    cdef bint expire(self, ThreadGroup *group, uint64_t cutoff) noexcept nogil:
        """Drop the threads and names that ended by `cutoff`. Return whether more will follow."""
        cdef Thread **link = &group.first
        cdef Thread *thread
        cdef size_t ended
        cdef bint has_more = False
        while link[0] != NULL:
            thread, ended = link[0], 0
            while ended < thread.count and thread.names[ended].until <= cutoff:
                ended += 1
            if 0 < thread.exited_at <= cutoff or (
                ended == thread.count and thread.changed_at <= cutoff
                and thread.reading != WANTED and thread.reading != UNDER_WAY
            ):
                group.changed_at = max(group.changed_at, thread.changed_at, thread.exited_at)
                self.remove(link)
                continue
            if ended:
                thread.count -= ended
                memmove(thread.names, thread.names + ended, thread.count * sizeof(ThreadName))
                self.resize(thread, max(thread.count, 1))
            has_more |= thread.exited_at != 0 or thread.count > 1 or present_name(thread) == NULL
            link = &thread.next_in_group
        return has_more

    cdef void remove_all(self, ThreadGroup *group) noexcept nogil:
        while group.first != NULL:
            self.remove(&group.first)

    cdef void remove(self, Thread **link) noexcept nogil:
        """Remove the thread that this link of its group's list points to."""
        cdef Thread *thread = link[0]
        link[0] = thread.next_in_group
        link = &self.buckets[thread.tid % THREAD_BUCKETS]
        while link[0] != thread:
            link = &link[0].next_in_bucket
        link[0] = thread.next_in_bucket
        thread.share.used -= thread.capacity
        self.slots -= thread.capacity
        free(thread.names)
        free(thread)
