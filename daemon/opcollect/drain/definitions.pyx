"""Holds what the BPF program copied of code objects, unread, until Python takes it."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from opcollect.bpf.layout cimport Definition
from opcollect.drain.process_table cimport Process, presumed_owner
from opcollect.drain.quota cimport admit
from opcollect.support cimport reserve

from collections import namedtuple

cdef enum:
    MAX_LOG_BYTES = 8 << 20

ctypedef struct Header:
    uint64_t size  # of the definitions that follow
    uint64_t executed_at
    uint32_t pid
    uint32_t owner

Defined = namedtuple("Defined", "fingerprint owner pid executed_at content")


@cython.final
cdef class Definitions:
    def __cinit__(self, Lock lock, ProcessTable processes):
        self.lock, self.processes = lock, processes

    def __dealloc__(self):
        free(self.log)

    cdef void add(self, const PythonRecord *record) noexcept nogil:
        cdef const Process *process = (
            self.processes.find(record.pid) if record.definition_bytes else NULL
        )
        if process == NULL:
            return
        cdef uint32_t owner = presumed_owner(process.generation)
        cdef size_t size = sizeof(Header) + record.definition_bytes
        if admit(&self.quota, owner, size, self.size, MAX_LOG_BYTES) and reserve(
            &self.log, &self.capacity, self.size + size, 1
        ):
            (<Header *>(self.log + self.size))[0] = Header(
                record.definition_bytes, process.generation.executed_at, record.pid, owner
            )
            memcpy(self.log + self.size + sizeof(Header), record + 1, record.definition_bytes)
            self.size += size

    def take(self):
        cdef uint8_t *log
        cdef size_t size, at = 0, end, length
        cdef const Header *header
        cdef const Definition *definition
        cdef list taken = []
        with self.lock:
            log, size = self.log, self.size
            self.log, self.size, self.capacity = NULL, 0, 0
            memset(&self.quota, 0, sizeof(Quota))
        try:
            while at < size:
                header = <const Header *>(log + at)
                at += sizeof(Header)
                end = at + header.size
                while at + sizeof(Definition) <= end:
                    definition = <const Definition *>(log + at)
                    length = sizeof(Definition) + definition.sizes[0] + definition.sizes[1]
                    length += definition.sizes[2]
                    taken.append(Defined(
                        definition.code, header.owner, header.pid, header.executed_at,
                        (<char *>log)[at + 8:min(at + length, end)],
                    ))
                    at += (length + 7) // 8 * 8
                at = end
        finally:
            free(log)
        return taken
