"""Applies moves between cgroups, which come as samples of the tracepoint cgroup_attach_task.

A process is in one cgroup of each hierarchy. Here that whole *membership* is just a number, which
a move replaces. Python is told how each number came about, and works out what it stands for.
"""

from libc.stdlib cimport free
from libc.string cimport memchr, memcpy, strlen

from opcollect.drain.process_table cimport Process
from opcollect.perf.abi cimport SampleRecord
from opcollect.support cimport mix, reserve

import os

cdef enum:
    MAX_LOG_BYTES = 1 << 20

# Its path follows.
ctypedef struct Move:
    uint64_t membership
    uint64_t before
    uint64_t hierarchy


cdef inline uint32_t word_at(const char *data, size_t offset) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, data + offset, 4)
    return word


cdef class Moves:
    def __cinit__(self, Lock lock, ProcessTable processes):
        self.lock, self.processes = lock, processes
        self.seed = int.from_bytes(os.urandom(8), "little")

    def __dealloc__(self):
        free(self.log)

    def expect(self, uint32_t hierarchy_at, uint32_t pid_at, uint32_t path_at):
        with self.lock:
            self.hierarchy_at, self.pid_at, self.path_at = hierarchy_at, pid_at, path_at
            self.is_on = True

    cdef bint apply(self, const perf_event_header *record, uint64_t time) noexcept nogil:
        """Apply one sample of the tracepoint. Return False if the record is malformed."""
        cdef size_t start = sizeof(SampleRecord) + 4  # The data's own length comes first.
        cdef const char *data = <const char *>record + start
        if record.size < start + max(self.hierarchy_at, self.pid_at, self.path_at) + 4:
            return False
        cdef uint64_t membership
        cdef size_t length = record.size - start
        # A string is stored behind the fields. Its own holds its length << 16 | its offset.
        cdef size_t path = word_at(data, self.path_at) & 0xFFFF
        if path >= length or memchr(data + path, 0, length - path) == NULL:
            return False
        # A thread that moves alone is not found, and stays with its process.
        cdef Process *process = self.processes.find(word_at(data, self.pid_at))
        if process != NULL:
            membership = self.note(
                process.generation.membership, word_at(data, self.hierarchy_at), data + path
            )
            self.processes.move(process, membership, time)
        return True

    cdef uint64_t note(self, uint64_t before, uint32_t hierarchy, const char *path) noexcept nogil:
        """Log a move for Python. Return the new membership, or 0 if the log is full."""
        cdef size_t index, length = strlen(path) + 1, needed = self.size + sizeof(Move) + length
        cdef uint64_t hash = mix(mix(self.seed, before), hierarchy)
        if needed > MAX_LOG_BYTES or not reserve(&self.log, &self.capacity, needed, 1):
            return 0
        for index in range(length):
            hash = mix(hash, <unsigned char>path[index])
        cdef Move move = Move(hash | 1, before, hierarchy)
        memcpy(self.log + self.size, &move, sizeof(Move))
        memcpy(self.log + self.size + sizeof(Move), path, length)
        self.size = needed
        return move.membership

    def take(self):
        cdef size_t position = 0
        cdef Move move
        moves = []
        with self.lock:
            while position < self.size:
                memcpy(&move, self.log + position, sizeof(Move))
                path = <bytes>(self.log + position + sizeof(Move))
                moves.append((move.membership, move.before, move.hierarchy, path))
                position += sizeof(Move) + len(path) + 1
            self.size = 0
        return moves
