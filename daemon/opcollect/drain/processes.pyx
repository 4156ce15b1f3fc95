"""The process table as Python uses it: queries, the pid filter, and what /proc has to add."""

from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.address_space cimport Mapping, collect_images, mapping_at
from opcollect.drain.files cimport KERNEL_IMAGE, SCRIPT, USER, share
from opcollect.drain.process_starts cimport EARLIER
from opcollect.drain.process_table cimport (
    MAPS, NO_OWNER, PERF_MAP, PROCESS_BUCKETS, THREAD_NAMES, Generation, Process, owner_of,
    presumed_owner,
)
from opcollect.drain.threads cimport DONE, NOT_WANTED, UNDER_WAY, WANTED, Thread, present_name
from opcollect.support cimport MILLISECOND, NEVER

from opcollect.drain.process_table import Wanted

cdef enum:
    # /proc gives start times in clock ticks, and a little before the fork record's own time.
    SAME_START = 100 * MILLISECOND

UNKNOWN_OWNER = NO_OWNER


cdef Generation *read_generation(const Process *process, uint64_t read_at) noexcept:
    """Return the present generation, unless its program is newer than a read of /proc."""
    if process == NULL or max(process.generation.known_at, process.generation.started_at) > read_at:
        return NULL
    return process.generation


cdef Generation *earlier_of_program(const Generation *generation) noexcept:
    """An environment and a command line last as long as their program, whatever else changes."""
    cdef Generation *earlier = generation.previous
    if earlier == NULL or (earlier.known_at, earlier.started_at) != (
        generation.known_at, generation.started_at
    ):
        return NULL
    return earlier


