"""Reads perf's default clock, the scheduler's, which clock_gettime() does not offer."""

from libc.errno cimport errno
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

import mmap
import os
import struct
import time

cdef extern from "<linux/perf_event.h>":
    struct perf_event_attr:
        uint32_t type, size
        uint64_t config, sample_type
        bint exclude_kernel, exclude_hv, comm, sample_id_all
    enum:
        PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TIME, PERF_SAMPLE_ID
        PERF_FLAG_FD_CLOEXEC

cdef extern from "<sys/syscall.h>":
    enum: SYS_perf_event_open

cdef extern from "<unistd.h>":
    long syscall(long number, ...)

cdef extern from "<sys/prctl.h>":
    int prctl(int option, ...)
    enum: PR_GET_NAME, PR_SET_NAME


def read():
    cdef perf_event_attr attr
    cdef char[16] name
    memset(&attr, 0, sizeof(attr))
    attr.type, attr.size, attr.config = PERF_TYPE_SOFTWARE, sizeof(attr), PERF_COUNT_SW_DUMMY
    attr.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_ID
    attr.exclude_kernel = attr.exclude_hv = attr.comm = attr.sample_id_all = True
    cdef long descriptor = syscall(
        SYS_perf_event_open, &attr, 0, -1, -1, <unsigned long>PERF_FLAG_FD_CLOEXEC
    )
    if descriptor < 0:
        raise OSError(errno, os.strerror(errno))
    try:
        with mmap.mmap(descriptor, 2 * mmap.PAGESIZE) as ring:
            # Setting the thread's name, to what it is, makes the kernel write a record with a time.
            prctl(PR_GET_NAME, <char *>name)
            before_ns = time.time_ns()
            prctl(PR_SET_NAME, <char *>name)
            after_ns = time.time_ns()
            (size,) = struct.unpack_from("=6xH", ring, mmap.PAGESIZE)
            if not size:
                raise OSError("the kernel wrote no record")
            own_ns, event_id = struct.unpack_from("=QQ", ring, mmap.PAGESIZE + size - 16)
    finally:
        os.close(descriptor)
    return own_ns, before_ns, after_ns, event_id
