"""The process table: the recent generations of each pid, as process records describe them."""

cimport cython
from libc.errno cimport ESRCH, errno
from libc.stdlib cimport calloc, free
from posix.signal cimport kill

from opcollect.drain.address_space cimport (
    Mapping, drop_space, forget_past, mapping_at, new_space, overlay, shadow, unshare,
)
from opcollect.drain.files cimport USER, share
from opcollect.drain.jit_events cimport (
    FORKED, MAPPED_CODE, MAPPED_JITDUMP, Change, Event, is_jitdump,
)
from opcollect.drain.process_starts cimport EARLIER, EXEC, FORK, Start
from opcollect.drain.threads cimport THREAD_BUCKETS, ThreadName, end_at_exec, present_name
from opcollect.support cimport NEVER, SECOND, is_anonymous, monotonic_ns, reserve


cdef void report_jit(
    ProcessTable self, Change change, const Process *process, uint64_t time, const Process *parent,
    File *file, uint64_t runtime_address,
) noexcept nogil:
    """Tell Python at once, since a perf map may grow after a fork, and a jitdump be removed."""
    cdef const Generation *generation = process.generation
    if self.is_live:
        self.jit_events.add(Event(
            change, process.pid, presumed_owner(generation), generation.started_at,
            generation.known_at, time, parent.pid if parent != NULL else 0,
            parent.generation.started_at if parent != NULL else 0, file, runtime_address,
        ))
        self.has_urgent_wants = True


