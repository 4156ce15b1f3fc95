"""The processes that have begun to run a listed program, for counting mode to attach to."""

from libc.stdlib cimport free

from opcollect.drain.files cimport USER, share
from opcollect.support cimport reserve

from collections import namedtuple

cdef enum:
    MAX_ENTRIES = 1 << 17

ProcessStart = namedtuple("ProcessStart", "pid started_at known_at app owner origin")


cdef class ProcessStarts:
    def __cinit__(self, Lock lock, Files files):
        self.lock, self.files = lock, files

    def __dealloc__(self):
        free(self.entries)

    cdef void add(self, Start entry) noexcept nogil:
        if self.is_on and entry.app != NULL and entry.app.kind == USER and (
            self.count < MAX_ENTRIES
            and reserve(&self.entries, &self.capacity, self.count + 1, sizeof(Start))
        ):
            self.entries[self.count] = entry
            share(entry.app)
            self.count += 1

    cdef void apply_filter(self) noexcept nogil:
        """Apply the image filter, which may have learnt of a file since it was mapped."""
        cdef size_t index, remaining = 0
        for index in range(self.count):
            if self.files.pattern_count == 0 or self.entries[index].app.listed:
                self.entries[remaining] = self.entries[index]
                remaining += 1
            else:
                self.files.drop(self.entries[index].app)
        self.count = remaining

    def take(self):
        cdef const Start *entry
        cdef size_t index, undecided = 0
        cdef list starts = []
        with self.lock:
            for index in range(self.count):
                entry = &self.entries[index]
                if self.files.pattern_count and not entry.app.listed:
                    self.entries[undecided] = entry[0]
                    undecided += 1
                    continue
                starts.append(ProcessStart(
                    entry.pid, entry.started_at, entry.known_at, <bytes><char *>entry.app.name,
                    None if entry.owner == <uint32_t>-1 else entry.owner, entry.origin,
                ))
                self.files.drop(entry.app)
            self.count = undecided
        return starts
