"""Reports the forks and mappings that tell which files may name a process's generated code."""

from libc.stdlib cimport free
from libc.string cimport memset, strcmp, strncmp, strrchr, strspn

from opcollect.drain.files cimport share
from opcollect.drain.quota cimport admit
from opcollect.support cimport reserve

from collections import namedtuple

cdef enum:
    # Python takes them every few milliseconds.
    MAX_EVENTS = 1 << 14

JitEvent = namedtuple(
    "JitEvent", "change pid owner started_at known_at time parent file runtime_address"
)


cdef bint is_jitdump(const char *path) noexcept nogil:
    cdef const char *name = strrchr(path, c"/")
    if name == NULL or strncmp(name, "/jit-", 5) != 0:
        return False
    cdef size_t digits = strspn(name + 5, "0123456789")
    cdef const char *suffix = name + 5 + digits
    return digits > 0 and (strcmp(suffix, ".dump") == 0 or strcmp(suffix, ".dump (deleted)") == 0)


cdef class JitEvents:
    def __cinit__(self, Lock lock, Files files):
        self.lock, self.files = lock, files

    def __dealloc__(self):
        free(self.events)

    cdef void add(self, Event event) noexcept nogil:
        # A new program has room of its own, since it ends the names that a fork has handed on.
        cdef bint has_room = admit(&self.quota, event.owner, 1, self.count, MAX_EVENTS) or (
            event.change == MAPPED_CODE and self.count < 2 * MAX_EVENTS
        )
        if has_room and reserve(&self.events, &self.capacity, self.count + 1, sizeof(Event)):
            self.events[self.count] = event
            share(event.file)
            self.count += 1

    def take(self):
        cdef const Event *event
        cdef list taken = []
        with self.lock:
            for event in self.events[:self.count]:
                file = None
                if event.file != NULL:
                    file = <bytes><char *>event.file.name, event.file.device, event.file.inode
                    self.files.drop(event.file)
                taken.append(JitEvent(
                    event.change, event.pid, event.owner, event.started_at, event.known_at,
                    event.time, (event.parent_pid, event.parent_started_at), file,
                    event.runtime_address,
                ))
            if self.count:
                memset(&self.quota, 0, sizeof(Quota))
            self.count = 0
        return taken
