"""Finds a sample's frames: the kernel's, those that BPF walked, and the rest from the copy."""

cimport cython
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from opcollect.bpf.layout cimport CopiedPart, WalkedFrame
from opcollect.drain.address_space cimport Mapping, covers, mapping_at
from opcollect.drain.files cimport ANON_IMAGE, KERNEL_IMAGE
from opcollect.drain.frame_pointers cimport *
from opcollect.drain.kernel cimport holds
from opcollect.drain.unresolved cimport Entry
from opcollect.perf.abi cimport *
from opcollect.support cimport prefetch
from opcollect.unwind.rules cimport *
from opcollect.unwind.tables cimport HAS_NO_TABLE, Table, rule_at, table_numbered
from opcollect.unwind.walk cimport *

cdef enum:
    CACHE_LINE = 64
    LIKELY_STACK_BYTES = 2048


cdef inline Outcome push(
    StackWalker self, Trace *trace, uint32_t image_id, uint64_t offset
) noexcept nogil:
    if trace.depth >= trace.max_depth:
        return TOO_DEEP
    if image_id == 0:
        return NO_INFORMATION
    self.frames[trace.depth] = Frame(offset, image_id, 0, 0)
    trace.depth += 1
    return GOES_ON


cdef inline void locate(
    StackWalker self, Trace *trace, uint64_t address, uint64_t sp
) noexcept nogil:
    """Note where the last frame lies in the code and on the stack."""
    self.frames[trace.depth - 1].address, self.frames[trace.depth - 1].sp = address, sp


cdef inline Outcome push_mapped(
    StackWalker self, Trace *trace, Mapping *mapping, uint64_t address
) noexcept nogil:
    cdef uint32_t image_id = mapping.image or self.unresolved.image_id_of(
        mapping, trace.pid, address, trace.time
    )
    return push(self, trace, image_id, address - mapping.bias)


cdef inline Outcome push_unmapped(StackWalker self, Trace *trace, uint64_t address) noexcept nogil:
    """Push a caller in generated code. An address that lies in no code at all is a bad frame."""
    if is_generated(trace.leaf.space, address):
        return push(self, trace, ANON_IMAGE, address)
    return BAD_FRAME


cdef Outcome follow_kernel(StackWalker self, Trace *trace, Chain chain) noexcept nogil:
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


cdef bint meets_dead_end(StackWalker self, Chain kernel) noexcept nogil:
    """Whether the kernel's stack is cut short, or the sample was taken during an exec.

    In an exec the user registers are the old program's, while the mappings may be the new one's.
    """
    cdef size_t index
    for index in range(kernel.count):
        if holds(&self.kernel.dead_ends, kernel.addresses[index]):
            return True
    return False


cdef Outcome follow_frame_pointers(StackWalker self, Trace *trace, Chain chain) noexcept nogil:
    """Push a chain that came without registers, as in a perf.data, and so cannot be checked."""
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
    StackWalker self, const Trace *trace, Mapping *mapping, uint64_t address, const Table **found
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


cdef Outcome push_frame(
    StackWalker self, Trace *trace, Mapping *mapping, const Table *table, const Rule *rule
) noexcept nogil:
    """Push the frame that the walk is in, unless its return address is that of no call."""
    cdef uint64_t address = code_address(&trace.walk)
    if mapping == NULL:
        return push_unmapped(self, trace, address)
    if table != NULL and not trace.walk.registers.was_interrupted:
        # makecontext plants a function's start. What lies before that called nothing.
        if not is_described(rule):
            if is_described(rule_at(self.tables, table, address + 1 - mapping.bias)):
                return NO_INFORMATION
        elif rule.kind == LEAF_ONLY:
            return NO_INFORMATION
        elif rule.kind == SIGNAL:
            address += 1  # A handler returns to the start of the signal trampoline.
    return push_mapped(self, trace, mapping, address)


cdef Outcome step_by_guess(Trace *trace, const Mapping *callee) noexcept nogil:
    """Step out of a frame that has no rule. `callee` has the code that a rule led here from."""
    cdef Rule rule
    if not (
        guess_by_frame_pointer(&trace.walk, trace.leaf.space, trace.time, &rule)
        or guess_stub(&trace.walk, callee, trace.time, &rule)
    ):
        return NO_INFORMATION
    trace.first_guess, trace.last_guess = trace.first_guess or trace.depth, trace.depth
    return step(&trace.walk, &rule)


