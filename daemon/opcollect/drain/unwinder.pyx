"""Gives each accepted sample its stack: the kernel's chain, and then the walk along user frames.

A walk that meets a file whose table has not come yet is parked, with a reference to its address
space and what is left of its stack's copy, and goes on from there later.
"""

cimport cython
from libc.stdint cimport uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from opcollect.drain.address_space cimport Mapping, covers, drop_space, mapping_at
from opcollect.drain.callchains cimport add_callchain
from opcollect.drain.files cimport ANON_IMAGE, KERNEL_IMAGE
from opcollect.drain.kernel cimport holds
from opcollect.drain.quota cimport fits, share_of
from opcollect.drain.sample_body cimport Body, Chain, parse
from opcollect.drain.unresolved cimport Entry
from opcollect.perf.abi cimport *
from opcollect.support cimport prefetch
from opcollect.unwind.rules cimport LEAF_ONLY, NO_RULE, PC_COLUMN, SIGNAL, X86_64, Rule
from opcollect.unwind.tables cimport HAS_NO_TABLE, Table, rule_at, table_numbered
from opcollect.unwind.walk cimport *

cdef enum:
    X86_RCX = 2  # in a sample
    CACHE_LINE = 64
    LIKELY_STACK_BYTES = 2048


cdef inline Outcome push(
    Unwinder self, Trace *trace, uint32_t image_id, uint64_t offset
) noexcept nogil:
    if trace.depth == MAX_FRAMES:
        return TOO_DEEP
    if image_id == 0:
        return NO_INFORMATION
    self.frames[trace.depth] = Frame(offset, image_id)
    trace.depth += 1
    return GOES_ON


cdef inline Outcome push_mapped(
    Unwinder self, Trace *trace, Mapping *mapping, uint64_t address
) noexcept nogil:
    cdef uint32_t image_id = mapping.image or self.unresolved.image_id_of(
        mapping, trace.pid, address, trace.time
    )
    return push(self, trace, image_id, address - mapping.bias)


cdef inline Outcome push_unmapped(Unwinder self, Trace *trace, uint64_t address) noexcept nogil:
    """Push a caller in generated code. An address that lies in no code at all is a bad frame."""
    if trace.leaf.space.anon_start <= address < trace.leaf.space.anon_end:
        return push(self, trace, ANON_IMAGE, address)
    return BAD_FRAME


cdef Outcome follow_kernel(Unwinder self, Trace *trace, Chain chain) noexcept nogil:
    cdef Outcome outcome = GOES_ON if chain.count else NO_INFORMATION
    cdef Mapping *mapping
    cdef uint64_t address
    cdef size_t index = 1  # The first is the sample's own address.
    while outcome == GOES_ON and index < chain.count:
        address = chain.addresses[index] - 1
        mapping = mapping_at(self.kernel.space, address, trace.time)
        if mapping != NULL:
            outcome = push_mapped(self, trace, mapping, address)
        else:
            outcome = push(self, trace, KERNEL_IMAGE, 0)
        index += 1
    return outcome


cdef bint is_in_exec(Unwinder self, Chain kernel) noexcept nogil:
    """Whether the sample was taken during an exec.

    The user registers are then the old program's, while the mappings may be the new one's.
    """
    cdef size_t index
    for index in range(kernel.count):
        if holds(&self.kernel.program_loader, kernel.addresses[index]):
            return True
    return False


cdef Outcome follow_frame_pointers(Unwinder self, Trace *trace, Chain chain) noexcept nogil:
    cdef Outcome outcome = GOES_ON
    cdef Mapping *mapping
    cdef uint64_t address
    cdef size_t index = trace.is_at_leaf
    while outcome == GOES_ON and index < chain.count:
        address = chain.addresses[index] - (index > 0)
        mapping = mapping_at(trace.leaf.space, address, trace.time)
        if mapping != NULL:
            outcome = push_mapped(self, trace, mapping, address)
        elif address + 1 == 0 and index > 1:
            break  # Some entry points push a null return address.
        else:
            outcome = push_unmapped(self, trace, address)
        index += 1
    if outcome != GOES_ON:
        return outcome
    # The kernel does not say why its walk ended. One that found no caller at all is truncated.
    return WHOLE if chain.count > 1 else NO_INFORMATION