@cython.no_gc_clear  # __dealloc__ needs self.files and self.threads.
cdef class ProcessTable:
    def __cinit__(self, Lock lock, Files files, bint is_live):
        self.lock, self.files, self.is_live = lock, files, is_live
        self.starts, self.threads = ProcessStarts(lock, files), Threads()
        self.jit_events = JitEvents(lock, files)
        self.published = PublishedMappings(lock)
        self.interpreters = Interpreters(files)
        self.gets_owner_changes = True

    def __dealloc__(self):
        cdef Process *process
        cdef size_t bucket
        for bucket in range(PROCESS_BUCKETS):
            while self.buckets[bucket] != NULL:
                process = self.buckets[bucket]
                self.buckets[bucket] = process.next
                self.drop_generations(process.generation)
                self.threads.remove_all(&process.threads)
                free(process)
        free(self.wanted)

    cdef Process *find(self, uint32_t pid) noexcept nogil:
        cdef Process *process = self.buckets[pid % PROCESS_BUCKETS]
        while process != NULL and process.pid != pid:
            process = process.next
        return process

    cdef Process *find_or_add(self, uint32_t pid) noexcept nogil:
        """Return the process. A new one starts with a generation of which nothing is known."""
        cdef Process *process = self.find(pid)
        # 0 stands for every task outside our PID namespace, so it is no one process.
        if process != NULL or pid == 0 or pid == RELEASED_PID:
            return process
        process = <Process *>calloc(1, sizeof(Process))
        if process == NULL or self.begin_generation(process, NULL, 0) == NULL:
            free(process)
            return NULL
        process.pid = pid
        process.next = self.buckets[pid % PROCESS_BUCKETS]
        self.buckets[pid % PROCESS_BUCKETS] = process
        self.count += 1
        return process

    cdef Generation *begin_generation(
        self, Process *process, const Generation *model, uint64_t time
    ) noexcept nogil:
        """Start the pid's next generation, blank or as a copy of `model`. It is NULL on failure."""
        cdef Generation *generation = <Generation *>calloc(1, sizeof(Generation))
        cdef AddressSpace *space = new_space() if model == NULL else model.space
        if generation == NULL or space == NULL:
            free(generation)
            if model == NULL:
                free(space)
            self.mark_stale_from(process, time)
            return NULL
        if model == NULL:
            generation.stale_from = NEVER
            generation.owner = generation.last_owner = NO_OWNER
            generation.space = space
        else:
            generation[0] = model[0]
            generation.space.references += 1
            share(generation.app)
            share(generation.script)
        generation.previous, generation.since = process.generation, time
        if process.generation != NULL:
            generation.since = max(time, process.generation.since)
            self.expire_later(process)
        process.generation = generation
        return generation

    cdef void drop_generations(self, Generation *generation) noexcept nogil:
        cdef Generation *previous
        while generation != NULL:
            previous = generation.previous
            self.files.drop(generation.app)
            self.files.drop(generation.script)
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
        if self.lacks_script(process.generation):
            self.want(process, SCRIPT_NAME)

    cdef bint lacks_script(self, const Generation *generation) noexcept nogil:
        return (
            self.reads_scripts and not generation.knows_script
            and generation.app != NULL and generation.app.is_python_command
            and passes_pid_filter(self, generation)
        )

    cdef void list_python(self, Process *process) noexcept nogil:
        """Have the BPF program read its Python frames, if it has any and passes the pid filter."""
        cdef const Generation *generation = process.generation
        if self.interpreters.is_on and passes_pid_filter(self, generation):
            self.interpreters.publish(
                &process.listing, process.pid, presumed_owner(generation),
                max(generation.started_at, generation.executed_at), generation.space,
            )
        else:
            self.interpreters.withdraw(&process.listing)

    cdef void list_all_python(self) noexcept nogil:
        cdef Process *process
        cdef size_t bucket
        for bucket in range(PROCESS_BUCKETS):
            process = self.buckets[bucket]
            while process != NULL:
                self.list_python(process)
                process = process.next

    cdef void announce(self, const Process *process, Origin origin) noexcept nogil:
        cdef const Generation *generation = process.generation
        if passes_pid_filter(self, generation):
            self.starts.add(Start(
                generation.app, generation.started_at, generation.known_at, process.pid,
                generation.owner, origin,
            ))

    cdef void announce_all(self) noexcept nogil:
        cdef const Process *process
        cdef size_t bucket
        for bucket in range(PROCESS_BUCKETS):
            process = self.buckets[bucket]
            while process != NULL:
                self.announce(process, EARLIER)
                process = process.next

    cdef void expire_later(self, Process *process) noexcept nogil:
        if not process.is_expiring:
            process.is_expiring = True
            process.next_expiring = self.expiring
            self.expiring = process

    cdef void mark_stale_from(self, Process *process, uint64_t time) noexcept nogil:
        """Mark a process as stale because a record could not be applied, as if that were lost."""
        if process.generation != NULL:
            process.generation.stale_from = min(process.generation.stale_from, time)

    cdef void fork(self, uint32_t pid, uint32_t parent_pid, uint64_t time) noexcept nogil:
        cdef Process *parent = self.find(parent_pid)
        cdef Process *child = self.find_or_add(pid)
        cdef Generation *generation
        if child == NULL:
            return
        self.published.withdraw(&child.publication)
        self.interpreters.withdraw(&child.listing)
        generation = self.begin_generation(
            child, parent.generation if parent != NULL else NULL, time
        )
        if generation != NULL:
            generation.started_at, generation.checked_at = time, 0
            child.exited_at, child.selected_at_exec = 0, False
            child.check_at = child.changed_at = child.mapped_at = time
            if not self.gets_owner_changes:
                generation.owner = NO_OWNER
            self.want_what_is_missing(child)
            self.list_python(child)
            self.announce(child, FORK)
            if generation.space.anon_end and generation.stale_from == NEVER:
                report_jit(self, FORKED, child, time, parent, NULL, 0)

    cdef void execute(self, uint32_t pid, uint64_t time) noexcept nogil:
        cdef Process *process = self.find_or_add(pid)
        if process == NULL:
            return
        self.published.withdraw(&process.publication)
        self.interpreters.withdraw(&process.listing)
        cdef Generation *generation = self.begin_generation(process, NULL, time)
        if generation == NULL:
            return
        cdef const Generation *before = generation.previous
        generation.known_at, generation.awaits_app, process.exited_at = max(time, 1), True, 0
        generation.started_at, generation.executed_at = before.started_at, time
        generation.is_selected = before.is_selected or process.selected_at_exec
        if before.stale_from == NEVER:
            generation.last_owner, generation.membership = before.last_owner, before.membership
            generation.rank = before.rank
            generation.script = share(before.script) if before.knows_script else NULL
            if self.gets_owner_changes:
                generation.owner = before.owner
        if time <= self.loss_ended_at:
            generation.stale_from = time
        self.want_what_is_missing(process)

    cdef void exit(self, uint32_t pid, uint64_t time) noexcept nogil:
        """Note that the first thread has ended. Its samples, and other threads', may follow."""
        cdef Process *process = self.find(pid)
        if process != NULL:
            process.exited_at = max(time, 1)
            if process.generation.space.anon_end:
                self.want(process, PERF_MAP)
            self.expire_later(process)

    cdef void change_owner(self, uint32_t pid, uint32_t owner, uint64_t time) noexcept nogil:
        cdef Process *process = self.find(pid)
        if process != NULL and process.generation.owner != owner:
            if self.begin_generation(process, process.generation, time) != NULL:
                process.generation.owner = process.generation.last_owner = owner
                self.announce(process, EARLIER)

    cdef void move(self, Process *process, uint64_t membership, uint64_t time) noexcept nogil:
        """Apply a move between cgroups. A membership of 0 means that it could not be logged."""
        if membership == 0:
            self.mark_stale_from(process, time)
            self.want_what_is_missing(process)
        elif self.begin_generation(process, process.generation, time) != NULL:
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
            self.mark_stale_from(process, time)
        elif anonymous:
            if not generation.space.anon_end:
                report_jit(self, MAPPED_CODE, process, time, NULL, NULL, 0)
            generation.space.anon_start = min(generation.space.anon_start, start)
            generation.space.anon_end = max(generation.space.anon_end, end)
        elif is_jitdump(name):
            report_jit(self, MAPPED_JITDUMP, process, time, NULL, file, start)
        if generation.space.past.count:
            self.expire_later(process)
        if generation.space.replaced_at == time:
            self.published.withdraw(&process.publication)
        # The kernel maps the program before its interpreter. A set-uid program has two generations
        # by then, since its owner changes in the middle of the exec.
        if file != NULL and generation.awaits_app:
            while generation != NULL and generation.awaits_app:
                generation.app, generation.awaits_app = share(file), False
                generation = generation.previous if generation.since > generation.known_at else NULL
            self.announce(process, EXEC)
        if file != NULL and file.interpreter != NULL:
            self.list_python(process)
        if self.lacks_script(process.generation):  # A short script cannot wait for a pass.
            self.want(process, SCRIPT_NAME)
            self.has_urgent_wants = True
        self.files.drop(file)

    cdef void track_threads(self, bint is_on) except *:
        """Start or stop following the names of threads. While that is off, they cost nothing."""
        cdef Process *process
        cdef size_t bucket
        if is_on and self.threads.buckets == NULL:
            self.threads.buckets = <Thread **>calloc(THREAD_BUCKETS, sizeof(Thread *))
            if self.threads.buckets == NULL:
                raise MemoryError
            if self.is_live:
                self.threads.complete_since = monotonic_ns()
        elif not is_on and self.threads.buckets != NULL:
            for bucket in range(PROCESS_BUCKETS):
                process = self.buckets[bucket]
                while process != NULL:
                    self.threads.remove_all(&process.threads)
                    process = process.next
            free(self.threads.buckets)
            self.threads.buckets = NULL

    cdef Thread *thread_of(self, Process *process, uint32_t tid, uint64_t time) noexcept nogil:
        """Find or add a thread that is about to change. Return NULL if it cannot be followed."""
        if process == NULL or self.threads.buckets == NULL or tid == RELEASED_PID:
            return NULL
        self.expire_later(process)
        return self.threads.find_or_add(
            &process.threads, process.pid, tid, presumed_owner(process.generation), time
        )

    cdef void fork_thread(
        self, uint32_t pid, uint32_t tid, uint32_t parent_pid, uint32_t parent_tid, uint64_t time
    ) noexcept nogil:
        """Give a new thread, or the first of a new process, the name of the one that made it."""
        cdef Thread *thread = self.thread_of(self.find_or_add(pid), tid, time)
        if thread == NULL:
            return
        cdef const ThreadName *inherited = present_name(self.threads.find(parent_pid, parent_tid))
        cdef ThreadName name
        thread.exited_at = 0
        if inherited == NULL:
            self.threads.set_name(thread, NULL, time, time)
        else:
            name = inherited[0]  # A damaged record can make a thread its own parent.
            self.threads.set_name(thread, name.text, time, name.stated_at)

    cdef void name_thread(
        self, uint32_t pid, uint32_t tid, const char *name, uint64_t time, bint is_exec
    ) noexcept nogil:
        cdef Process *process = self.find_or_add(pid)
        cdef Thread *thread = self.thread_of(process, tid, time)
        if is_exec and process != NULL:
            end_at_exec(&process.threads, tid, time)
        if thread != NULL:
            self.threads.set_name(thread, name, time, time)

    cdef void exit_thread(self, uint32_t pid, uint32_t tid, uint64_t time) noexcept nogil:
        cdef Thread *thread = self.thread_of(self.find(pid), tid, time)
        if thread != NULL:
            thread.exited_at = max(time, 1)

    cdef void mark_stale(self, uint64_t since, uint64_t until) noexcept nogil:
        """Mark every process as stale, since a record lost in this span may have been of any."""
        cdef Process *process
        cdef Generation *generation
        cdef size_t bucket
        self.loss_ended_at = max(self.loss_ended_at, until)
        self.threads.complete_since = max(self.threads.complete_since, until)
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
                if process.threads.first != NULL:
                    self.threads.mark_stale(&process.threads, since, until)
                    self.expire_later(process)
                self.want_what_is_missing(process)
                process = process.next

    cdef void sampled(self, Process *process, uint64_t time) noexcept nogil:
        if time > process.generation.checked_at + SECOND or process.generation.checked_at == 0:
            process.generation.checked_at = time
            self.want_what_is_missing(process)
            self.list_python(process)
        process.is_unchecked = True
        if self.is_live and time >= process.check_at and not process.exited_at:
            process.check_at = NEVER  # The check sets it.
            self.want(process, CHECK)

    cdef bint has_mapping(
        self, uint32_t pid, uint64_t runtime_address, uint64_t mapped_at
    ) noexcept nogil:
        cdef const Process *process = self.find(pid)
        if process == NULL or process.generation.stale_from != NEVER:
            return False
        cdef const Mapping *mapping = mapping_at(
            process.generation.space, runtime_address, NEVER - 1
        )
        return mapping != NULL and mapping.since == mapped_at

    cdef void expire(self, uint64_t cutoff) noexcept nogil:
        """Forget whatever ended before the oldest sample that can still arrive."""
        cdef Process *process
        cdef Process *following = self.expiring
        cdef Process **link
        cdef Generation *generation
        self.expiring = NULL
        while following != NULL:
            process, following = following, following.next_expiring
            process.is_expiring = False
            # Other threads may outlive the first, and only the kernel knows.
            if 0 < process.exited_at <= cutoff and (
                not self.is_live or (kill(process.pid, 0) < 0 and errno == ESRCH)
            ):
                link = &self.buckets[process.pid % PROCESS_BUCKETS]
                while link[0] != process:
                    link = &link[0].next
                link[0] = process.next
                self.published.withdraw(&process.publication)
                self.interpreters.withdraw(&process.listing)
                self.drop_generations(process.generation)
                self.threads.remove_all(&process.threads)
                free(process)
                self.count -= 1
                continue
            generation = process.generation
            forget_past(generation.space, self.files, cutoff)
            while generation.since > cutoff and generation.previous != NULL:
                generation = generation.previous
            self.drop_generations(generation.previous)
            generation.previous = NULL
            generation = process.generation
            if (
                self.threads.expire(&process.threads, cutoff)
                or process.exited_at or generation.previous != NULL or generation.space.past.count
            ):
                self.expire_later(process)
