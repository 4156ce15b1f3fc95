"""The drain's lock and clock, and the test for anonymous memory that it shares with procfs."""

from libc.string cimport strcmp, strncmp, strstr
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "<pthread.h>" nogil:
    int pthread_mutex_init(pthread_mutex_t *, void *)
    int pthread_mutex_lock(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)


cdef class Lock:
    """A mutex. Nobody waits for it while holding the GIL, so the two cannot deadlock."""

    def __cinit__(self):
        pthread_mutex_init(&self.mutex, NULL)

    cdef void acquire(self) noexcept nogil:
        pthread_mutex_lock(&self.mutex)

    cdef void release(self) noexcept nogil:
        pthread_mutex_unlock(&self.mutex)

    def __enter__(self):
        with nogil:
            self.acquire()

    def __exit__(self, kind, error, traceback):
        self.release()


cdef uint64_t monotonic_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <uint64_t>now.tv_sec * SECOND + now.tv_nsec


cpdef bint is_anonymous(const char *name) noexcept nogil:
    if name[0] != c'/':
        return strcmp(name, "[vdso]") != 0 and strcmp(name, "[vsyscall]") != 0
    return (
        strcmp(name, "//anon") == 0
        or strncmp(name, "/anon_hugepage", 14) == 0
        or strncmp(name, "/dev/zero", 9) == 0
        or strstr(name, "/libhugetlbfs.tmp.") != NULL  # Its copies of text are in unlinked files.
        or strncmp(name, "/SYSV", 5) == 0
        or strncmp(name, "/memfd:doublemapper", 19) == 0  # .NET's code heap
    )
