"""Running totals of the accepted samples, which no flush empties."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from opcollect.drain.files cimport Pattern, pattern_matches, share
from opcollect.drain.process_table cimport NO_OWNER, Process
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

    cdef Total **bucket_of(self, const TotalKey *key) noexcept nogil:
        """Return a key's bucket. That of a process goes by its pid alone, to be prefetched."""
        cdef uint64_t hash = key.pid
        if hash == 0:
            hash = mix(key.app.hash, key.cgroup ^ key.membership)
            hash = mix(hash, key.owner + key.event)
        return &self.buckets[hash % TOTAL_BUCKETS]

    cdef void add(
        self, const TotalKey *key, uint64_t samples, uint64_t events, uint64_t time
    ) noexcept nogil:
        cdef Total **bucket = self.bucket_of(key)
        cdef Total **link = bucket
        while link[0] != NULL and memcmp(&link[0].key, key, sizeof(TotalKey)):
            link = &link[0].next_in_bucket
        cdef Total *total = link[0]
        cdef Share *own
        if total != NULL and link != bucket:  # To the front, since one pid can run many programs.
            link[0] = total.next_in_bucket
            total.next_in_bucket, bucket[0] = bucket[0], total
        if total == NULL:
            own = share_of(&self.quota, key.owner)
            if fits(own, 1, self.count, MAX_TOTALS):
                total = <Total *>calloc(1, sizeof(Total))
            if total == NULL:
                return
            total.share = own
            own.used += 1
            total.next_in_bucket, total.next = bucket[0], self.first
            total.key, total.first_at = key[0], time
            share(key.app)
            bucket[0] = self.first = total
            self.count += 1
        total.samples += samples
        total.events += events
        total.first_at, total.last_at = min(total.first_at, time), max(total.last_at, time)

    cdef void make_room(self, ProcessTable processes, uint64_t now) noexcept nogil:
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
            if total.key.pid:
                process = processes.find(total.key.pid)
                is_stale = process == NULL or process.generation.started_at != total.key.started_at
            else:
                is_stale = total.last_at + max_idle < now
            if not is_stale:
                link = &total.next
                continue
            link[0] = total.next
            in_bucket = self.bucket_of(&total.key)
            while in_bucket[0] != total:
                in_bucket = &in_bucket[0].next_in_bucket
            in_bucket[0] = total.next_in_bucket
            self.files.drop(total.key.app)
            total.share.used -= 1
            free(total)
            self.count -= 1

    def read(self, list spellings=None, set pids=None):
        cdef const Total *total
        cdef const TotalKey *key
        cdef Pattern pattern
        cdef bint is_wanted
        cdef list found = []
        with self.lock:
            total = self.first
            while total != NULL:
                key = &total.key
                is_wanted = spellings is None
                for text, is_glob in spellings or ():
                    pattern.text, pattern.is_glob = <bytes?>text, is_glob
                    is_wanted |= pattern_matches(&pattern, key.app.name)
                if is_wanted and (pids is None or key.pid in pids):
                    found.append((
                        <bytes><char *>key.app.name,
                        None if key.owner == NO_OWNER else key.owner,
                        (key.cgroup, key.membership),
                        key.pid, key.started_at, key.event,
                        total.samples, total.events, total.first_at,
                    ))
                total = total.next
        return found
