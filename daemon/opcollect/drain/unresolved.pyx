"""Stand-ins for images that are not identified yet.

The drain may not touch a file system, and an inode's content can change, so it cannot tell which
build a mapping holds. The mapping's first sample draws a ticket, and counts go under that until
Python has looked at the file.
"""

from libc.stdlib cimport free
from libc.string cimport memmove, memset

from opcollect.drain.files cimport USER, share
from opcollect.drain.processes cimport NO_OWNER, Generation, Process, presumed_owner
from opcollect.drain.quota cimport admit
from opcollect.drain.address_space cimport Space, mapping_at
from opcollect.support cimport reserve

from collections import namedtuple

cdef enum:
    # With the store stuck nothing is sealed, and the stubs stop at 16 MB.
    MAX_UNRESOLVED = 1 << 18

Source = namedtuple("Source", "kind name device inode")
UnresolvedMapping = namedtuple(
    "UnresolvedMapping", "number pid runtime_address mapped_at first_sample_at last_sample_at owner is_program"
)
UnresolvedFile = namedtuple("UnresolvedFile", "name ticket")


cdef void teach(Space *space, const Stub *stub, uint64_t number) noexcept nogil:
    cdef Mapping *mapping = mapping_at(space, stub.runtime_address, stub.first_sample_at)
    # It may have drawn a newer ticket since, if a flush came between.
    if (
        mapping != NULL and mapping.ticket >= number
        and mapping.file == stub.file and mapping.since == stub.mapped_at
    ):
        # It keeps an image that it has: a ticket for a table alone may find the file gone.
        mapping.image = mapping.image or stub.image
        mapping.table = stub.table


cdef class UnresolvedMappings:
    def __cinit__(self, Lock lock, Files files, Processes processes, KernelSpace kernel):
        self.lock, self.files, self.processes, self.kernel = lock, files, processes, kernel
        self.first = self.first_open = self.first_unseen = 1

    def __dealloc__(self):
        free(self.stubs)

    cdef Stub *stub_for(
        self, Mapping *mapping, uint32_t pid, uint64_t runtime_address, uint64_t time
    ) noexcept nogil:
        """The mapping's ticket, if it is answered or open, or else a new one. NULL if there is no room."""
        cdef Stub *stub
        cdef const Process *process
        cdef uint32_t owner
        if mapping.ticket >= self.first and self.stubs[mapping.ticket - self.first].image:
            return &self.stubs[mapping.ticket - self.first]
        if mapping.ticket < self.first_open:
            process = self.processes.find(pid)
            owner = presumed_owner(process.generation) if process != NULL else NO_OWNER
            if not (
                admit(
                    &self.quota, owner, 1, self.first + self.count - self.first_open,
                    MAX_UNRESOLVED,
                )
                and reserve(&self.stubs, &self.capacity, self.count + 1, sizeof(Stub))
            ):
                return NULL
            self.stubs[self.count] = Stub(
                share(mapping.file), runtime_address, mapping.since, time, time, pid, 0, 0, owner,
                process != NULL and process.generation.app == mapping.file, False,
            )
            mapping.ticket = self.first + self.count
            self.count += 1
        stub = &self.stubs[mapping.ticket - self.first]
        stub.last_sample_at = max(stub.last_sample_at, time)
        return stub

    cdef uint32_t image_id_of(
        self, Mapping *mapping, uint32_t pid, uint64_t runtime_address, uint64_t time
    ) noexcept nogil:
        """What to count a sample in an unidentified mapping under. 0 if there is no room."""
        cdef const Stub *stub = self.stub_for(mapping, pid, runtime_address, time)
        if stub == NULL:
            return 0
        if stub.is_final:
            mapping.image = stub.image
        return stub.image or UNRESOLVED_FLAG | (mapping.ticket & (UNRESOLVED_FLAG - 1))

    cdef Stub *stub_of(self, uint32_t image_id) noexcept nogil:
        return &self.stubs[(image_id - self.first) & (UNRESOLVED_FLAG - 1)]

    cdef void seal(self) noexcept nogil:
        self.first_open = self.first + self.count
        memset(&self.quota, 0, sizeof(self.quota))

    cdef void discard_sealed(self) noexcept nogil:
        cdef size_t index, sealed = self.first_open - self.first
        if sealed:
            for index in range(sealed):
                self.files.drop(self.stubs[index].file)
            self.count -= sealed
            memmove(self.stubs, self.stubs + sealed, self.count * sizeof(Stub))
            self.first = self.first_open
            self.first_unseen = max(self.first_unseen, self.first)

    def take_new(self):
        cdef const Stub *stub
        cdef uint64_t number
        cdef dict by_file = {}, by_source = {}
        with self.lock:
            for number in range(self.first_unseen, self.first + self.count):
                stub = &self.stubs[number - self.first]
                unresolved = by_file.get(<size_t>stub.file)
                if unresolved is None:
                    source = Source(
                        stub.file.kind, <bytes><char *>stub.file.name, stub.file.device,
                        stub.file.inode,
                    )
                    unresolved = by_file[<size_t>stub.file] = by_source[source] = []
                unresolved.append(tuple.__new__(UnresolvedMapping, (
                    number, stub.pid, stub.runtime_address, stub.mapped_at,
                    stub.first_sample_at, stub.last_sample_at, stub.owner, stub.is_program,
                )))
            self.first_unseen = self.first + self.count
        return by_source

    def resolve(self, numbers, uint32_t image, uint32_t table=0, *, bint is_final=True):
        cdef uint64_t number
        cdef Stub *stub
        cdef Process *process
        cdef Generation *generation
        cdef list listed = list(numbers), late = []
        with self.lock:
            self.answers += 1
            for number in listed:
                if not self.first <= number < self.first + self.count:
                    late.append(number)
                    continue
                stub = &self.stubs[number - self.first]
                stub.image, stub.table, stub.is_final = image, table, is_final
                if not is_final:
                    continue
                # Tell the mapping now, since its file may be gone by its next sample.
                if stub.file.kind != USER:
                    teach(self.kernel.space, stub, number)
                    continue
                process = self.processes.find(stub.pid)
                generation = process.generation if process != NULL else NULL
                while generation != NULL:
                    teach(generation.space, stub, number)
                    generation = generation.previous
        return late
