"""The files that are mapped somewhere, each once, and whether the image filter lists them."""

cimport cython
from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, strcmp, strlen, strncmp, strrchr, strspn

from opcollect.support cimport mix

import os

cdef extern from "<fnmatch.h>" nogil:
    int fnmatch(const char *pattern, const char *name, int flags)
    enum: FNM_NOESCAPE

cdef enum:
    DELETED_LENGTH = 10

FIXED_IMAGES = {
    UNKNOWN_IMAGE: "[unknown]",
    ANON_IMAGE: "[anon]",
    KERNEL_IMAGE: "[kernel]",
    GUEST_KERNEL_IMAGE: "[guest-kernel]",
    GUEST_USER_IMAGE: "[guest-user]",
    HYPERVISOR_IMAGE: "[hypervisor]",
}


cdef bint pattern_matches(const Pattern *pattern, const char *name) noexcept nogil:
    return strcmp(pattern.text, name) == 0 or (
        pattern.is_glob and fnmatch(pattern.text, name, FNM_NOESCAPE) == 0
    )


cpdef bint is_named_python(const char *path) noexcept nogil:
    """Whether it is `python`, perhaps with `platform-`, a version, ABI flags and `-dbg`."""
    cdef const char *name = strrchr(path, c"/")
    if name == NULL:
        return False
    name += 10 if strncmp(name, "/platform-", 10) == 0 else 1
    if strncmp(name, "python", 6):
        return False
    name += 6 + strspn(name + 6, "0123456789.")
    name += strspn(name, "dmt") if name[-1] != c"n" else 0
    return name[0] == 0 or strcmp(name, "-dbg") == 0


@cython.no_gc_clear
cdef class HeldFile:
    def __dealloc__(self):
        if self.file != NULL:
            with self.files.lock:
                self.files.drop(self.file)


cdef class Files:
    def __cinit__(self, Lock lock):
        self.lock = lock
        self.seed = int.from_bytes(os.urandom(8), "little")
        self.spellings = []
        for image, name in FIXED_IMAGES.items():
            self.fixed[image] = self.hold(KERNEL, name.encode(), 0, 0)
            if self.fixed[image] == NULL:
                raise MemoryError

    def __dealloc__(self):
        cdef File *file
        cdef size_t bucket
        for bucket in range(FILE_BUCKETS):
            while self.buckets[bucket] != NULL:
                file = self.buckets[bucket]
                self.buckets[bucket] = file.next
                free(file.interpreter)
                free(file)
        free(self.patterns)

    cdef File *hold(
        self, Kind kind, const char *name, uint64_t device, uint64_t inode
    ) noexcept nogil:
        """Return a reference to the file, which the caller must drop, or NULL without memory."""
        cdef size_t index, length = strlen(name)
        cdef uint64_t hash = mix(self.seed, inode)
        for index in range(length):
            hash = mix(hash, <uint8_t>name[index])
        cdef File **bucket = &self.buckets[hash % FILE_BUCKETS]
        cdef File *file = bucket[0]
        while file != NULL:
            if (
                file.hash == hash and file.inode == inode and file.device == device
                and file.kind == kind and strcmp(file.name, name) == 0
            ):
                return share(file)
            file = file.next
        file = <File *>malloc(sizeof(File) + length)
        if file == NULL:
            return NULL
        file.next, file.hash, file.device, file.inode = bucket[0], hash, device, inode
        file.references, file.kind = 1, kind
        file.generation = file.muted_until = file.queued_as = 0
        memcpy(<char *>file.name, name, length + 1)
        file.interpreter, file.is_python_command = NULL, kind == USER and is_named_python(name)
        file.listed = self.is_listed(file)
        self.met_unlisted |= self.pattern_count > 0 and kind == USER and not file.listed
        bucket[0] = file
        self.count += 1
        return file

    cdef void drop(self, File *file) noexcept nogil:
        cdef File **link
        if file == NULL:
            return
        file.references -= 1
        if file.references == 0:
            link = &self.buckets[file.hash % FILE_BUCKETS]
            while link[0] != file:
                link = &link[0].next
            link[0] = file.next
            free(file.interpreter)
            free(file)
            self.count -= 1

    cdef bint is_listed(self, File *file) noexcept nogil:
        cdef char *name = file.name
        cdef size_t index, length = strlen(name)
        cdef char *suffix = NULL
        cdef bint listed = False, found
        if file.kind == SCRIPT:
            return False
        if length > DELETED_LENGTH and strcmp(name + length - DELETED_LENGTH, " (deleted)") == 0:
            suffix = name + length - DELETED_LENGTH
        for index in range(self.pattern_count):
            if file.kind == BPF:
                found = pattern_matches(&self.patterns[index], "[bpf]")
            else:
                found = pattern_matches(&self.patterns[index], name)
            # The suffix may be the kernel's remark or a part of the name, so try both.
            if suffix != NULL and not found:
                suffix[0] = 0
                found = pattern_matches(&self.patterns[index], name)
                suffix[0] = c' '
            self.patterns[index].matched |= found
            listed |= found
        return listed

    def set_filter(self, spellings):
        cdef list listed = [(bytes(text), bool(is_glob)) for text, is_glob in spellings]
        cdef Pattern *patterns = <Pattern *>calloc(len(listed) + 1, sizeof(Pattern))
        cdef File *file
        cdef size_t index
        if patterns == NULL:
            raise MemoryError
        for index in range(<size_t>len(listed)):
            patterns[index].text = <bytes>listed[index][0]
            patterns[index].is_glob = listed[index][1]
        with self.lock:
            free(self.patterns)
            self.spellings, self.patterns, self.pattern_count = listed, patterns, len(listed)
            for index in range(FILE_BUCKETS):
                file = self.buckets[index]
                while file != NULL:
                    file.listed = self.is_listed(file)
                    file = file.next

    def matched(self):
        cdef size_t index
        with self.lock:
            return {
                self.spellings[index][0]
                for index in range(self.pattern_count)
                if self.patterns[index].matched
            }
