"""System calls that Python's standard library lacks."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.errno cimport errno
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from posix.ioctl cimport ioctl
from posix.time cimport CLOCK_MONOTONIC

import os

from opcollect.unwind.rules import sample_mask

cdef extern from "<linux/perf_event.h>" nogil:
    struct perf_event_attr:
        uint32_t type, size
        uint64_t config, config1, config2, sample_period, sample_type, read_format
        bint disabled, inherit, exclude_user, exclude_kernel, exclude_hv, freq, enable_on_exec
        bint exclude_host, exclude_guest
        bint mmap, mmap2, comm, comm_exec, task, watermark, sample_id_all, use_clockid
        bint exclude_callchain_kernel, exclude_callchain_user
        uint64_t sample_regs_user
        uint32_t wakeup_watermark, sample_stack_user
        unsigned short sample_max_stack
        int clockid
        unsigned int precise_ip
    enum:
        PERF_SAMPLE_IP, PERF_SAMPLE_TID, PERF_SAMPLE_TIME, PERF_SAMPLE_PERIOD, PERF_SAMPLE_RAW
        PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_REGS_USER, PERF_SAMPLE_STACK_USER
        PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING
        PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP
        PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_PERIOD
        PERF_EVENT_IOC_SET_OUTPUT, PERF_EVENT_IOC_SET_BPF

cdef extern from "<sys/syscall.h>":
    enum: SYS_perf_event_open, SYS_setgroups

cdef extern from "<unistd.h>" nogil:
    long syscall(long number, ...)

cdef extern from "<fcntl.h>" nogil:
    int sync_file_range(int, long long, long long, unsigned int)
    enum: SYNC_FILE_RANGE_WRITE

cdef extern from "<sys/inotify.h>" nogil:
    int inotify_init1(int)
    int inotify_add_watch(int, const char *, uint32_t)
    int inotify_rm_watch(int, int)
    enum: IN_NONBLOCK, IN_CLOEXEC

cdef extern from "<sys/fsuid.h>" nogil:
    int setfsuid(unsigned int)
    int setfsgid(unsigned int)

cdef extern from "<sys/prctl.h>" nogil:
    int prctl(int option, unsigned long, unsigned long, unsigned long, unsigned long)
    enum: PR_SET_NO_NEW_PRIVS, PR_SET_DUMPABLE

cdef extern from "<sys/socket.h>" nogil:
    int setsockopt(int, int, int, const void *, unsigned int)
    enum: SOL_SOCKET, SO_ATTACH_FILTER

cdef extern from "<linux/filter.h>":
    struct sock_filter:
        pass
    struct sock_fprog:
        unsigned short len
        sock_filter *filter

cdef extern from "<malloc.h>":
    """
    #ifdef M_ARENA_MAX
    #define set_malloc_options(bytes) (mallopt(M_MMAP_THRESHOLD, bytes), mallopt(M_ARENA_MAX, 1))
    #else
    #define set_malloc_options(bytes) (void)0
    #endif
    """
    void set_malloc_options(int mmap_threshold)

# Newer than the 4.18 headers that the extension must build with.
cdef enum:
    SAMPLE_CGROUP = 1 << 21
    FORMAT_LOST = 1 << 4
    KSYMBOL_BIT = 29
    CGROUP_BIT = 32
    INHERIT_THREAD_BIT = 35
    REMOVE_ON_EXEC_BIT = 36
    # These calls have the same numbers on every architecture.
    FSOPEN = 430
    FSCONFIG = 431
    FSMOUNT = 432
    FS_CLOSE_ON_EXEC = 1
    FS_CREATE = 6
    FS_READ_ONLY = 1


cdef int check(long result) except -1:
    if result < 0:
        raise OSError(errno, os.strerror(errno))
    return result


cdef void set_flag(perf_event_attr *attr, int bit) noexcept:
    """Set one of the bit fields that follow read_format, by its position."""
    cdef unsigned char *flags = <unsigned char *>(&attr.read_format + 1)
    cdef uint32_t one = 1
    cdef bint is_little_endian = (<unsigned char *>&one)[0]
    flags[bit // 8] |= 1 << (bit % 8 if is_little_endian else 7 - bit % 8)


def perf_event_open(attributes, int pid, int cpu, bint pid_is_cgroup=False, int leader=-1):
    cdef perf_event_attr attr
    cdef unsigned long flags = PERF_FLAG_FD_CLOEXEC | (PERF_FLAG_PID_CGROUP if pid_is_cgroup else 0)
    cdef long result
    memset(&attr, 0, sizeof(attr))
    attr.size = sizeof(attr)
    attr.type, attr.config = attributes.type, attributes.config
    attr.config1, attr.config2 = attributes.config1, attributes.config2
    attr.exclude_user, attr.exclude_kernel = attributes.exclude_user, attributes.exclude_kernel
    # Newer kernels refuse an ordinary user any chain that could have kernel frames.
    attr.exclude_callchain_kernel = attributes.exclude_kernel
    attr.exclude_hv = attributes.exclude_hypervisor
    attr.disabled, attr.precise_ip = True, attributes.precise
    attr.exclude_host, attr.exclude_guest = attributes.exclude_host, attributes.exclude_guest
    attr.inherit, attr.enable_on_exec = attributes.inherit, attributes.enable_on_exec
    if attributes.stays_in_program:
        attr.inherit = True
        set_flag(&attr, INHERIT_THREAD_BIT)
        set_flag(&attr, REMOVE_ON_EXEC_BIT)
    attr.use_clockid, attr.clockid = True, CLOCK_MONOTONIC
    attr.watermark, attr.wakeup_watermark = True, attributes.wakeup_bytes
    # abi.pxd has the records that these choices give.
    attr.sample_id_all = True
    attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME
    attr.sample_period = attributes.period or attributes.frequency
    if attributes.frequency:
        attr.freq = True
        attr.sample_type |= PERF_SAMPLE_PERIOD
    if attributes.max_chain:
        attr.sample_type |= PERF_SAMPLE_CALLCHAIN
        attr.sample_max_stack = attributes.max_chain
    if attributes.stack_bytes:
        attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER
        attr.sample_regs_user = sample_mask(attributes.architecture)
        attr.sample_stack_user = attributes.stack_bytes
    attr.exclude_callchain_user = attributes.exclude_user_chain
    if attributes.sample_raw:
        attr.sample_type |= PERF_SAMPLE_RAW
    if attributes.sample_cgroup:
        attr.sample_type |= SAMPLE_CGROUP
    if attributes.is_raw_alone:
        attr.sample_type = PERF_SAMPLE_RAW
    if not attr.sample_period or attributes.read_times:
        attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING
    if attr.sample_period and attributes.read_lost:
        attr.read_format |= FORMAT_LOST
    if attributes.process_records:
        attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = True
    if attributes.ksymbol_records:
        set_flag(&attr, KSYMBOL_BIT)
    if attributes.cgroup_records:
        set_flag(&attr, CGROUP_BIT)
    with nogil:
        result = syscall(SYS_perf_event_open, &attr, pid, cpu, leader, flags)
    return check(result)


def set_enabled(int descriptor, bint enabled):
    check(ioctl(descriptor, PERF_EVENT_IOC_ENABLE if enabled else PERF_EVENT_IOC_DISABLE, 0))


def set_period(int descriptor, uint64_t period):
    check(ioctl(descriptor, PERF_EVENT_IOC_PERIOD, &period))


def share_ring(int descriptor, int owner):
    check(ioctl(descriptor, PERF_EVENT_IOC_SET_OUTPUT, owner))


def attach_program(int descriptor, int program):
    check(ioctl(descriptor, PERF_EVENT_IOC_SET_BPF, program))


def open_file_system(bytes kind not None):
    cdef int context = check(syscall(FSOPEN, <const char *>kind, FS_CLOSE_ON_EXEC))
    try:
        check(syscall(FSCONFIG, context, FS_CREATE, NULL, NULL, 0))
        return check(syscall(FSMOUNT, context, FS_CLOSE_ON_EXEC, FS_READ_ONLY))
    finally:
        os.close(context)


def attach_socket_filter(int descriptor, bytes program not None):
    cdef sock_fprog description
    description.len = len(program) // sizeof(sock_filter)
    description.filter = <sock_filter *><char *>program
    check(setsockopt(descriptor, SOL_SOCKET, SO_ATTACH_FILTER, &description, sizeof(description)))


def set_thread_file_identity(unsigned int uid, unsigned int gid, groups):
    # The raw call, because libc's setgroups changes every thread.
    cdef size_t count = len(groups)
    cdef uint32_t *numbers = <uint32_t *>malloc((count + 1) * sizeof(uint32_t))
    if numbers == NULL:
        raise MemoryError
    try:
        for index, group in enumerate(groups):
            numbers[index] = group
        check(syscall(SYS_setgroups, count, numbers))
    finally:
        free(numbers)
    setfsgid(gid)
    setfsuid(uid)


def forbid_new_privileges_and_tracing():
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    check(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))


def start_writeback(int descriptor):
    with nogil:
        sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE)


def inotify_open():
    cdef int descriptor = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)
    check(descriptor)
    return descriptor


def inotify_watch(int descriptor, bytes path, uint32_t mask):
    cdef int watch = inotify_add_watch(descriptor, path, mask)
    check(watch)
    return watch


def inotify_unwatch(int descriptor, int watch):
    inotify_rm_watch(descriptor, watch)


def keep_heap_small():
    set_malloc_options(128 * 1024)


def address_of(memory):
    cdef Py_buffer view
    PyObject_GetBuffer(memory, &view, PyBUF_SIMPLE)
    cdef size_t address = <size_t>view.buf
    PyBuffer_Release(&view)
    return address