cdef class Processes(ProcessTable):
    def take_wanted(self):
        cdef Process *process
        cdef size_t index
        wanted = []
        with self.lock:
            for index in range(self.wanted_count):
                process = self.find(self.wanted[index])
                if process != NULL and process.needs:
                    if process.needs & (MAPS | PERF_MAP | THREAD_NAMES) or not process.exited_at:
                        wanted.append((process.pid, process.needs))
                    process.needs = 0
            self.wanted_count = 0
        return wanted

    def expect(self, uint32_t pid):
        with self.lock:
            self.find_or_add(pid)

    def adopt(self, snapshot):
        cdef uint64_t begun = snapshot.begun_ns, ended = snapshot.ended_ns
        cdef uint64_t started_at = snapshot.started_ns
        cdef uint32_t pid = snapshot.pid
        cdef Process *process
        cdef Process *parent
        cdef Generation *generation
        cdef const Generation *before
        cdef const Mapping *mapping
        cdef size_t index
        with self.lock:
            process = self.find_or_add(pid)
            if process == NULL:
                raise MemoryError
            before = process.generation
            if before.known_at and before.stale_from == NEVER:
                return
            if before.since > begun or self.loss_ended_at > begun:
                self.want(process, MAPS)  # It changed while it was being read.
                return
            generation = self.begin_generation(process, NULL, ended)
            if generation == NULL:
                raise MemoryError
            generation.known_at, generation.checked_at = begun, ended
            generation.started_at = generation.executed_at = started_at
            generation.owner = owner_of(snapshot.real_uid, snapshot.effective_uid)
            generation.last_owner = generation.owner
            generation.membership = snapshot.membership
            if max(started_at, before.started_at) - min(started_at, before.started_at) < SAME_START:
                generation.started_at = before.started_at
                generation.executed_at = before.executed_at or started_at
                generation.is_selected = before.is_selected
            parent = self.find(snapshot.parent_pid)
            generation.is_selected |= parent != NULL and parent.generation.is_selected
            if snapshot.app is None:
                generation.app = share(self.files.fixed[KERNEL_IMAGE])
            else:
                generation.app = self.files.hold(USER, snapshot.app, 0, snapshot.app_inode)
            self.announce(process, EARLIER)
            for start, end, file_offset, name, device, inode in snapshot.mappings:
                self.map(pid, ended, start, end, file_offset, name, device, inode)
            # What was mapped while /proc was being read may be missing from the snapshot.
            for index in range(before.space.present.count):
                mapping = &before.space.present.items[index]
                if mapping.since >= begun:
                    self.map(
                        pid, mapping.since, mapping.start, mapping.end,
                        mapping.start - mapping.bias, mapping.file.name, mapping.file.device,
                        mapping.file.inode,
                    )

    def confirm_owner(self, uint32_t pid, uint64_t read_at, real_uid, effective_uid, membership):
        cdef uint32_t owner = owner_of(real_uid, effective_uid)
        cdef Process *process
        cdef Generation *generation
        with self.lock:
            process = self.find(pid)
            if process == NULL or process.generation.since > read_at:
                return
            generation = process.generation
            # Unless changes are heard, an owner other than the inherited one may be a new one.
            if generation.owner == NO_OWNER and (
                self.gets_owner_changes or owner == generation.last_owner or owner == 0
            ):
                generation.owner = generation.last_owner = owner
            if generation.checked_at == 0:
                generation.membership = membership
            if generation.owner != owner or generation.membership != membership:
                generation = self.begin_generation(process, generation, read_at)
                if generation == NULL:
                    raise MemoryError
                generation.owner = generation.last_owner = owner
                generation.membership = membership
            generation.checked_at = read_at

    def confirm_rank(self, uint32_t pid, uint64_t read_at, rank):
        cdef uint32_t number = 0 if rank is None else rank + 1
        cdef Generation *generation
        with self.lock:
            generation = read_generation(self.find(pid), read_at)
            while generation != NULL:
                generation.rank, generation.knows_rank = number, True
                generation = earlier_of_program(generation)

    def confirm_script(self, uint32_t pid, uint64_t read_at, bytes script):
        cdef Generation *generation
        with self.lock:
            generation = read_generation(self.find(pid), read_at)
            # It may have run another program since it was asked about, whose arguments these are.
            while generation != NULL and self.lacks_script(generation):
                if script != b"":
                    self.files.drop(generation.script)
                    generation.script = self.files.hold(SCRIPT, script, 0, 0) if script else NULL
                generation.knows_script = True
                generation = earlier_of_program(generation)

    @property
    def tracks_threads(self):
        return self.threads.buckets != NULL

    def take_unnamed_threads(self, uint32_t pid):
        cdef Process *process
        cdef Thread *thread
        tids = []
        with self.lock:
            process = self.find(pid)
            thread = process.threads.first if process != NULL else NULL
            while thread != NULL:
                if thread.reading == WANTED:
                    thread.reading = UNDER_WAY
                    tids.append(thread.tid)
                thread = thread.next_in_group
        return tids

    def confirm_thread_names(self, uint32_t pid, uint64_t read_at, dict names not None):
        cdef Process *process
        cdef Thread *thread
        with self.lock:
            process = self.find(pid)
            for tid, name in names.items():
                thread = self.thread_of(process, tid, 0)
                if thread == NULL or present_name(thread) != NULL:
                    continue
                if thread.changed_at > read_at:
                    thread.reading = NOT_WANTED  # Its next sample asks again.
                    continue
                if name is not None:
                    self.threads.set_name(thread, <bytes?>name, thread.changed_at, read_at)
                thread.reading = DONE

    def missed_records(self, uint64_t since, uint64_t until):
        with self.lock:
            self.mark_stale(since, until)

    def still_maps(self, uint32_t pid, uint64_t runtime_address, uint64_t mapped_at):
        with self.lock:
            return self.has_mapping(pid, runtime_address, mapped_at)

    def mapping_ended_at(self, uint32_t pid, uint64_t runtime_address, uint64_t mapped_at):
        cdef Process *process
        cdef const Mapping *mapping
        with self.lock:
            process = self.find(pid)
            if process == NULL:
                return 1
            mapping = mapping_at(process.generation.space, runtime_address, NEVER - 1)
            if mapping != NULL and mapping.since == mapped_at:
                return process.exited_at or None
            return max(process.generation.since, process.generation.space.replaced_at, 1)

    def vanished(self, uint32_t pid, uint64_t read_at):
        cdef Process *process
        with self.lock:
            process = self.find(pid)
            if process != NULL and process.generation.since <= read_at and not process.exited_at:
                self.exit(pid, read_at)

    def filter_by_pid(self, bint is_filtering):
        cdef Process *process
        cdef Generation *generation
        cdef size_t bucket
        with self.lock:
            self.is_filtering = is_filtering
            for bucket in range(PROCESS_BUCKETS):
                process = self.buckets[bucket]
                while process != NULL:
                    generation = process.generation
                    while generation != NULL:
                        generation.is_selected = False
                        generation = generation.previous
                    process = process.next

    def select(self, uint32_t pid, *, bint at_exec=False):
        cdef Process *process
        with self.lock:
            process = self.find(pid)
            if process != NULL and at_exec:
                process.selected_at_exec = True
            elif process != NULL:
                process.generation.is_selected = True
                self.list_python(process)

    def program_of(self, uint32_t pid):
        cdef Process *process
        with self.lock:
            process = self.find(pid)
            if process == NULL:
                return None
            return process.generation.started_at, process.generation.known_at

    def executed_at(self, uint32_t pid):
        cdef Process *process
        with self.lock:
            process = self.find(pid)
            return None if process == NULL else process.generation.executed_at

    def presumed_owner_of(self, uint32_t pid):
        cdef Process *process
        with self.lock:
            process = self.find(pid)
            return NO_OWNER if process == NULL else presumed_owner(process.generation)

    def is_running(self, uint32_t pid):
        cdef Process *process
        with self.lock:
            process = self.find(pid)
            return process != NULL and not process.exited_at

    def memberships_in_use(self):
        cdef Process *process
        cdef size_t bucket
        memberships = set()
        with self.lock:
            for bucket in range(PROCESS_BUCKETS):
                process = self.buckets[bucket]
                while process != NULL:
                    memberships.add(process.generation.membership)
                    process = process.next
        return memberships

    def images_in_use(self):
        cdef Process *process
        cdef Generation *generation
        cdef size_t bucket
        images = set()
        with self.lock:
            for bucket in range(PROCESS_BUCKETS):
                process = self.buckets[bucket]
                while process != NULL:
                    generation = process.generation
                    while generation != NULL:
                        collect_images(generation.space, images)
                        generation = generation.previous
                    process = process.next
        return images
