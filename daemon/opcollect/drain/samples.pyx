"""The hot loop: resolves each sample at its own time, filters it and counts it."""

cimport cython
from libc.stdio cimport snprintf
from libc.string cimport memcpy, memset

from opcollect.bpf.layout cimport PythonRecord
from opcollect.drain.address_space cimport AddressSpace, covers, mapping_at, shadowed_at
from opcollect.drain.count_table cimport FOR_CALLERS, HAS_CPU, HAS_PROCESS, HAS_THREAD, IN_GUEST
from opcollect.drain.counts cimport add_sample
from opcollect.drain.definitions cimport is_python_record
from opcollect.drain.files cimport (
    ANON_IMAGE, GUEST_KERNEL_IMAGE, GUEST_USER_IMAGE, HYPERVISOR_IMAGE, KERNEL, KERNEL_IMAGE,
    UNKNOWN_IMAGE, USER, File,
)
from opcollect.drain.lookahead cimport look_ahead
from opcollect.drain.process_table cimport (
    CHECK, NO_OWNER, PERF_MAP, RANK, SCRIPT_NAME, THREAD_NAMES, Process, passes_pid_filter,
)
from opcollect.drain.sample_body cimport Body, parse
from opcollect.drain.stack_walker cimport Leaf
from opcollect.drain.threads cimport (
    DONE, NAME_BYTES, NOT_WANTED, WANTED, Thread, ThreadName, name_at, present_name,
)
from opcollect.drain.totals cimport TotalKey
from opcollect.perf.abi cimport *
from opcollect.perf.ring cimport peek, release_tail, scaled, skip_to_head
from opcollect.support cimport MILLISECOND, NEVER, SECOND

cdef enum:
    MANY_PROCESSES = 1000  # Fewer stay in the cache.
    TWO_TICKS = 25 * MILLISECOND  # At the lowest rate of the kernel's tick, and a little more.


cdef inline bint is_wanted(
    Samples self, const Memo *memo, const File *file, bint is_dependent
) noexcept nogil:
    """Apply the filters, and count the sample if it fails them."""
    cdef const Generation *generation = memo.generation
    cdef bint is_selected = passes_pid_filter(self.processes, generation)
    if is_selected and (
        self.files.pattern_count == 0
        or file.listed
        or (is_dependent and generation.app != NULL and generation.app.listed)
    ):
        return True
    if memo.may_be_misfiltered:
        self.counters.dropped_records_lost += 1
    elif is_selected:
        self.counters.filtered_image += 1
    else:
        self.counters.filtered_pid += 1
    return False


cdef bint lists_guest(
    Samples self, uint32_t image, uint32_t pid, const Generation *generation
) noexcept nogil:
    """Whether the filters name this one VM's image, such as [guest-kernel:812]."""
    cdef char[48] name
    cdef const char *side = "kernel" if image == GUEST_KERNEL_IMAGE else "user"
    if self.files.pattern_count == 0 or not passes_pid_filter(self.processes, generation):
        return False
    snprintf(name, sizeof(name), "[guest-%s:%u]", side, pid)
    cdef File *file = self.files.hold(KERNEL, name, 0, 0)
    cdef bint is_listed = file != NULL and file.listed
    self.files.drop(file)
    return is_listed


cdef inline bint accept(
    Samples self, Memo *memo, uint32_t context, uint32_t image_id, uint64_t offset, uint64_t period
) noexcept nogil:
    memo.series, memo.offset = <uint64_t>context << 32 | image_id, offset
    if context and image_id and add_sample(
        &self.count_table.counts, memo.series, offset, period, memo.context.owner
    ):
        self.counters.accepted += 1
        memo.accepted += 1
        memo.events += period
        return True
    self.counters.dropped_table_full += 1
    return False


cdef inline void add_stack(
    Samples self, const Memo *memo, const Cursor *ring, const SampleRecord *sample,
    const Body *body, uint64_t period, const PythonRecord *python,
) noexcept nogil:
    cdef AddressSpace *space = NULL if memo.is_stale else memo.generation.space
    self.unwinder.trace(
        ring, sample, body,
        Leaf(&self.count_table.tree, space, memo.series, memo.offset, period, memo.context.owner),
        python,
    )


