"""Finds the CPython among a process's mappings, and tells the BPF program where its state is."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

from opcollect.bpf.layout cimport BUCKET_SLOTS, PythonProcess, bucket_of
from opcollect.drain.address_space cimport Mapping
from opcollect.drain.quota cimport fits, share_of
from opcollect.perf.ring cimport store_release
from opcollect.support cimport mix

import os


@cython.final
cdef class Interpreters:
    def __cinit__(self, Files files):
        self.files, self.changes = files, 1
        self.seed = int.from_bytes(os.urandom(8), "little")

    cdef int use_map(self, memory, uint64_t bucket_count, uint64_t seed) except -1:
        """Every listing must have been withdrawn."""
        cdef Py_buffer view
        if not 0 < bucket_count <= len(memory) // sizeof(ProcessBucket):
            raise ValueError("the map is smaller than its buckets")
        PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE)
        self.memory, self.buckets = memory, <ProcessBucket *>view.buf
        PyBuffer_Release(&view)
        self.bucket_count, self.bucket_seed = bucket_count, seed
        return 0

    cdef const Interpreter *find(self, AddressSpace *space) noexcept nogil:
        """Return the interpreter that was mapped first, or NULL.

        An extension may bring a libpython into a program that has its own, and that one never runs.
        """
        cdef const Mapping *first = NULL
        cdef const Mapping *mapping
        if space.searched_at != self.changes:
            for mapping in space.present.items[:space.present.count]:
                if (
                    mapping.file.interpreter != NULL
                    and mapping.start
                    <= mapping.bias + mapping.file.interpreter.loop[0].start
                    < mapping.end
                    and (first == NULL or mapping.since < first.since)
                ):
                    first = mapping
            space.searched_at, space.interpreter = self.changes, NULL
            if first != NULL:
                space.interpreter, space.interpreter_bias = first.file.interpreter, first.bias
        return space.interpreter

    cdef void publish(
        self, Listing *listing, uint32_t pid, uint32_t owner, uint64_t since, AddressSpace *space
    ) noexcept nogil:
        """List a process if it has an interpreter of a known layout. `since` dates its program."""
        cdef const Interpreter *interpreter = self.find(space) if self.buckets != NULL else NULL
        if interpreter == NULL or interpreter.layout.minor == 0:
            self.withdraw(listing)
            return
        cdef ProcessBucket *bucket = &self.buckets[
            bucket_of(pid, self.bucket_seed, self.bucket_count)
        ]
        cdef size_t slot = 0
        cdef Share *share
        if listing.share == NULL:
            share = share_of(&self.quota, owner)
            while slot < BUCKET_SLOTS and bucket.pids[slot]:
                slot += 1
            if slot == BUCKET_SLOTS or not fits(
                share, 1, self.count, self.bucket_count * BUCKET_SLOTS
            ):
                return
            listing[0] = Listing(share, &bucket.pids[slot])
            share.used += 1
            self.count += 1
        cdef PythonProcess *process = &bucket.processes[listing.pid - bucket.pids]
        process.seed = mix(mix(self.seed, pid), since)
        process.runtime = space.interpreter_bias + interpreter.runtime
        process.code_type = space.interpreter_bias + interpreter.code_type
        process.layout = interpreter.layout
        store_release(listing.pid, pid)

    cdef void withdraw(self, Listing *listing) noexcept nogil:
        if listing.share != NULL:
            store_release(listing.pid, 0)
            listing.share.used -= 1
            listing.share = NULL
            self.count -= 1
