"""Lets Python compare a process's mappings with /proc, and correct what no record has told.

The kernel reports no mremap or munmap, and it reports a copy of a program's text as anonymous memory.
"""

from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.address_space cimport (
    AddressSpace, Mapping, forget_shadowed, mapping_at, overlay, unshare,
)
from opcollect.drain.files cimport Files
from opcollect.drain.process_table cimport PROCESS_BUCKETS, Process, ProcessTable, presumed_owner
from opcollect.drain.unresolved cimport UnresolvedMappings
from opcollect.support cimport NEVER, SECOND, Lock, monotonic_ns

from collections import namedtuple

cdef enum:
    # From this long after its last mapping, a process is checked at flushes alone.
    SETTLED_AFTER = 10

KnownMapping = namedtuple("KnownMapping", "start end file_offset name device inode since image")
KnownProcess = namedtuple("KnownProcess", "app sampled shadowed has_unmapped_samples")


cdef object describe(const Mapping *mapping):
    return tuple.__new__(KnownMapping, (
        mapping.start, mapping.end, mapping.start - mapping.bias, <bytes><char *>mapping.file.name,
        mapping.file.device, mapping.file.inode, mapping.since, mapping.image,
    ))


cdef class Corrections:
    cdef Lock lock
    cdef Files files
    cdef ProcessTable processes
    cdef UnresolvedMappings unresolved

    def __cinit__(
        self, Lock lock, Files files, ProcessTable processes, UnresolvedMappings unresolved
    ):
        self.lock, self.files, self.processes, self.unresolved = lock, files, processes, unresolved

    cdef Process *find_current(self, uint32_t pid) noexcept:
        """Return the process, or NULL unless every record about it has been applied."""
        cdef Process *process = self.processes.find(pid)
        if (
            process == NULL or process.generation.known_at == 0
            or process.generation.stale_from != NEVER
        ):
            return NULL
        return process

    cdef Process *find_unchanged(self, uint32_t pid, uint64_t read_at) noexcept:
        """Return the process, or NULL if it may have mapped something since /proc was read."""
        cdef Process *process = self.find_current(pid)
        return NULL if process == NULL or process.changed_at > read_at else process

    def unchecked(self):
        cdef const Process *process
        cdef size_t bucket
        cdef list found = []
        with self.lock:
            for bucket in range(PROCESS_BUCKETS if self.processes.is_live else 0):
                process = self.processes.buckets[bucket]
                while process != NULL:
                    if process.is_unchecked and not process.exited_at:
                        found.append((process.pid, presumed_owner(process.generation)))
                    process = process.next
        return found

    def begin_check(self, uint32_t pid, bint with_files):
        cdef Process *process
        cdef const AddressSpace *space
        cdef const Mapping *mapping
        cdef uint64_t now = monotonic_ns(), age
        cdef list sampled = [], shadowed = []
        with self.lock:
            process = self.find_current(pid)
            if process == NULL or process.generation.app == NULL:
                return None
            age = now - min(process.mapped_at, now)
            process.check_at = now + age // 2 if age // SECOND < SETTLED_AFTER else NEVER
            has_unmapped_samples = bool(process.has_unmapped_samples)
            process.has_unmapped_samples = False
            process.is_unchecked &= not with_files
            space = process.generation.space
            for mapping in space.present.items[:space.present.count]:
                if (mapping.image or mapping.unresolved) and mapping.file.inode:
                    sampled.append(describe(mapping))
            for mapping in space.shadowed.items[:space.shadowed.count]:
                shadowed.append(describe(mapping))
            app = <bytes><char *>process.generation.app.name
        return KnownProcess(app, sampled, shadowed, has_unmapped_samples)

    def correct(self, uint32_t pid, uint64_t read_at, replacements, additions):
        cdef Process *process
        cdef uint64_t now = monotonic_ns()
        with self.lock:
            process = self.find_unchanged(pid, read_at)
            if process == NULL:
                return
            listed = list(replacements)
            for added in additions:
                if mapping_at(process.generation.space, added.start, NEVER - 1) == NULL:
                    listed.append(added)
            for start, end, file_offset, name, device, inode in listed:
                self.processes.map(pid, now, start, end, file_offset, name, device, inode)

    def unmap(self, uint32_t pid, uint64_t read_at, mappings):
        cdef Process *process
        cdef uint64_t now = monotonic_ns()
        with self.lock:
            process = self.find_unchanged(pid, read_at)
            if process == NULL:
                return
            if unshare(&process.generation.space):
                for mapping in mappings:
                    overlay(
                        process.generation.space, self.files, now, mapping.start, mapping.end, 0,
                        NULL,
                    )
                self.processes.published.withdraw(&process.publication)
                self.processes.expire_later(process)

    def settle_shadowed(self, uint32_t pid, uint64_t read_at, uint64_t start, is_copy):
        cdef Process *process
        cdef AddressSpace *space
        cdef Mapping *mapping
        cdef Mapping text
        cdef size_t index
        with self.lock:
            process = self.find_current(pid)
            space = process.generation.space if process != NULL else NULL
            for index in range(space.shadowed.count if space != NULL else 0):
                text = space.shadowed.items[index]
                if text.start != start or text.until > read_at:
                    continue
                if not is_copy:
                    if text.unresolved:  # Until code runs there, the copy may still be under way.
                        forget_shadowed(space, self.files, text.start, text.end)
                elif overlay(
                    space, self.files, text.since, text.start, text.end, text.start - text.bias,
                    text.file,
                ):
                    # The copy no longer follows the file, so that has to be identified now.
                    mapping = mapping_at(space, start, text.since)
                    mapping.image, mapping.table = text.image, text.table
                    if not mapping.image:
                        self.unresolved.entry_for(mapping, pid, start, read_at)
                return
