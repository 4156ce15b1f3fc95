"""Who ran what, when: each pid's recent lives, from process records and from /proc."""

cimport cython
from libc.errno cimport ESRCH, errno
from libc.stdlib cimport calloc, free
from posix.signal cimport kill

from opcollect.drain.arrivals cimport EARLIER, EXEC, FORK, Notice
from opcollect.drain.files cimport KERNEL_IMAGE, USER, is_anonymous, share
from opcollect.drain.address_space cimport (
    Mapping, collect_images, drop_space, forget_past, mapping_at, new_space, overlay, shadow,
    unshare,
)
from opcollect.support cimport MILLISECOND, NEVER, SECOND, reserve

cdef enum:
    # /proc gives start times in clock ticks, and a little before the fork record's own time.
    SAME_START = 100 * MILLISECOND


@cython.no_gc_clear  # __dealloc__ needs self.files.
cdef class Processes:
    def __cinit__(self, Lock lock, Files files, bint is_live):
        self.lock, self.files, self.is_live = lock, files, is_live
        self.arrivals = Arrivals(lock, files)
        self.hears_owner_changes = True

    def __dealloc__(self):
        cdef Process *process
        cdef size_t bucket
        for bucket in range(PROCESS_BUCKETS):
            while self.buckets[bucket] != NULL:
                process = self.buckets[bucket]
                self.buckets[bucket] = process.next
                self.drop_generations(process.generation)
                free(process)
        free(self.wanted)

    cdef Process *find(self, uint32_t pid) noexcept nogil:
        cdef Process *process = self.buckets[pid % PROCESS_BUCKETS]
        while process != NULL and process.pid != pid:
            process = process.next
        return process

    cdef Process *find_or_add(self, uint32_t pid) noexcept nogil:
        """A pid that is new here starts with a life of which nothing is known."""
        cdef Process *process = self.find(pid)
        # 0 stands for every task outside our PID namespace, so it is no one process.
        if process != NULL or pid == 0 or pid == RELEASED_PID:
            return process
        process = <Process *>calloc(1, sizeof(Process))
        if process == NULL or self.succeed(process, NULL, 0) == NULL:
            free(process)
            return NULL
        process.pid = pid
        process.next = self.buckets[pid % PROCESS_BUCKETS]
        self.buckets[pid % PROCESS_BUCKETS] = process
        self.count += 1
        return process

    cdef Generation *succeed(self, Process *process, const Generation *model, uint64_t time) noexcept nogil:
        """Start the pid's next life, as a copy of `model` or blank. NULL if memory ran out."""
        cdef Generation *generation = <Generation *>calloc(1, sizeof(Generation))
        cdef Space *space = new_space() if model == NULL else model.space
        if generation == NULL or space == NULL:
            free(generation)
            if model == NULL:
                free(space)
            self.give_up(process, time)
            return NULL
        if model == NULL:
            generation.stale_from = NEVER
            generation.owner = generation.last_owner = NO_OWNER
            generation.space = space
        else:
            generation[0] = model[0]
            generation.space.references += 1
            share(generation.app)
        generation.previous, generation.since = process.generation, time
        if process.generation != NULL:
            generation.since = max(time, process.generation.since)
            self.mark_untidy(process)
        process.generation = generation
        return generation

    cdef void drop_generations(self, Generation *generation) noexcept nogil:
        cdef Generation *previous
        while generation != NULL:
            previous = generation.previous
            self.files.drop(generation.app)
            drop_space(generation.space, self.files)
            free(generation)
            generation = previous

    cdef void want(self, Process *process, int needs) noexcept nogil:
        if process.needs == 0:
            if not reserve(&self.wanted, &self.wanted_capacity, self.wanted_count + 1, 4):
                return
            self.wanted[self.wanted_count] = process.pid
            self.wanted_count += 1
        process.needs |= needs

    cdef void want_what_is_missing(self, Process *process) noexcept nogil:
        if process.generation.known_at == 0 or process.generation.stale_from != NEVER:
            self.want(process, MAPS)
        elif process.generation.owner == NO_OWNER or self.polls_proc or self.misses_moves:
            self.want(process, OWNER)
        if self.reads_ranks and not process.generation.knows_rank:
            self.want(process, RANK)

    cdef void announce(self, const Process *process, Origin origin) noexcept nogil:
        cdef const Generation *generation = process.generation
        if generation.is_selected or not self.is_filtering:
            self.arrivals.add(
                Notice(generation.app, generation.started_at, generation.known_at, process.pid, generation.owner, origin)
            )

    cdef void announce_all(self) noexcept nogil:
        cdef const Process *process
        cdef size_t bucket
        for bucket in range(PROCESS_BUCKETS):
            process = self.buckets[bucket]
            while process != NULL:
                self.announce(process, EARLIER)
                process = process.next

    cdef void mark_untidy(self, Process *process) noexcept nogil:
        if not process.is_untidy:
            process.is_untidy = True
            process.next_untidy = self.untidy
            self.untidy = process

    cdef void give_up(self, Process *process, uint64_t time) noexcept nogil:
        """A record could not be applied, which is as bad as losing it."""
        if process.generation != NULL:
            process.generation.stale_from = min(process.generation.stale_from, time)

    cdef void fork(self, uint32_t pid, uint32_t parent_pid, uint64_t time) noexcept nogil:
        cdef Process *parent = self.find(parent_pid)
        cdef Process *child = self.find_or_add(pid)
        cdef Generation *generation
        if child == NULL:
            return
        generation = self.succeed(child, parent.generation if parent != NULL else NULL, time)
        if generation != NULL:
            generation.started_at, generation.checked_at = time, 0
            child.exited_at, child.selected_at_exec = 0, False
            child.check_at = child.changed_at = child.mapped_at = time
            if not self.hears_owner_changes:
                generation.owner = NO_OWNER
            self.want_what_is_missing(child)
            self.announce(child, FORK)

    cdef void execute(self, uint32_t pid, uint64_t time) noexcept nogil:
        cdef Process *process = self.find_or_add(pid)
        cdef Generation *generation = self.succeed(process, NULL, time) if process != NULL else NULL
        if generation == NULL:
            return
        cdef const Generation *before = generation.previous
        generation.known_at, generation.awaits_app, process.exited_at = max(time, 1), True, 0
        generation.started_at = before.started_at
        generation.is_selected = before.is_selected or process.selected_at_exec
        if before.stale_from == NEVER:
            generation.last_owner, generation.membership = before.last_owner, before.membership
            generation.rank = before.rank
            if self.hears_owner_changes:
                generation.owner = before.owner
        if time <= self.loss_ended_at:
            generation.stale_from = time
        self.want_what_is_missing(process)

    cdef void exit(self, uint32_t pid, uint64_t time) noexcept nogil:
        """The first thread has ended. Its samples, and those of other threads, may follow."""
        cdef Process *process = self.find(pid)
        if process != NULL:
            process.exited_at = max(time, 1)
            if process.generation.space.anon_end:
                self.want(process, PERF_MAP)
            self.mark_untidy(process)

    cdef void change_owner(self, uint32_t pid, uint32_t owner, uint64_t time) noexcept nogil:
        cdef Process *process = self.find(pid)
        if process != NULL and process.generation.owner != owner:
            if self.succeed(process, process.generation, time) != NULL:
                process.generation.owner = process.generation.last_owner = owner
                self.announce(process, EARLIER)

    cdef void move(self, Process *process, uint64_t membership, uint64_t time) noexcept nogil:
        """A membership of 0 means that the move could not be noted."""
        if membership == 0:
            self.give_up(process, time)
            self.want_what_is_missing(process)
        elif self.succeed(process, process.generation, time) != NULL:
            process.generation.membership = membership

    cdef void map(
        self, uint32_t pid, uint64_t time, uint64_t start, uint64_t end, uint64_t file_offset,
        const char *name, uint64_t device, uint64_t inode,
    ) noexcept nogil:
        cdef Process *process = self.find_or_add(pid)
        cdef File *file = NULL
        if process == NULL:
            return
        cdef Generation *generation = process.generation
        cdef bint anonymous = is_anonymous(name)
        cdef bint is_own = unshare(&generation.space)
        process.changed_at = max(process.changed_at, time)
        if not anonymous:
            file = self.files.hold(USER, name, device, inode)
            process.check_at = process.mapped_at = time
        elif is_own and self.is_live and shadow(generation.space, time, start, end):
            self.want(process, CHECK)
            self.has_urgent_wants = True
        if (
            (file == NULL and not anonymous)
            or not is_own
            or not overlay(generation.space, self.files, time, start, end, file_offset, file)
        ):
            self.give_up(process, time)
        elif anonymous:
            generation.space.anon_start = min(generation.space.anon_start, start)
            generation.space.anon_end = max(generation.space.anon_end, end)
        if generation.space.past.count:
            self.mark_untidy(process)
        # The kernel maps the program before its interpreter. A set-uid program has two lives by
        # then, since its owner changes in the middle of the exec.
        if file != NULL and generation.awaits_app:
            while generation != NULL and generation.awaits_app:
                generation.app, generation.awaits_app = share(file), False
                generation = generation.previous if generation.since > generation.known_at else NULL
            self.announce(process, EXEC)
        self.files.drop(file)

    cdef void mark_stale(self, uint64_t since, uint64_t until) noexcept nogil:
        """Records were lost in this span, and any of them may have been about any process."""
        cdef Process *process
        cdef Generation *generation
        cdef size_t bucket
        self.loss_ended_at = max(self.loss_ended_at, until)
        for bucket in range(PROCESS_BUCKETS):
            process = self.buckets[bucket]
            while process != NULL:
                generation = process.generation
                while generation != NULL:
                    if generation.known_at <= until:
                        generation.stale_from = min(generation.stale_from, since)
                    else:
                        generation.owner = NO_OWNER  # It was inherited across the loss.
                    generation = generation.previous
                self.want_what_is_missing(process)
                process = process.next

    cdef void sampled(self, Process *process, uint64_t time) noexcept nogil:
        if time > process.generation.checked_at + SECOND or process.generation.checked_at == 0:
            process.generation.checked_at = time
            self.want_what_is_missing(process)
        process.is_unchecked = True
        if self.is_live and time >= process.check_at and not process.exited_at:
            process.check_at = NEVER  # The check sets it.
            self.want(process, CHECK)

    cdef void tidy(self, uint64_t horizon) noexcept nogil:
        """Forget whatever ended before the oldest sample that can still arrive."""
        cdef Process *process
        cdef Process *following = self.untidy
        cdef Process **link
        cdef Generation *generation
        self.untidy = NULL
        while following != NULL:
            process, following = following, following.next_untidy
            process.is_untidy = False
            # Other threads may outlive the first, and only the kernel knows.
            if 0 < process.exited_at <= horizon and (
                not self.is_live or (kill(process.pid, 0) < 0 and errno == ESRCH)
            ):
                link = &self.buckets[process.pid % PROCESS_BUCKETS]
                while link[0] != process:
                    link = &link[0].next
                link[0] = process.next
                self.drop_generations(process.generation)
                free(process)
                self.count -= 1
                continue
            generation = process.generation
            forget_past(generation.space, self.files, horizon)
            while generation.since > horizon and generation.previous != NULL:
                generation = generation.previous
            self.drop_generations(generation.previous)
            generation.previous = NULL
            generation = process.generation
            if process.exited_at or generation.previous != NULL or generation.space.past.count:
                self.mark_untidy(process)

    def take_wanted(self):
        cdef Process *process
        cdef size_t index
        wanted = []
        with self.lock:
            for index in range(self.wanted_count):
                process = self.find(self.wanted[index])
                if process != NULL and process.needs:
                    if process.needs & (MAPS | PERF_MAP) or not process.exited_at:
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
            generation = self.succeed(process, NULL, ended)
            if generation == NULL:
                raise MemoryError
            generation.known_at, generation.checked_at, generation.started_at = begun, ended, started_at
            generation.owner = generation.last_owner = owner_of(snapshot.real_uid, snapshot.effective_uid)
            generation.membership = snapshot.membership
            if max(started_at, before.started_at) - min(started_at, before.started_at) < SAME_START:
                generation.started_at, generation.is_selected = before.started_at, before.is_selected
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
                self.hears_owner_changes or owner == generation.last_owner or owner == 0
            ):
                generation.owner = generation.last_owner = owner
            if generation.checked_at == 0:
                generation.membership = membership
            if generation.owner != owner or generation.membership != membership:
                generation = self.succeed(process, generation, read_at)
                if generation == NULL:
                    raise MemoryError
                generation.owner = generation.last_owner = owner
                generation.membership = membership
            generation.checked_at = read_at

    def confirm_rank(self, uint32_t pid, uint64_t read_at, rank):
        cdef uint32_t number = 0 if rank is None else rank + 1
        cdef Process *process
        cdef Generation *generation
        with self.lock:
            process = self.find(pid)
            if process == NULL or max(process.generation.known_at, process.generation.started_at) > read_at:
                return
            # An environment lasts as long as its program, whatever else has changed since.
            generation = process.generation
            while (
                generation != NULL and generation.known_at == process.generation.known_at
                and generation.started_at == process.generation.started_at
            ):
                generation.rank, generation.knows_rank = number, True
                generation = generation.previous

    def missed_records(self, uint64_t since, uint64_t until):
        with self.lock:
            self.mark_stale(since, until)

    cdef bint has_mapping(
        self, uint32_t pid, uint64_t runtime_address, uint64_t mapped_at
    ) noexcept nogil:
        cdef const Process *process = self.find(pid)
        if process == NULL or process.generation.stale_from != NEVER:
            return False
        cdef const Mapping *mapping = mapping_at(process.generation.space, runtime_address, NEVER - 1)
        return mapping != NULL and mapping.since == mapped_at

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

    def program_of(self, uint32_t pid):
        cdef Process *process
        with self.lock:
            process = self.find(pid)
            return None if process == NULL else (process.generation.started_at, process.generation.known_at)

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