cdef void note_throttle(
    Samples self, const Memo *memo, Cursor *ring, const ThrottleRecord *record
) noexcept nogil:
    """Count a throttle record if it costs samples that would be accepted.

    The kernel allows so many interrupts between two ticks. An idle CPU has no tick, so it runs into
    that limit at any rate, and loses nothing by it. Too high a rate is throttled at every tick.
    """
    if memo.accepted and memo.pid and record.time < ring.throttled_at + TWO_TICKS:
        self.counters.throttles += 1
    ring.throttled_at = record.time


cdef bint awaits_check(
    Samples self, const Generation *generation, const SampleRecord *sample
) noexcept nogil:
    """Whether a sample in anonymous code may yet prove to be in a copy of a file's text."""
    cdef Mapping *text = shadowed_at(generation.space, sample.runtime_address)
    cdef Process *process = self.processes.find(sample.pid) if text != NULL else NULL
    if process == NULL or process.exited_at:
        return False
    text.unresolved = 1
    self.processes.want(process, CHECK)
    return sample.time > self.defer_after


cdef inline void ask_for_perf_map(Samples self, Process *process, uint64_t time) noexcept nogil:
    if process != NULL and time > process.perf_map_wanted_at + SECOND:
        process.perf_map_wanted_at = time
        self.processes.want(process, PERF_MAP)


cdef void ask_about_unmapped(
    Samples self, const SampleRecord *sample, uint32_t image
) noexcept nogil:
    """Ask for what could name an accepted sample in no file: a perf map, or true mappings."""
    cdef Process *process = self.processes.find(sample.pid) if self.processes.is_live else NULL
    if process == NULL:
        return
    if image == UNKNOWN_IMAGE:
        process.has_unmapped_samples = True
    elif image == ANON_IMAGE:
        ask_for_perf_map(self, process, sample.time)


cdef bint find_thread_name(
    Samples self, Memo *memo, Process *process, const SampleRecord *sample
) noexcept nogil:
    """Put the thread's name in the context. Return False if it is still to come from /proc."""
    cdef Thread *thread = self.processes.threads.find(sample.pid, sample.tid)
    cdef const ThreadName *name = NULL
    if thread != NULL:
        name = name_at(thread, sample.time, &memo.since, &memo.until)
    if name != NULL:
        memcpy(memo.context.thread_name, name.text, NAME_BYTES)
        return True
    if not passes_pid_filter(self.processes, memo.generation):
        return True
    thread = self.processes.thread_of(process, sample.tid, 0)
    if thread == NULL or thread.exited_at or thread.reading == DONE or present_name(thread) != NULL:
        return True
    if thread.reading == NOT_WANTED:
        thread.reading = WANTED
        self.processes.want(process, THREAD_NAMES)
    return False


cdef void add_to_totals(Samples self, const Memo *memo) noexcept nogil:
    if memo.accepted == 0:
        return
    if memo.may_have_jit_callers and self.processes.is_live:
        ask_for_perf_map(self, self.processes.find(memo.pid), memo.first_at)
    cdef const Context *context = &memo.context
    cdef TotalKey key = TotalKey(
        context.app, context.cgroup, context.membership, 0, 0, context.owner, context.event
    )
    self.by_app.add(&key, memo.accepted, memo.events, memo.first_at)
    if memo.generation.started_at:
        key.pid, key.started_at = memo.pid, memo.generation.started_at
        self.by_process.add(&key, memo.accepted, memo.events, memo.first_at)


cdef inline uint32_t context_of(Samples self, Memo *memo) noexcept nogil:
    if memo.context_number == 0:
        memo.context_number = self.count_table.intern(&memo.context)
    return memo.context_number