cdef Outcome step_to_caller(Trace *trace, const Rule *rule) noexcept nogil:
    """Step out of a frame under --callgraph fp.

    The kernel's chain leaves out the caller of each function that has no frame record. So rules
    lead to the first that has one, and the chain is followed from there until another has none.
    """
    cdef Walk *walk = &trace.walk
    cdef uint64_t record = value_in(walk, FP_COLUMN)
    cdef Outcome outcome
    if is_described(rule) and rule.kind == ENTRY:
        return WHOLE
    if is_described(rule) and not trace.is_among_callers and not is_at_own_record(walk, rule):
        outcome = step(walk, rule)
        if value_in(walk, FP_COLUMN) != record:
            trace.callers.count = 0  # The register held something else when the kernel read it.
        return BAD_FRAME if outcome == COPY_ENDED else outcome
    # The kernel does not say why its walk ended. Some entry points push a null return address.
    if trace.callers.count == 0 or trace.callers.addresses[0] == 0:
        return WHOLE if trace.is_among_callers else NO_INFORMATION
    if trace.is_among_callers and is_described(rule) and not keeps_frame_record(walk.machine, rule):
        return BAD_FRAME
    walk.registers.values[walk.machine.columns[<int>PC_COLUMN]] = trace.callers.addresses[0]
    walk.registers.was_interrupted, trace.is_among_callers = False, True
    trace.callers = Chain(trace.callers.addresses + 1, trace.callers.count - 1)
    return GOES_ON


cdef Outcome follow_walked(StackWalker self, Trace *trace, const Body *body) noexcept nogil:
    """Push the frames that BPF walked, as far as it used the tables that held at the time."""
    cdef const WalkedFrame *frame
    cdef Mapping *mapping = NULL
    cdef Outcome outcome
    for frame in (<const WalkedFrame *>(body.walked + 1))[:body.walked.frame_count]:
        if mapping == NULL or not covers(mapping, frame.address, trace.time):
            mapping = mapping_at(trace.leaf.space, frame.address, trace.time)
            table_numbered(self.tables, frame.table)  # That keeps it from being evicted as unused.
        if (
            mapping == NULL or mapping.table != frame.table
            or frame.address - mapping.bias != frame.file_offset
        ):
            return TABLE_LATE
        if not trace.is_at_leaf:
            outcome = push_mapped(self, trace, mapping, frame.address)
            if outcome != GOES_ON:
                return outcome
        locate(self, trace, frame.address, frame.sp)
        trace.is_at_leaf, trace.last_walked = False, frame.address
    return WHOLE if body.handover == NULL else GOES_ON


cdef void take_handover(Walk *walk, const Body *body) noexcept nogil:
    cdef const uint8_t *data = <const uint8_t *>(body.walked + 1)
    cdef CopiedPart part
    cdef size_t index
    walk.registers = body.handover.registers
    for index in range(STACK_PARTS):
        part = body.handover.parts[index]
        walk.stack.parts[index] = StackPart(part.address, part.size, data + part.position)


cdef void take_copy(Trace *trace, const Body *body) noexcept nogil:
    cdef Walk *walk = &trace.walk
    memcpy(walk.registers.values, body.registers, 8 * walk.machine.register_count)
    walk.registers.known = (<uint64_t>1 << walk.machine.register_count) - 1
    walk.registers.was_interrupted = True
    if walk.machine.architecture == X86_64 and not trace.is_at_leaf:
        point_into_x86_syscall(&walk.registers)
    memset(&walk.stack, 0, sizeof(Stack))
    walk.stack.parts[0] = StackPart(value_in(walk, SP_COLUMN), body.copy_size, body.copy)
    trace.is_copy_short = body.is_copy_short