cdef Outcome find_table(
    Unwinder self, const Trace *trace, Mapping *mapping, uint64_t address, const Table **found
) noexcept nogil:
    cdef const Entry *entry
    found[0] = table_numbered(self.tables, mapping.table)
    if found[0] == NULL and mapping.table != HAS_NO_TABLE:
        entry = self.unresolved.entry_for(mapping, trace.pid, address, trace.time)
        if entry != NULL and entry.image and not entry.table:
            mapping.unresolved = 0  # It was answered before tables were wanted.
            entry = self.unresolved.entry_for(mapping, trace.pid, address, trace.time)
        if entry == NULL or not entry.image:
            return WAITS
        if not entry.is_final:
            return NO_INFORMATION
        mapping.table = entry.table
        found[0] = table_numbered(self.tables, mapping.table)
        if found[0] == NULL and mapping.table != HAS_NO_TABLE:
            return TABLE_LATE  # It was evicted. After the next flush, a new entry asks for it.
    if found[0] == NULL or found[0].architecture != trace.walk.machine.architecture:
        return NO_INFORMATION
    return GOES_ON


cdef inline bint is_described(const Rule *rule) noexcept nogil:
    return rule != NULL and rule.kind != NO_RULE


cdef Outcome follow_tables(Unwinder self, Trace *trace, bint may_wait) noexcept nogil:
    cdef Walk *walk = &trace.walk
    cdef Mapping *mapping = NULL
    cdef const Table *table = NULL
    cdef const Rule *rule
    cdef uint64_t address
    cdef Outcome outcome = GOES_ON, pushed
    while outcome == GOES_ON:
        # A call may be a function's last instruction, so its return address may be another's.
        address = program_counter(walk) - (not walk.was_interrupted)
        if mapping == NULL or not covers(mapping, address, trace.time):
            mapping = mapping_at(trace.leaf.space, address, trace.time)
            if mapping == NULL:
                pushed = GOES_ON if trace.is_at_leaf else push_unmapped(self, trace, address)
                return NO_INFORMATION if pushed == GOES_ON else pushed
            outcome = find_table(self, trace, mapping, address, &table)
            if outcome == WAITS and may_wait:
                return WAITS
        rule = rule_at(self.tables, table, address - mapping.bias) if outcome == GOES_ON else NULL
        if not trace.is_at_leaf:
            if (
                outcome == GOES_ON and not walk.was_interrupted and not is_described(rule)
                and is_described(rule_at(self.tables, table, address + 1 - mapping.bias))
            ):
                # makecontext plants a function's start. What lies before that called nothing.
                return NO_INFORMATION
            if rule != NULL and rule.kind == LEAF_ONLY and not walk.was_interrupted:
                return NO_INFORMATION
            # A handler returns to the start of the signal trampoline, which called nothing.
            address += rule != NULL and rule.kind == SIGNAL and not walk.was_interrupted
            pushed = push_mapped(self, trace, mapping, address)
            if pushed != GOES_ON:
                return pushed
        trace.is_at_leaf = False
        if outcome == GOES_ON:
            outcome = step(walk, rule)
    return TABLE_LATE if outcome == WAITS else outcome


