"""The kernel's own address space: its text, modules and BPF programs, and its idle loop."""

cimport cython
from opcollect.drain.address_space cimport collect_images, drop_space, new_space, overlay
from opcollect.drain.files cimport File


cdef int fill(Ranges *ranges, given) except -1:
    listed = list(given)[:MAX_RANGES]
    for index, (start, end) in enumerate(listed):
        ranges.items[index][0], ranges.items[index][1] = start, end
    ranges.count = len(listed)
    return 0


@cython.no_gc_clear  # __dealloc__ needs self.files.
cdef class KernelSpace:
    def __cinit__(self, Lock lock, Files files):
        self.lock, self.files, self.space = lock, files, new_space()
        if self.space == NULL:
            raise MemoryError

    def __dealloc__(self):
        drop_space(self.space, self.files)

    cdef void put(
        self, Kind kind, const char *name, uint64_t serial, uint64_t time, uint64_t start,
        uint64_t end,
    ) noexcept nogil:
        """Map a piece of code, or with no name unmap a range. Offsets count from its start."""
        cdef File *file = self.files.hold(kind, name, 0, serial) if name != NULL else NULL
        overlay(self.space, self.files, time, start, end, 0, file)
        self.files.drop(file)

    cdef bint is_idle_loop(self, uint64_t runtime_address) noexcept nogil:
        return holds(&self.idle_loop, runtime_address)

    def map(self, Kind kind, bytes name not None, serial, since, start, end):
        with self.lock:
            self.put(kind, name, serial, since, start, end)

    def unmap(self, since, start, end):
        with self.lock:
            self.put(Kind.KERNEL, NULL, 0, since, start, end)

    def set_idle_loop(self, ranges):
        with self.lock:
            fill(&self.idle_loop, ranges)

    def set_dead_ends(self, ranges):
        with self.lock:
            fill(&self.dead_ends, ranges)

    def images_in_use(self):
        images = set()
        with self.lock:
            collect_images(self.space, images)
        return images