cdef void prefetch_stack(const StackPart *part) noexcept nogil:
    """Fetch it now. Another CPU wrote it, and each step would wait for the one before."""
    cdef uint64_t line
    for line in range(min(part.size, <uint64_t>LIKELY_STACK_BYTES) // CACHE_LINE):
        prefetch(part.bytes + line * CACHE_LINE)


cdef Outcome begin_in_user_code(
    StackWalker self, Trace *trace, const Cursor *ring, const Body *body
) noexcept nogil:
    cdef bint is_chain_cut = body.kernel.count + body.user.count >= ring.max_chain
    cdef Outcome outcome = GOES_ON
    if body.walked != NULL:
        trace.tgid = body.walked.tgid
        outcome = follow_walked(self, trace, body)
        if outcome == GOES_ON:
            take_handover(&trace.walk, body)
    elif ring.machine != NULL and body.abi == PERF_SAMPLE_REGS_ABI_64 and body.copy_size:
        take_copy(trace, body)
        if body.user.count:
            trace.callers = Chain(body.user.addresses + 1, body.user.count - 1)
            trace.has_callers = True
            trace.max_depth = min(ring.max_chain, trace.max_depth)
    else:
        outcome = follow_frame_pointers(self, trace, body.user)
        if outcome == WHOLE and is_chain_cut:
            return TOO_DEEP
    if outcome == GOES_ON:
        prefetch_stack(&trace.walk.stack.parts[0])
    return outcome


@cython.final
cdef class StackWalker:
    def __cinit__(self, KernelSpace kernel, UnresolvedMappings unresolved, Tables tables):
        self.kernel, self.unresolved, self.tables = kernel, unresolved, tables

    cdef Outcome begin(
        self, Trace *trace, const Cursor *ring, int mode, const Body *body
    ) noexcept nogil:
        """Push the frames that came with a sample. With GOES_ON, the walk of the copy is ready."""
        cdef Outcome outcome = GOES_ON
        trace.depth = trace.first_guess = trace.last_guess = trace.tgid = trace.last_walked = 0
        trace.is_copy_short = trace.has_callers = trace.is_among_callers = False
        trace.max_depth, trace.callers, trace.walk.machine = MAX_FRAMES, Chain(NULL, 0), ring.machine
        trace.is_at_leaf = mode == PERF_RECORD_MISC_USER
        push(self, trace, <uint32_t>trace.leaf.series, trace.leaf.offset)
        if not body.is_sound:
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
            if trace.is_at_leaf or body.user.count or body.abi or body.walked != NULL:
                return NO_INFORMATION
            return WHOLE
        if meets_dead_end(self, body.kernel):
            return NO_INFORMATION
        return begin_in_user_code(self, trace, ring, body)

    cdef Outcome follow_tables(self, Trace *trace, bint may_wait) noexcept nogil:
        """Walk the copy to its end or, if it `may_wait`, to a file whose table has not come."""
        cdef Mapping *mapping = NULL
        cdef const Mapping *callee = mapping_at(trace.leaf.space, trace.last_walked, trace.time)
        cdef const Table *table = NULL
        cdef const Rule *rule
        cdef uint64_t address
        cdef Outcome outcome = GOES_ON, found = GOES_ON
        while outcome == GOES_ON:
            address = code_address(&trace.walk)
            if mapping == NULL or not covers(mapping, address, trace.time):
                mapping = mapping_at(trace.leaf.space, address, trace.time)
                found = NO_INFORMATION
                if mapping != NULL:
                    found = find_table(self, trace, mapping, address, &table)
                if found == WAITS and may_wait:
                    return WAITS
                table = table if found == GOES_ON else NULL
            rule = rule_at(self.tables, table, address - mapping.bias) if table != NULL else NULL
            if not trace.is_at_leaf:
                outcome = push_frame(self, trace, mapping, table, rule)
                if outcome != GOES_ON:
                    break
            locate(self, trace, address, value_in(&trace.walk, SP_COLUMN))
            trace.is_at_leaf = False
            if found == WAITS or found == TABLE_LATE:
                outcome = TABLE_LATE
            elif trace.has_callers:
                outcome = step_to_caller(trace, rule)
            elif is_described(rule):
                outcome, callee = step(&trace.walk, rule), mapping
            else:
                outcome = step_by_guess(trace, callee if mapping == NULL else NULL)
                callee = NULL
        if outcome == WHOLE and trace.has_callers and trace.depth == trace.max_depth:
            return TOO_DEEP
        # A wrong guess soon leads to no code. So one is confirmed by the next, or by a whole walk.
        if trace.first_guess and outcome != WHOLE and outcome != TOO_DEEP:
            trace.depth = trace.first_guess if outcome == BAD_FRAME else trace.last_guess
        return outcome

    cdef bint is_waiting(self, const Trace *trace) noexcept nogil:
        cdef uint64_t address = code_address(&trace.walk)
        cdef Mapping *mapping = mapping_at(trace.leaf.space, address, trace.time)
        cdef const Table *table
        return mapping != NULL and find_table(self, trace, mapping, address, &table) == WAITS
