"""The mappings that have been sampled, and whose images are not identified yet.

The drain may not touch a file system, and an inode's content can change, so it cannot tell which
build a mapping holds. The mapping's first sample makes an entry here, and counts go under the
entry's number until Python has looked at the file.
"""

from libc.stdlib cimport free
from libc.string cimport memmove, memset

from opcollect.drain.address_space cimport AddressSpace, mapping_at
from opcollect.drain.files cimport USER, share
from opcollect.drain.process_table cimport NO_OWNER, Generation, Process, presumed_owner
from opcollect.drain.quota cimport admit
from opcollect.support cimport reserve

from collections import namedtuple

cdef enum:
    # With the store stuck nothing is sealed, and the entries stop at 16 MB.
    MAX_UNRESOLVED = 1 << 18

Source = namedtuple("Source", "kind name device inode")
UnresolvedMapping = namedtuple(
    "UnresolvedMapping",
    "number pid runtime_address mapped_at first_sample_at last_sample_at owner is_program",
)
UnresolvedFile = namedtuple("UnresolvedFile", "name number")


cdef void apply_to_mapping(AddressSpace *space, const Entry *entry, uint64_t number) noexcept nogil:
    cdef Mapping *mapping = mapping_at(space, entry.runtime_address, entry.first_sample_at)
    # It may have a newer entry by now, if a flush came between.
    if (
        mapping != NULL and mapping.unresolved >= number
        and mapping.file == entry.file and mapping.since == entry.mapped_at
    ):
        # It keeps an image that it has: an entry for an unwind table alone may find the file gone.
        mapping.image = mapping.image or entry.image
        mapping.table = entry.table


cdef class UnresolvedMappings:
    def __cinit__(self, Lock lock, Files files, ProcessTable processes, KernelSpace kernel):
        self.lock, self.files, self.processes, self.kernel = lock, files, processes, kernel
        self.first = self.first_open = self.first_unseen = 1

    def __dealloc__(self):
        free(self.entries)

    cdef Entry *entry_for(
        self, Mapping *mapping, uint32_t pid, uint64_t runtime_address, uint64_t time
    ) noexcept nogil:
        """Return the mapping's entry if it is resolved or open, or a new one. NULL is no room."""
        cdef Entry *entry
        cdef const Process *process
        cdef uint32_t owner
        if mapping.unresolved >= self.first and self.entries[mapping.unresolved - self.first].image:
            return &self.entries[mapping.unresolved - self.first]
        if mapping.unresolved < self.first_open:
            process = self.processes.find(pid)
            owner = presumed_owner(process.generation) if process != NULL else NO_OWNER
            if not (
                admit(
                    &self.quota, owner, 1, self.first + self.count - self.first_open,
                    MAX_UNRESOLVED,
                )
                and reserve(&self.entries, &self.capacity, self.count + 1, sizeof(Entry))
            ):
                return NULL
            self.entries[self.count] = Entry(
                share(mapping.file), runtime_address, mapping.since, time, time, pid, 0, 0, owner,
                process != NULL and process.generation.app == mapping.file, False,
            )
            mapping.unresolved = self.first + self.count
            self.count += 1
        entry = &self.entries[mapping.unresolved - self.first]
        entry.last_sample_at = max(entry.last_sample_at, time)
        return entry

    cdef uint32_t image_id_of(
        self, Mapping *mapping, uint32_t pid, uint64_t runtime_address, uint64_t time
    ) noexcept nogil:
        """Return the image id for a sample in an unidentified mapping, or 0 if out of room."""
        cdef const Entry *entry = self.entry_for(mapping, pid, runtime_address, time)
        if entry == NULL:
            return 0
        if entry.is_final:
            mapping.image = entry.image
        return entry.image or UNRESOLVED_FLAG | (mapping.unresolved & (UNRESOLVED_FLAG - 1))

    cdef Entry *entry_of(self, uint32_t image_id) noexcept nogil:
        return &self.entries[(image_id - self.first) & (UNRESOLVED_FLAG - 1)]

    cdef void seal(self) noexcept nogil:
        self.first_open = self.first + self.count
        memset(&self.quota, 0, sizeof(self.quota))

    cdef void discard_sealed(self) noexcept nogil:
        cdef size_t index, sealed = self.first_open - self.first
        if sealed:
            for index in range(sealed):
                self.files.drop(self.entries[index].file)
            self.count -= sealed
            memmove(self.entries, self.entries + sealed, self.count * sizeof(Entry))
            self.first = self.first_open
            self.first_unseen = max(self.first_unseen, self.first)

    def take_new(self):
        cdef const Entry *entry
        cdef uint64_t number
        cdef dict by_file = {}, by_source = {}
        with self.lock:
            for number in range(self.first_unseen, self.first + self.count):
                entry = &self.entries[number - self.first]
                mappings = by_file.get(<size_t>entry.file)
                if mappings is None:
                    source = Source(
                        entry.file.kind, <bytes><char *>entry.file.name, entry.file.device,
                        entry.file.inode,
                    )
                    mappings = by_file[<size_t>entry.file] = by_source[source] = []
                mappings.append(tuple.__new__(UnresolvedMapping, (
                    number, entry.pid, entry.runtime_address, entry.mapped_at,
                    entry.first_sample_at, entry.last_sample_at, entry.owner, entry.is_program,
                )))
            self.first_unseen = self.first + self.count
        return by_source

    def resolve(self, numbers, uint32_t image, uint32_t table=0, *, bint is_final=True):
        cdef uint64_t number
        cdef Entry *entry
        cdef Process *process
        cdef Generation *generation
        cdef list listed = list(numbers), late = []
        with self.lock:
            self.answers += 1
            for number in listed:
                if not self.first <= number < self.first + self.count:
                    late.append(number)
                    continue
                entry = &self.entries[number - self.first]
                entry.image, entry.table, entry.is_final = image, table, is_final
                if not is_final:
                    continue
                # Tell the mapping now, since its file may be gone by its next sample.
                if entry.file.kind != USER:
                    apply_to_mapping(self.kernel.space, entry, number)
                    continue
                process = self.processes.find(entry.pid)
                generation = process.generation if process != NULL else NULL
                while generation != NULL:
                    apply_to_mapping(generation.space, entry, number)
                    generation = generation.previous
        return late
