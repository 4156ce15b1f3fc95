"""Where converted samples wait for their time, and the rings through which the drain gets them."""

from libc.stdlib cimport free
from libc.string cimport memcpy, memmove

from opcollect.perf.abi cimport SampleRecord, perf_event_mmap_page
from opcollect.perf.ring cimport Ring
from opcollect.support cimport reserve

cdef enum:
    # Small enough that one pass cannot fill the drain's tables, which are emptied between passes.
    LOAD_BYTES = 1 << 20

MAX_LOAD_BYTES = LOAD_BYTES


def new_ring():
    # Twice a load, since the drain suspects a ring that is nearly full of having lost records.
    cdef bytearray memory = bytearray(sizeof(perf_event_mmap_page) + 2 * LOAD_BYTES)
    cdef perf_event_mmap_page *page = <perf_event_mmap_page *><char *>memory
    page.data_offset, page.data_size = sizeof(perf_event_mmap_page), 2 * LOAD_BYTES
    return Ring(memory)


cdef void rewind(Ring ring, size_t size) noexcept:
    ring.cursor.head = ring.cursor.tail = ring.cursor.page.data_tail = 0
    ring.cursor.page.data_head = size


def load(Ring ring not None, bytes records not None):
    if len(records) > ring.cursor.size // 2:
        raise ValueError("the records do not fit the ring")
    memcpy(<void *>ring.cursor.data, <const char *>records, len(records))
    rewind(ring, len(records))


cdef class SampleQueue:
    def __dealloc__(self):
        free(self.data)

    cdef uint64_t *room_for(self, size_t size) except NULL:
        """Return room at the end of the queue. The caller adds what it has used to `self.size`."""
        if not reserve(&self.data, &self.capacity, self.size + size, 1):
            raise MemoryError
        return <uint64_t *>(self.data + self.size)

    def unload(self, Ring ring not None, uint64_t until):
        cdef const SampleRecord *sample
        cdef size_t size, loaded = 0
        while self.scanned < self.size:
            sample = <const SampleRecord *>(self.data + self.scanned)
            size = sample.header.size
            if sample.time > until:
                memmove(self.data + self.staying, sample, size)
                self.staying += size
            elif loaded + size > ring.cursor.size // 2:
                break
            else:
                memcpy(<void *>(ring.cursor.data + loaded), sample, size)
                loaded += size
            self.scanned += size
        rewind(ring, loaded)
        ring.cursor.event, ring.cursor.cpu = self.event, self.cpu
        ring.cursor.max_chain, ring.cursor.machine = self.max_chain, self.machine
        ring.cursor.has_cgroup = self.has_cgroup
        if not loaded:
            self.size, self.scanned, self.staying = self.staying, 0, 0
        return loaded > 0
