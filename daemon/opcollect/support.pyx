"""The drain's lock and clock."""

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "<pthread.h>" nogil:
    int pthread_mutex_init(pthread_mutex_t *, void *)
    int pthread_mutex_lock(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)


cdef class Lock:
    """Nobody waits for it while holding the GIL, so the two cannot deadlock."""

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
