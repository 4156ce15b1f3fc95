"""Brings into the cache what a ring's next samples will need. It changes nothing.

From a pid to its mapping is a chain of pointers, and among thousands of processes each link is a
wait for memory. Here each link is followed for many samples at once, so that the waits overlap.
"""

from libc.stdint cimport uint32_t

from opcollect.drain.address_space cimport AddressSpace, Mapping
from opcollect.drain.process_table cimport PROCESS_BUCKETS, Generation, Process
from opcollect.drain.totals cimport TOTAL_BUCKETS, Total
from opcollect.perf.abi cimport *
from opcollect.support cimport prefetch

cdef enum:
    WINDOW = 128  # records
    NEARBY = 1 << 18  # Addresses this close are most likely in one mapping.

# A binary search of a space's mappings, under way.
ctypedef struct Search:
    size_t task
    uint64_t address
    const Mapping *low
    size_t count

ctypedef struct Window:
    size_t task_count
    uint32_t pids[WINDOW]
    const Process *processes[WINDOW]
    size_t search_count
    Search searches[WINDOW]


cdef uint64_t read_window(const Cursor *ring, Window *window) noexcept nogil:
    cdef uint64_t at = ring.tail, position, last_address = 0
    cdef const SampleRecord *sample
    cdef size_t tasks = 0, searches = 0, _
    cdef bint is_new
    for _ in range(WINDOW):
        position = at & (ring.size - 1)
        sample = <const SampleRecord *>(ring.data + position)
        if at >= ring.head or position + sizeof(SampleRecord) > ring.size or sample.header.size & 7:
            break
        at += sample.header.size
        if sample.header.type != PERF_RECORD_SAMPLE:
            continue
        is_new = tasks == 0 or sample.pid != window.pids[tasks - 1]
        if is_new:
            window.pids[tasks] = sample.pid
            tasks += 1
        if is_new or sample.runtime_address - last_address + NEARBY > 2 * NEARBY:
            last_address = sample.runtime_address
            window.searches[searches].task = tasks - 1
            window.searches[searches].address = last_address
            searches += not last_address >> 63
    window.task_count, window.search_count = tasks, searches
    return at


cdef inline void fetch(const void *item, size_t size) noexcept nogil:
    """Prefetch all of an item that has at most two cache lines' worth of bytes."""
    prefetch(item)
    prefetch(<const char *>item + size // 2)
    prefetch(<const char *>item + size - 1)


cdef inline const Mapping *last_hit_of(const Process *process) noexcept nogil:
    cdef const AddressSpace *space = NULL if process == NULL else process.generation.space
    if space == NULL or space.last_hit >= space.present.count:
        return NULL
    return &space.present.items[space.last_hit]


cdef void fetch_processes(Window *window, ProcessTable processes, Totals by_process) noexcept nogil:
    cdef size_t index
    cdef const Process *process
    cdef const Mapping *mapping
    for index in range(window.task_count):
        fetch(processes.buckets[window.pids[index] % PROCESS_BUCKETS], sizeof(Process))
    for index in range(window.task_count):
        process = window.processes[index] = processes.find(window.pids[index])
        if process != NULL:
            fetch(process.generation, sizeof(Generation))
    for index in range(window.task_count):
        if window.processes[index] != NULL:
            fetch(window.processes[index].generation.space, sizeof(AddressSpace))
        fetch(by_process.buckets[window.pids[index] % TOTAL_BUCKETS], sizeof(Total))
    for index in range(window.task_count):
        mapping = last_hit_of(window.processes[index])
        if mapping != NULL:
            fetch(mapping, sizeof(Mapping))


cdef void fetch_mappings(Window *window) noexcept nogil:
    cdef size_t index, half, longest = 0
    cdef Search *search
    cdef const AddressSpace *space
    for index in range(window.search_count):
        search = &window.searches[index]
        search.count = 0
        search.low = last_hit_of(window.processes[search.task])
        if search.low != NULL and not search.low.start <= search.address < search.low.end:
            space = window.processes[search.task].generation.space
            search.low, search.count = space.present.items, space.present.count
            longest = max(longest, search.count)
            prefetch(&search.low[search.count // 2])
    while longest > 1:
        longest -= longest // 2
        for index in range(window.search_count):
            search = &window.searches[index]
            if half := search.count // 2:
                search.low += half * (search.low[half].start <= search.address)
                search.count -= half
                prefetch(&search.low[search.count // 2])
    for index in range(window.search_count):
        if window.searches[index].count:
            prefetch(&window.searches[index].low.image)


cdef uint64_t look_ahead(
    const Cursor *ring, ProcessTable processes, Totals by_process
) noexcept nogil:
    """Prefetch for the ring's next samples. Return the position up to which it looked."""
    cdef Window window
    cdef uint64_t reached = read_window(ring, &window)
    if window.task_count > 1:
        fetch_processes(&window, processes, by_process)
        fetch_mappings(&window)
    return reached
