"""Pins and copies the program that a process has just begun to run.

It needs no GIL, for which a thread can wait longer than a short program lives. Nobody can write to
a program while it runs, so what is read in that time is what ran, whatever the file's times say.
"""

from libc.stdio cimport snprintf
from libc.time cimport time
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, open
from posix.stat cimport S_ISREG, fstat, stat
from posix.types cimport off_t
from posix.unistd cimport close

from opcollect.support cimport monotonic_ns

cdef extern from "<fcntl.h>":
    enum: O_PATH

cdef extern from "<sys/mman.h>" nogil:
    int memfd_create(const char *name, unsigned int flags)
    enum: MFD_CLOEXEC

cdef extern from "<sys/sendfile.h>" nogil:
    ssize_t sendfile(int target, int source, off_t *offset, size_t count)

cdef enum:
    MAX_OLD_COPY = 1 << 20
    MAX_NEW_COPY = 4 << 20
    NEW_FOR = 600

NEW_SECONDS, MAX_NEW_COPY_BYTES = NEW_FOR, MAX_NEW_COPY


cdef bint is_running(const char *path, const struct_stat *program) noexcept nogil:
    """Whether the process has neither ended nor gone on to another program, as `env` does."""
    cdef struct_stat now
    return stat(path, &now) == 0 and now.st_dev == program.st_dev and now.st_ino == program.st_ino


cdef int copy_of(int pin, off_t size) noexcept nogil:
    cdef char[32] path
    snprintf(path, sizeof(path), "/proc/self/fd/%d", pin)
    cdef int source = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
    cdef int copy = memfd_create("binary", MFD_CLOEXEC) if source >= 0 else -1
    if copy >= 0 and sendfile(copy, source, NULL, size) != size:
        close(copy)
        copy = -1
    if source >= 0:
        close(source)
    return copy


cdef bint capture(uint32_t pid, uint64_t inode, Captured *captured) noexcept nogil:
    """Pin the process's program, and copy it if it is small. This can hang.

    Return False if the process ended first, or its program cannot be reached.
    """
    cdef char[32] path
    cdef struct_stat *status = &captured.status
    snprintf(path, sizeof(path), "/proc/%u/exe", pid)
    captured.pin, captured.copy = open(path, O_PATH | O_CLOEXEC), -1
    captured.taken_at = monotonic_ns()
    if not (
        captured.pin >= 0 and fstat(captured.pin, status) == 0 and S_ISREG(status.st_mode)
        and status.st_ino == inode and is_running(path, status)
    ):
        close_captured(captured)
        return False
    cdef bint is_new = status.st_ctim.tv_sec + NEW_FOR > time(NULL)
    if status.st_size <= (MAX_NEW_COPY if is_new else MAX_OLD_COPY):
        captured.copy = copy_of(captured.pin, status.st_size)
    if captured.copy >= 0 and not is_running(path, status):
        close(captured.copy)
        captured.copy = -1
    return True


cdef void close_captured(Captured *captured) noexcept nogil:
    if captured.pin >= 0:
        close(captured.pin)
    if captured.copy >= 0:
        close(captured.copy)
    captured.pin = captured.copy = -1
