"""The processes that have begun to run a listed program, for counting mode to attach to."""

from libc.stdlib cimport free

from opcollect.drain.files cimport USER, share
from opcollect.support cimport reserve

from collections import namedtuple

cdef enum:
    MAX_NOTICES = 1 << 17

Arrival = namedtuple("Arrival", "pid started_at known_at app owner origin")


cdef class Arrivals:
    def __cinit__(self, Lock lock, Files files):
        self.lock, self.files = lock, files

    def __dealloc__(self):
        free(self.notices)

    cdef void add(self, Notice notice) noexcept nogil:
        if self.is_on and notice.app != NULL and notice.app.kind == USER and (
            self.count < MAX_NOTICES
            and reserve(&self.notices, &self.capacity, self.count + 1, sizeof(Notice))
        ):
            self.notices[self.count] = notice
            share(notice.app)
            self.count += 1

    cdef void sift(self) noexcept nogil:
        """Apply the image filter, which may have learnt of a file since it was mapped."""
        cdef size_t index, kept = 0
        for index in range(self.count):
            if self.files.pattern_count == 0 or self.notices[index].app.listed:
                self.notices[kept] = self.notices[index]
                kept += 1
            else:
                self.files.drop(self.notices[index].app)
        self.count = kept

    def take(self):
        cdef const Notice *notice
        cdef size_t index, undecided = 0
        cdef list arrivals = []
        with self.lock:
            for index in range(self.count):
                notice = &self.notices[index]
                if self.files.pattern_count and not notice.app.listed:
                    self.notices[undecided] = notice[0]
                    undecided += 1
                    continue
                arrivals.append(Arrival(
                    notice.pid, notice.started_at, notice.known_at, <bytes><char *>notice.app.name,
                    None if notice.owner == <uint32_t>-1 else notice.owner, notice.origin,
                ))
                self.files.drop(notice.app)
            self.count = undecided
        return arrivals