cdef inline bint count(
    Samples self, Memo *memo, const SampleRecord *sample, uint64_t period
) noexcept nogil:
    """Filter and count a sample. Return False if it had better wait for the next pass."""
    cdef uint64_t address = sample.runtime_address
    cdef int mode = sample.header.misc & PERF_RECORD_MISC_CPUMODE_MASK
    cdef bint in_kernel = mode == PERF_RECORD_MISC_KERNEL
    cdef const Generation *generation = memo.generation
    cdef Mapping *mapping = memo.mapping
    cdef uint32_t image_id
    if sample.pid == 0:
        if self.pid_zero_is_foreign:
            self.counters.filtered_outside_namespace += 1
            return True
        if in_kernel and self.kernel.is_idle_loop(address):
            self.counters.filtered_idle += 1
            return True
    if generation.awaits_app and sample.time > self.defer_after:
        return False

    if not in_kernel and (mode != PERF_RECORD_MISC_USER or memo.is_stale):
        return self.count_unmapped(memo, sample, period)
    if (
        mapping == NULL
        or not covers(mapping, address, sample.time)
        or (mapping.file.kind != USER) != in_kernel
    ):
        mapping = NULL
        if in_kernel:
            mapping = mapping_at(self.kernel.space, address, sample.time)
        elif generation.space != NULL:
            mapping = mapping_at(generation.space, address, sample.time)
        if mapping == NULL:
            return self.count_unmapped(memo, sample, period)
        memo.mapping = mapping
    if is_wanted(
        self, memo, mapping.file, self.includes_kernel if in_kernel else self.includes_libraries
    ):
        image_id = mapping.image or self.unresolved.image_id_of(
            mapping, sample.pid, address, sample.time
        )
        accept(self, memo, context_of(self, memo), image_id, address - mapping.bias, period)
    return True