cdef Outcome begin_walk(Trace *trace, const Cursor *ring, const Body *body) noexcept nogil:
    cdef Walk *walk = &trace.walk
    cdef uint64_t line
    if body.abi != PERF_SAMPLE_REGS_ABI_64 or body.copy_size == 0:
        return NO_INFORMATION
    # Another CPU wrote it, and each step of the walk would wait for the one before.
    for line in range(min(body.copy_size, <uint64_t>LIKELY_STACK_BYTES) // CACHE_LINE):
        prefetch(body.copy + line * CACHE_LINE)
    trace.is_copy_short = body.is_copy_short
    walk.machine, walk.was_interrupted = ring.machine, True
    memcpy(walk.registers, body.registers, 8 * ring.machine.register_count)
    walk.known = (<uint64_t>1 << ring.machine.register_count) - 1
    walk.copy, walk.copy_address, walk.copy_size = body.copy, stack_pointer(walk), body.copy_size
    if (
        ring.machine.architecture == X86_64 and not trace.is_at_leaf
        and walk.registers[<int>X86_RCX] == program_counter(walk)
    ):
        # `syscall` leaves its return address in rcx, and may be a function's last instruction.
        walk.registers[<int>walk.machine.columns[<int>PC_COLUMN]] -= 1
    return GOES_ON


cdef Outcome follow_chains(
    Unwinder self, Trace *trace, const Cursor *ring, const SampleRecord *sample
) noexcept nogil:
    """Push the frames that the kernel walked. With GOES_ON, the walk of the copy is ready."""
    cdef int mode = sample.header.misc & PERF_RECORD_MISC_CPUMODE_MASK
    cdef Outcome outcome = GOES_ON
    cdef Body body
    trace.is_at_leaf = mode == PERF_RECORD_MISC_USER
    if not parse(ring, sample, &body):
        return BAD_FRAME
    if mode == PERF_RECORD_MISC_KERNEL:
        outcome = follow_kernel(self, trace, body.kernel)
    elif mode != PERF_RECORD_MISC_USER:
        return NO_INFORMATION
    if outcome != GOES_ON:
        return outcome
    if body.kernel.count >= ring.max_chain:
        return TOO_DEEP
    if trace.leaf.space == NULL or trace.leaf.space.present.count == 0:
        # It is whole if it is a kernel thread's, which has no user side.
        return NO_INFORMATION if trace.is_at_leaf or body.user.count or body.abi else WHOLE
    if is_in_exec(self, body.kernel):
        return NO_INFORMATION
    if ring.machine != NULL:
        return begin_walk(trace, ring, &body)
    outcome = follow_frame_pointers(self, trace, body.user)
    if outcome == WHOLE and body.kernel.count + body.user.count >= ring.max_chain:
        return TOO_DEEP
    return outcome


cdef void finish(Unwinder self, const Trace *trace, Outcome outcome) noexcept nogil:
    cdef const Leaf *leaf = &trace.leaf
    cdef StackCounters *counters = &self.stack_counters
    if not add_callchain(
        leaf.tree, leaf.series, outcome == WHOLE, self.frames, trace.depth, leaf.period, leaf.owner
    ):
        counters.truncated_no_room += 1
    elif outcome == WHOLE:
        counters.stacks_whole += 1
    elif outcome == COPY_ENDED and trace.is_copy_short:
        counters.truncated_unreadable += 1
    elif outcome == COPY_ENDED:
        counters.truncated_copy_ended += 1
    elif outcome == TOO_DEEP:
        counters.truncated_too_deep += 1
    elif outcome == BAD_FRAME:
        counters.truncated_bad_frame += 1
    elif outcome == TABLE_LATE:
        counters.truncated_table_late += 1
    else:
        counters.truncated_no_information += 1


cdef Parked *park(Unwinder self, const Trace *trace) noexcept nogil:
    """Set a walk aside until its table comes. Return NULL if the owner's share is full."""
    cdef const Walk *walk = &trace.walk
    cdef uint64_t used = min(stack_pointer(walk) - walk.copy_address, walk.copy_size)
    cdef size_t frame_bytes = trace.depth * sizeof(Frame)
    cdef size_t size = sizeof(Parked) + frame_bytes + walk.copy_size - used
    cdef Share *share = share_of(&self.parked_quota, trace.leaf.owner)
    if not fits(share, size, self.parked_bytes, 2 * self.max_parked_bytes):
        return NULL
    cdef Parked *parked = <Parked *>malloc(size)
    if parked == NULL:
        return NULL
    cdef uint8_t *copy = <uint8_t *>(parked + 1) + frame_bytes
    parked.size, parked.share, parked.trace = size, share, trace[0]
    memcpy(parked + 1, self.frames, frame_bytes)
    memcpy(copy, walk.copy + used, walk.copy_size - used)
    parked.trace.walk.copy = copy
    parked.trace.walk.copy_address += used
    parked.trace.walk.copy_size -= used
    trace.leaf.space.references += 1
    self.parked_bytes += size
    share.used += size
    return parked


cdef Parked *walk_or_park(Unwinder self, Trace *trace, bint may_wait) noexcept nogil:
    cdef Outcome outcome = follow_tables(self, trace, may_wait)
    cdef Parked *parked = park(self, trace) if outcome == WAITS else NULL
    if parked == NULL:
        finish(self, trace, follow_tables(self, trace, False) if outcome == WAITS else outcome)
    return parked


cdef bint is_still_waiting(Unwinder self, const Trace *trace) noexcept nogil:
    cdef uint64_t address = program_counter(&trace.walk) - (not trace.walk.was_interrupted)
    cdef Mapping *mapping = mapping_at(trace.leaf.space, address, trace.time)
    cdef const Table *table
    return mapping != NULL and find_table(self, trace, mapping, address, &table) == WAITS


cdef void release(Unwinder self, Parked *parked) noexcept nogil:
    drop_space(parked.trace.leaf.space, self.files)
    free(parked)


@cython.final
@cython.no_gc_clear  # __dealloc__ needs self.files.
cdef class Unwinder:
    def __cinit__(self, Lock lock, Files files, KernelSpace kernel, UnresolvedMappings unresolved):
        self.lock, self.files, self.kernel, self.unresolved = lock, files, kernel, unresolved
        self.tables = Tables(lock)
        self.max_parked_bytes = 32 * 1024**2

    def __dealloc__(self):
        cdef Parked *parked
        while self.parked != NULL:
            parked, self.parked = self.parked, self.parked.next
            release(self, parked)

    cdef void trace(self, const Cursor *ring, const SampleRecord *sample, Leaf leaf) noexcept nogil:
        cdef Parked *parked
        cdef Trace trace
        trace.leaf, trace.time, trace.pid, trace.depth = leaf, sample.time, sample.pid, 0
        push(self, &trace, <uint32_t>leaf.series, leaf.offset)
        cdef Outcome outcome = follow_chains(self, &trace, ring, sample)
        if outcome != GOES_ON:
            finish(self, &trace, outcome)
            return
        parked = walk_or_park(self, &trace, True)
        if parked != NULL:
            parked.next, self.parked = self.parked, parked

    cdef size_t retry(self, const CallTree *tree, bint is_last_try) noexcept nogil:
        """Resume the parked walks of this tree, or with NULL all. Return how many still wait."""
        cdef Parked **link = &self.parked
        cdef Parked *parked
        cdef Parked *again
        cdef size_t waiting = 0
        while link[0] != NULL:
            parked = again = link[0]
            if tree == NULL or parked.trace.leaf.tree == tree:
                if is_last_try or not is_still_waiting(self, &parked.trace):
                    link[0] = parked.next
                    self.parked_bytes -= parked.size
                    parked.share.used -= parked.size
                    memcpy(self.frames, parked + 1, parked.trace.depth * sizeof(Frame))
                    again = walk_or_park(self, &parked.trace, not is_last_try)
                    release(self, parked)
                    if again == NULL:
                        continue
                    again.next, link[0] = link[0], again
                waiting += 1
            link = &again.next
        return waiting

    def counters(self):
        with self.lock:
            return self.stack_counters
