"""A perf ring buffer: the kernel's own, or any buffer laid out like one, for replay."""

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.errno cimport errno
from libc.math cimport INFINITY
from libc.stdint cimport UINT64_MAX
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap

from opcollect.unwind.rules cimport machine_of

import os


cdef class Ring:
    def __init__(
        self, source, *, size=0, event=0, cpu=0, period=0, has_cgroup=False, max_chain=0,
        architecture=None, has_raw_data=False,
    ):
        cdef void *memory
        cdef size_t length = size + os.sysconf("SC_PAGE_SIZE")
        if isinstance(source, int):
            # Mapped here because Python's mmap would hold a second descriptor for each ring.
            # It must be writable, or the kernel overwrites what is unread.
            memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, source, 0)
            if memory == MAP_FAILED:
                raise OSError(errno, os.strerror(errno))
            self.mapped_size = length
            self.attach(memory, length)
        else:
            PyObject_GetBuffer(source, &self.view, PyBUF_WRITABLE)
            self.attach(self.view.buf, self.view.len)
        self.cursor.event = event
        self.cursor.cpu = cpu
        self.cursor.period = period
        self.cursor.has_cgroup = has_cgroup
        self.cursor.max_chain = max_chain
        self.cursor.has_raw_data = has_raw_data
        self.cursor.sharing.descriptor = source if isinstance(source, int) else -1
        self.cursor.sharing.scale = 1
        if architecture is not None:
            self.cursor.machine = machine_of(architecture)

    def expect_multiplexing(self, *, is_of_whole_cpu=True, counts_cycles=False, clock=-1):
        cdef Sharing *sharing = &self.cursor.sharing
        sharing.is_possible, sharing.is_of_whole_cpu = True, is_of_whole_cpu
        sharing.counts_cycles, sharing.clock = counts_cycles, clock
        sharing.last_measured, sharing.idle_ns = INFINITY, UINT64_MAX

    cdef int attach(self, void *memory, size_t size) except -1:
        cdef perf_event_mmap_page *page = <perf_event_mmap_page *>memory
        self.cursor.page = page
        if (
            size < sizeof(perf_event_mmap_page)
            or page.data_size < 8
            or page.data_size & (page.data_size - 1)
            or (page.data_offset | page.data_tail) & 7
            or page.data_offset > size
            or page.data_size > size - page.data_offset
        ):
            raise ValueError("the buffer is not laid out as a perf ring")
        self.cursor.data = <const uint8_t *>memory + page.data_offset
        self.cursor.size = page.data_size
        self.cursor.head = self.cursor.tail = page.data_tail
        return 0

    def __dealloc__(self):
        if self.mapped_size:
            munmap(self.cursor.page, self.mapped_size)
        elif self.view.buf != NULL:
            PyBuffer_Release(&self.view)

    @property
    def lost(self):
        return self.cursor.lost

    @property
    def was_full(self):
        return self.cursor.was_full
