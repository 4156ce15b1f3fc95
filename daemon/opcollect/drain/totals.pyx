"""Running totals of the samples that were kept, which no flush empties."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from opcollect.drain.files cimport Pattern, pattern_matches, share
from opcollect.drain.processes cimport NO_OWNER, Process
from opcollect.drain.quota cimport Share, fits, share_of
from opcollect.support cimport SECOND, mix

cdef enum:
    MAX_TOTALS = 65536  # One owner can have half of them.
    CROWDED = MAX_TOTALS // 4


cdef class Totals:
    def __cinit__(self, Lock lock, Files files):
        self.lock, self.files = lock, files
        self.buckets = <Total **>calloc(TOTAL_BUCKETS, sizeof(Total *))
        if self.buckets == NULL:
            raise MemoryError

    def __dealloc__(self):
        cdef Total *total
        while self.first != NULL:
            total, self.first = self.first, self.first.next
            free(total)
        free(self.buckets)

    cdef Total **bucket_of(self, const Subject *subject) noexcept nogil:
        """A process's goes by its pid alone, so that it can be fetched ahead."""
        cdef uint64_t hash = subject.pid
        if hash == 0:
            hash = mix(subject.app.hash, subject.cgroup ^ subject.membership)
            hash = mix(hash, subject.owner + subject.event)
        return &self.buckets[hash % TOTAL_BUCKETS]

    cdef void add(
        self, const Subject *subject, uint64_t samples, uint64_t events, uint64_t time
    ) noexcept nogil:
        cdef Total **bucket = self.bucket_of(subject)
        cdef Total **link = bucket
        while link[0] != NULL and memcmp(&link[0].subject, subject, sizeof(Subject)):
            link = &link[0].next_in_bucket
        cdef Total *total = link[0]
        cdef Share *own
        if total != NULL and link != bucket:  # To the front, since one pid can run many programs.
            link[0] = total.next_in_bucket
            total.next_in_bucket, bucket[0] = bucket[0], total
        if total == NULL:
            own = share_of(&self.quota, subject.owner)
            if fits(own, 1, self.count, MAX_TOTALS):
                total = <Total *>calloc(1, sizeof(Total))
            if total == NULL:
                return
            total.share = own
            own.used += 1
            total.next_in_bucket, total.next = bucket[0], self.first
            total.subject, total.first_at = subject[0], time
            share(subject.app)
            bucket[0] = self.first = total
            self.count += 1
        total.samples += samples
        total.events += events
        total.first_at, total.last_at = min(total.first_at, time), max(total.last_at, time)

    cdef void make_room(self, Processes processes, uint64_t now) noexcept nogil:
        """Once crowded, forget processes that are gone, and applications that have been idle."""
        cdef Total **link = &self.first
        cdef Total **in_bucket
        cdef Total *total
        cdef Process *process
        cdef uint64_t max_idle = <uint64_t>SECOND * (86400 if self.count < 2 * CROWDED else 60)
        cdef bint is_stale
        if self.count < CROWDED:
            return
        while link[0] != NULL:
            total = link[0]
            if total.subject.pid:
                process = processes.find(total.subject.pid)
                is_stale = process == NULL or process.generation.started_at != total.subject.started_at
            else:
                is_stale = total.last_at + max_idle < now
            if not is_stale:
                link = &total.next
                continue
            link[0] = total.next
            in_bucket = self.bucket_of(&total.subject)
            while in_bucket[0] != total:
                in_bucket = &in_bucket[0].next_in_bucket
            in_bucket[0] = total.next_in_bucket
            self.files.drop(total.subject.app)
            total.share.used -= 1
            free(total)
            self.count -= 1

    def read(self, list spellings=None, set pids=None):
        cdef const Total *total
        cdef const Subject *subject
        cdef Pattern pattern
        cdef bint is_wanted
        cdef list found = []
        with self.lock:
            total = self.first
            while total != NULL:
                subject = &total.subject
                is_wanted = spellings is None
                for text, is_glob in spellings or ():
                    pattern.text, pattern.is_glob = <bytes?>text, is_glob
                    is_wanted |= pattern_matches(&pattern, subject.app.name)
                if is_wanted and (pids is None or subject.pid in pids):
                    found.append((
                        <bytes><char *>subject.app.name,
                        None if subject.owner == NO_OWNER else subject.owner,
                        (subject.cgroup, subject.membership),
                        subject.pid, subject.started_at, subject.event,
                        total.samples, total.events, total.first_at,
                    ))
                total = total.next
        return found
