"""The system calls by which a proxy changes its rights, which Python's standard library lacks."""

from libc.errno cimport errno
from libc.stdint cimport uint32_t
from libc.string cimport memset

import os

cdef extern from "<linux/capability.h>":
    struct __user_cap_header_struct:
        uint32_t version
        int pid
    struct __user_cap_data_struct:
        uint32_t effective, permitted, inheritable
    enum: _LINUX_CAPABILITY_VERSION_3

cdef extern from "<sched.h>":
    int setns(int descriptor, int kind)
    enum: CLONE_NEWUSER

cdef extern from "<sys/prctl.h>":
    int prctl(int option, unsigned long, unsigned long, unsigned long, unsigned long)
    enum: PR_SET_KEEPCAPS

cdef extern from "<sys/syscall.h>":
    enum: SYS_capget, SYS_capset

cdef extern from "<unistd.h>":
    long syscall(long number, ...)


cdef int check(long result) except -1:
    if result < 0:
        raise OSError(errno, os.strerror(errno))
    return 0


def set_uid_keeping_capabilities(uid):
    cdef __user_cap_header_struct header = [_LINUX_CAPABILITY_VERSION_3, 0]
    cdef __user_cap_data_struct[2] sets
    check(syscall(SYS_capget, &header, sets))
    check(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0))
    os.setresuid(uid, uid, uid)
    check(syscall(SYS_capset, &header, sets))  # Only the permitted ones were kept.


def drop_capabilities():
    cdef __user_cap_header_struct header = [_LINUX_CAPABILITY_VERSION_3, 0]
    cdef __user_cap_data_struct[2] sets
    memset(sets, 0, sizeof(sets))
    check(syscall(SYS_capset, &header, sets))


def enter_user_namespace(int descriptor):
    check(setns(descriptor, CLONE_NEWUSER))
