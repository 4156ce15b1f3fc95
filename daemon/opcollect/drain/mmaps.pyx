"""Reports each file as it is mapped, so that it can be read before it is deleted or overwritten."""

from libc.stdlib cimport free
from libc.string cimport memmove
from posix.stat cimport struct_stat

from opcollect.drain.address_space cimport Mapping, mapping_at
from opcollect.drain.capture cimport close_captured
from opcollect.drain.files cimport share
from opcollect.drain.process_table cimport Generation, Process, passes_pid_filter, presumed_owner
from opcollect.drain.quota cimport fits, share_of
from opcollect.support cimport reserve

from opcollect.drain.unresolved import Source, UnresolvedMapping

cdef enum:
    # Python takes them every millisecond. A file that is left out is read at its first sample.
    MAX_QUEUED = 4096
    # Those that Python has not closed yet. Each has two descriptors, and up to 4 MB.
    MAX_OPEN_CAPTURES = 64


cdef class Capture:
    cdef Mmaps mmaps
    cdef Share *share
    cdef Captured captured

    @property
    def pin(self):
        return self.captured.pin

    @property
    def copy(self):
        return self.captured.copy if self.captured.copy >= 0 else None

    @property
    def taken_at(self):
        return self.captured.taken_at

    @property
    def status(self):
        cdef const struct_stat *status = &self.captured.status
        return (
            status.st_dev, status.st_ino, status.st_size,
            int(status.st_mtim.tv_sec) * 10**9 + status.st_mtim.tv_nsec,
            int(status.st_ctim.tv_sec) * 10**9 + status.st_ctim.tv_nsec,
            status.st_uid, status.st_nlink,
        )

    def close(self):
        if self.share != NULL:
            with nogil:
                close_captured(&self.captured)
            with self.mmaps.lock:
                self.share.used -= 1
                self.mmaps.open_captures -= 1
            self.share = NULL


cdef class Mmaps:
    def __cinit__(self, Lock lock, Files files, ProcessTable processes):
        self.lock, self.files, self.processes = lock, files, processes

    def __dealloc__(self):
        free(self.items)

    cdef void note(
        self, uint32_t pid, uint64_t runtime_address, uint64_t inode_generation, uint64_t time
    ) noexcept nogil:
        """Queue the mapping that was just applied, if its samples would pass the filters."""
        cdef const Process *process = self.processes.find(pid) if self.is_on else NULL
        if process == NULL:
            return
        cdef const Generation *generation = process.generation
        cdef const Mapping *mapping = mapping_at(generation.space, runtime_address, time)
        if mapping == NULL or mapping.file.inode == 0:
            return
        cdef File *file = mapping.file
        if file.generation != inode_generation:  # The inode's number has passed to a new file.
            file.generation, file.muted_until = inode_generation, 0
        if (
            time < file.muted_until
            or not passes_pid_filter(self.processes, generation)
            or (
                self.files.pattern_count
                and not (file.listed or (generation.app != NULL and generation.app.listed))
            )
        ):
            return
        cdef Mmap item
        item.file, item.runtime_address, item.time = share(file), runtime_address, time
        item.pid, item.owner = pid, presumed_owner(generation)
        item.is_program, item.share = file == generation.app, NULL
        if item.is_program and self.captures and self.program_count < MAX_PROGRAMS:
            self.programs[self.program_count] = item
            self.program_count += 1
        else:
            self.queue(&item)

    cdef void queue(self, Mmap *item) noexcept nogil:
        """Hand it to Python, with its reference to the file. Room for a capture is reserved."""
        cdef File *file = item.file
        if item.share == NULL and file.queued_as:
            # The latest mapping is the likeliest to be there still.
            self.items[file.queued_as - 1] = item[0]
            self.files.drop(file)
        elif item.share != NULL or (
            self.count < MAX_QUEUED
            and reserve(
                &self.items, &self.capacity, self.count + 1 + CAPTURING_THREADS, sizeof(Mmap)
            )
        ):
            self.items[self.count] = item[0]
            self.count += 1
            if item.share == NULL:
                file.queued_as = self.count
        else:
            self.files.drop(file)

    cdef bint begin_capture(self, Mmap *item) noexcept nogil:
        """Take the next program that this thread may capture, and hand those before it to Python.

        A capture can hang, so an owner has one at a time, and one thread always goes on watching.
        """
        cdef uint32_t owner
        cdef bint may_capture
        while self.program_count:
            item[0] = self.programs[0]
            self.program_count -= 1
            memmove(self.programs, &self.programs[1], self.program_count * sizeof(Mmap))
            item.share = share_of(&self.quota, item.owner)
            may_capture = self.capturing_count < CAPTURING_THREADS
            for owner in self.capturing[:self.capturing_count]:
                may_capture &= owner != item.owner
            if (
                may_capture
                and fits(item.share, 1, self.open_captures, MAX_OPEN_CAPTURES)
                and reserve(
                    &self.items, &self.capacity, self.count + CAPTURING_THREADS, sizeof(Mmap)
                )
            ):
                self.capturing[self.capturing_count] = item.owner
                self.capturing_count += 1
                self.open_captures += 1
                item.share.used += 1
                return True
            item.share = NULL
            self.queue(item)
        return False

    cdef void end_capture(self, Mmap *item, bint has_succeeded) noexcept nogil:
        cdef size_t index = 0
        while self.capturing[index] != item.owner:
            index += 1
        self.capturing_count -= 1
        self.capturing[index] = self.capturing[self.capturing_count]
        if not has_succeeded:
            self.open_captures -= 1
            item.share.used -= 1
            item.share = NULL
        self.queue(item)

    def take(self):
        cdef Mmap *item
        cdef Capture capture
        cdef list taken = []
        with self.lock:
            for item in self.items[:self.count]:
                capture = None
                if item.share != NULL:
                    capture = Capture.__new__(Capture)
                    capture.mmaps, capture.share, capture.captured = self, item.share, item.captured
                source = Source(
                    item.file.kind, <bytes><char *>item.file.name, item.file.device, item.file.inode
                )
                mapping = UnresolvedMapping(
                    0, item.pid, item.runtime_address, item.time, item.time, item.time, item.owner,
                    item.is_program,
                )
                taken.append((source, mapping, capture))
                item.file.queued_as = 0
                self.files.drop(item.file)
            self.count = 0
        return taken

    def mute(self, source, uint64_t until):
        cdef File *file
        with self.lock:
            file = self.files.hold(source.kind, source.name, source.device, source.inode)
            if file != NULL:
                file.muted_until = until
                self.files.drop(file)
