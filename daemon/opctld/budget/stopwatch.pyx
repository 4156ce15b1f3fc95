"""The calibration workload: a loop that reads the clock, and sees it jump at each sample.

Timing a job with and without sampling would need seconds to rise above a busy machine's noise.
The ring's head tells which jumps are samples, so a few dozen are enough.
"""

from libc.errno cimport errno
from libc.stdint cimport uint64_t
from posix.ioctl cimport ioctl
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from opcollect.perf.abi cimport perf_event_mmap_page

import os

cdef extern from "<linux/perf_event.h>":
    enum: PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_DISABLE

cdef extern from * nogil:
    """
    #define load_acquire(address) __atomic_load_n(address, __ATOMIC_ACQUIRE)

    /* A sample with a call graph costs by the frames that it walks, or the stack that it copies.
       Asking for the frame's address makes the compiler keep a frame pointer. */
    __attribute__((noinline)) static void call_at_depth(int depth, void (*work)(void *), void *data)
    {
        void *volatile frame[128];
        frame[0] = __builtin_frame_address(0);
        if (depth)
            call_at_depth(depth - 1, work, data);
        else
            work(data);
        (void)frame[0];
    }
    """
    uint64_t load_acquire(void *address)
    void call_at_depth(int depth, void (*work)(void *) noexcept nogil, void *data)

cdef enum:
    STACK_FRAMES = 32
    MAX_SAMPLES = 1024
    RING_BYTES = 128 * 1024  # Room for a sample with the largest copy of the stack
    # A longer jump is another task's turn on the CPU.
    LONGEST_SAMPLE_NS = 1000000

ctypedef struct Run:
    perf_event_mmap_page *page
    uint64_t timeout_ns
    size_t wanted
    size_t count
    uint64_t[MAX_SAMPLES] delays_ns


cdef inline uint64_t now_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <uint64_t>now.tv_sec * 1000000000 + now.tv_nsec


cdef void spin(void *data) noexcept nogil:
    cdef Run *run = <Run *>data
    cdef uint64_t head, spent = 0, last = now_ns(), before_last = last, now
    while run.count < run.wanted and spent < run.timeout_ns:
        head = load_acquire(&run.page.data_head)
        now = now_ns()
        if head != run.page.data_tail:
            # It came since the previous look at the head, so on either side of `last`.
            run.delays_ns[run.count] = max(now - last, last - before_last)
            run.count += 1
            run.page.data_tail = head
        spent += min(now - last, <uint64_t>LONGEST_SAMPLE_NS)
        before_last, last = last, now


def time_samples(int descriptor, size_t wanted, uint64_t timeout_ns):
    cdef Run run
    cdef size_t page_size = os.sysconf("SC_PAGE_SIZE")
    cdef size_t length = page_size + max(page_size, <size_t>RING_BYTES)
    cdef void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
    if memory == MAP_FAILED:
        raise OSError(errno, os.strerror(errno))
    run.page, run.timeout_ns = <perf_event_mmap_page *>memory, timeout_ns
    run.wanted, run.count = min(wanted, <size_t>MAX_SAMPLES), 0
    with nogil:
        ioctl(descriptor, PERF_EVENT_IOC_ENABLE, 0)
        call_at_depth(STACK_FRAMES, spin, &run)
        ioctl(descriptor, PERF_EVENT_IOC_DISABLE, 0)
        munmap(memory, length)
    return [run.delays_ns[index] for index in range(run.count)]