@cython.final
cdef class Samples:
    def __cinit__(
        self, Lock lock, Files files, ProcessTable processes, KernelSpace kernel,
        UnresolvedMappings unresolved, Unwinder unwinder,
    ):
        self.lock, self.files, self.processes = lock, files, processes
        self.kernel, self.unresolved, self.unwinder = kernel, unresolved, unwinder
        self.definitions = Definitions(lock, processes)
        self.count_table = CountTable(files, 0)
        self.by_app, self.by_process = Totals(lock, files), Totals(lock, files)
        self.nobody.stale_from = self.idle_task.stale_from = NEVER
        self.nobody.owner = NO_OWNER
        self.idle_task.app = files.fixed[KERNEL_IMAGE]
        self.configure()

    def configure(
        self, *, dependents="kernel", separate=(), slice_ns=60 * 10**9, pid_zero_is_foreign=False
    ):
        if slice_ns <= 0:
            raise ValueError("a time slice must have a length")
        bits = {"process": HAS_PROCESS, "thread": HAS_PROCESS | HAS_THREAD, "cpu": HAS_CPU}
        cdef uint32_t flags = 0
        names = set(separate)
        for name in names - {"rank"}:
            flags |= bits[name]
        with self.lock:
            self.processes.track_threads(flags & HAS_THREAD != 0)
            self.processes.reads_ranks = "rank" in names
            self.separate = flags
            self.includes_libraries = dependents != "none"
            self.includes_kernel = dependents == "kernel"
            self.slice_length = slice_ns
            self.pid_zero_is_foreign = pid_zero_is_foreign

    cdef void consume(self, Cursor *ring) noexcept nogil:
        """Count the ring's samples up to its noted head."""
        cdef const perf_event_header *record
        cdef const SampleRecord *sample
        cdef bint has_period = ring.period == 0, is_scaled = ring.sharing.scale != 1
        cdef size_t sample_size = sizeof(SampleRecord) + 8 * (has_period + ring.has_cgroup)
        cdef uint64_t cgroup, period, accepted, fetched_until = 0
        cdef Memo memo
        cdef Body body
        cdef const PythonRecord *python = NULL  # if it came just before this record
        cdef uint64_t python_at = 0
        memset(&memo, 0, sizeof(memo))
        while ring.tail != ring.head:
            record = peek(ring, &self.scratch[0] if python == NULL else &self.spare_scratch[0])
            if (
                ring.max_chain and record != NULL and record.type == PERF_RECORD_SAMPLE
                and is_python_record(record)
            ):
                if python == NULL:  # Or else the last one's sample never came.
                    python, python_at = <const PythonRecord *>(record + 1), ring.tail
                    self.definitions.add(python)
                    ring.largest_sample = max(ring.largest_sample, record.size)
                    ring.tail += record.size
                else:
                    python = NULL
                continue
            if record == NULL or (record.type == PERF_RECORD_SAMPLE and record.size < sample_size):
                self.counters.corrupt_batches += 1
                skip_to_head(ring)
                python = NULL
                break
            if record.type == PERF_RECORD_SAMPLE:
                sample = <const SampleRecord *>record
                period = (<const uint64_t *>(sample + 1))[0] if has_period else ring.period
                cgroup = (<const uint64_t *>record)[record.size // 8 - 1] if ring.has_cgroup else 0
                if not (
                    sample.tid == memo.tid and sample.pid == memo.pid and cgroup == memo.cgroup
                    and memo.since <= sample.time < memo.until
                ):
                    add_to_totals(self, &memo)
                    if ring.tail >= fetched_until and self.processes.count > MANY_PROCESSES:
                        fetched_until = look_ahead(ring, self.processes, self.by_process)
                    if not self.look_up_task(&memo, ring, sample, cgroup):
                        break
                if ring.max_chain:
                    body.is_sound = parse(ring, sample, &body)
                    if body.walked != NULL:  # The event that wrote it has no period of its own.
                        period = body.walked.period if has_period else period
                if is_scaled:
                    period = scaled(&ring.sharing, period)
                accepted = memo.accepted
                if not count(self, &memo, sample, period):
                    break
                if ring.max_chain:
                    ring.largest_sample = max(ring.largest_sample, record.size)
                    if body.walked != NULL:
                        self.counters.lost_to_bpf += body.walked.skipped
                    if memo.accepted != accepted:
                        add_stack(self, &memo, ring, sample, &body, period, python)
                if is_scaled:
                    ring.sharing.scaled_events += period
                self.counters.received += 1
            elif record.type == PERF_RECORD_LOST and record.size >= sizeof(LostRecord):
                ring.lost += (<const LostRecord *>record).lost
                self.counters.lost += (<const LostRecord *>record).lost
            elif record.type == PERF_RECORD_LOST_SAMPLES and record.size >= 16:
                self.counters.lost_by_hardware += (<const uint64_t *>record)[1]
            elif record.type == PERF_RECORD_THROTTLE and record.size >= sizeof(ThrottleRecord):
                note_throttle(self, &memo, ring, <const ThrottleRecord *>record)
            python = NULL
            ring.tail += record.size
        if python != NULL:  # It waits with its sample.
            ring.tail = python_at
        add_to_totals(self, &memo)
        sample_size = max(sample_size, ring.largest_sample)
        ring.was_full |= release_tail(ring, sample_size + sizeof(LostRecord) + sizeof(Trailer))

    cdef bint look_up_task(
        self, Memo *memo, const Cursor *ring, const SampleRecord *sample, uint64_t cgroup
    ) noexcept nogil:
        """Find a sample's process generation and context, and the span of time for which they hold.

        Return False if the sample had better wait for the next pass.
        """
        cdef uint64_t time = sample.time
        cdef uint64_t into_slice = (time + self.utc_offset) % self.slice_length
        cdef const Generation *generation = &self.idle_task if sample.pid == 0 else &self.nobody
        cdef Process *process = self.processes.find_or_add(sample.pid)
        cdef Context *context = &memo.context
        cdef bint is_complete = True
        memset(memo, 0, sizeof(Memo))
        memo.pid, memo.tid, memo.cgroup = sample.pid, sample.tid, cgroup
        memo.first_at = time
        memo.since = time - min(into_slice, time)
        memo.until = time - into_slice + self.slice_length

        if process != NULL:
            self.processes.sampled(process, time)
            generation = process.generation
            while generation != NULL and generation.since > time:
                memo.until = min(memo.until, generation.since)
                generation = generation.previous
            if generation == NULL:
                generation = &self.nobody
        memo.generation, memo.is_stale = generation, time >= generation.stale_from
        # A pid that turns up unannounced soon after a loss had its fork record among the lost.
        memo.may_be_misfiltered = memo.is_stale or (
            process != NULL and generation.known_at == 0
            and self.processes.loss_ended_at and time < self.processes.loss_ended_at + SECOND
        )
        memo.since = max(memo.since, generation.since)
        if memo.is_stale:
            memo.since = max(memo.since, generation.stale_from)
        else:
            memo.until = min(memo.until, generation.stale_from)

        context.app = generation.app
        if generation.app == NULL or memo.is_stale:
            context.app = self.files.fixed[UNKNOWN_IMAGE]
        context.owner = NO_OWNER if memo.is_stale else generation.owner
        context.cgroup = cgroup
        context.membership = 0 if memo.is_stale else generation.membership
        context.slice_start = time + self.utc_offset - into_slice
        context.slice_length = self.slice_length
        context.event, context.flags = ring.event, self.separate
        if ring.max_chain and generation.space != NULL and generation.space.anon_end:
            # A caller may be generated code, which is named by its process.
            context.flags |= HAS_PROCESS | (0 if self.separate & HAS_PROCESS else FOR_CALLERS)
            memo.may_have_jit_callers = True
        if context.flags & HAS_PROCESS:
            context.pid, context.started_at = sample.pid, generation.started_at
        if self.separate & HAS_THREAD:
            context.tid = sample.tid
            is_complete = process == NULL or find_thread_name(self, memo, process, sample)
        if self.separate & HAS_CPU:
            context.cpu = ring.cpu
        if self.processes.reads_ranks and process != NULL and not memo.is_stale:
            context.rank = generation.rank
            if (
                generation == process.generation and passes_pid_filter(self.processes, generation)
                and not (generation.knows_rank or process.exited_at)
            ):
                self.processes.want(process, RANK)
                is_complete = False
        if generation.knows_script and not memo.is_stale:
            context.script = generation.script
        elif (
            process != NULL and generation == process.generation and not process.exited_at
            and self.processes.lacks_script(generation)
        ):
            self.processes.want(process, SCRIPT_NAME)
            is_complete = False
        return is_complete or time <= self.defer_after

    cdef bint count_unmapped(
        self, Memo *memo, const SampleRecord *sample, uint64_t period
    ) noexcept nogil:
        """Count a sample that lies in no file. Return False if it had better wait a pass."""
        cdef int mode = sample.header.misc & PERF_RECORD_MISC_CPUMODE_MASK
        cdef uint64_t offset = sample.runtime_address
        cdef const Generation *generation = memo.generation
        cdef uint32_t image = UNKNOWN_IMAGE, flags = 0
        cdef Context context = memo.context
        if mode == PERF_RECORD_MISC_KERNEL:
            # Most likely a module was loaded just now. The address itself would give KASLR away.
            if self.defer_after != NEVER and sample.time > self.kernel_asked_at + 10ULL * SECOND:
                self.kernel_asked_at, self.wants_kernel = sample.time, True
                return False
            image, offset = KERNEL_IMAGE, 0
        elif mode == PERF_RECORD_MISC_GUEST_KERNEL:
            image, flags = GUEST_KERNEL_IMAGE, HAS_PROCESS | IN_GUEST
        elif mode == PERF_RECORD_MISC_GUEST_USER:
            image, flags = GUEST_USER_IMAGE, HAS_PROCESS | IN_GUEST
        elif mode == PERF_RECORD_MISC_HYPERVISOR:
            image = HYPERVISOR_IMAGE
        elif mode != PERF_RECORD_MISC_USER or offset >> 63:
            offset = 0  # A counter's skid can pair user mode with a kernel address.
        elif (
            not memo.is_stale and generation.space != NULL
            and generation.space.anon_start <= offset < generation.space.anon_end
        ):
            if generation.space.shadowed.count and awaits_check(self, generation, sample):
                return False
            image, flags = ANON_IMAGE, HAS_PROCESS  # The address means nothing without it.

        cdef bint is_listed = flags & IN_GUEST and lists_guest(self, image, sample.pid, generation)
        if not is_listed and not is_wanted(
            self, memo, self.files.fixed[image],
            self.includes_kernel or (image != KERNEL_IMAGE and image != HYPERVISOR_IMAGE),
        ):
            return True
        if flags:
            context.flags |= flags
            context.pid, context.started_at = sample.pid, generation.started_at
        cdef bint is_accepted = accept(
            self, memo, self.count_table.intern(&context), image, offset, period
        )
        if is_accepted:
            ask_about_unmapped(self, sample, image)
        if is_accepted and image == UNKNOWN_IMAGE:
            if memo.is_stale:
                self.counters.unknown_records_lost += 1
            else:
                self.counters.unknown_no_mapping += 1
        return True
