"""Gives each accepted sample its stack, and accounts for those that are truncated.

A walk that meets a file whose table has not come yet is parked, with a reference to its address
space and what is left of its stack's copy, and goes on from there later.
"""

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from opcollect.bpf.layout cimport MAX_PYTHON_FRAMES, PythonFrame
from opcollect.drain.address_space cimport drop_space
from opcollect.drain.callchains cimport add_callchain
from opcollect.drain.kernel cimport KernelSpace
from opcollect.drain.process_table cimport Process, presumed_owner
from opcollect.drain.python_frames cimport *
from opcollect.drain.quota cimport fits, share_of
from opcollect.drain.unresolved cimport UnresolvedMappings
from opcollect.perf.abi cimport PERF_RECORD_MISC_CPUMODE_MASK
from opcollect.unwind.rules cimport SP_COLUMN
from opcollect.unwind.walk cimport *


cdef size_t add_python_frames(Unwinder self, const Trace *trace, bint is_whole) noexcept nogil:
    """Fill in `merged` and return its depth, or 0 if there is nothing to say of Python."""
    cdef NativeStack native = NativeStack(&self.walker.frames[0], trace.depth, is_whole, NULL, 0)
    cdef size_t depth = 0
    cdef Missing reason = NOT_READ
    if self.processes.interpreters.is_on and trace.leaf.space != NULL:
        native.interpreter = self.processes.interpreters.find(trace.leaf.space)
    if native.interpreter == NULL:
        return 0
    native.bias = trace.leaf.space.interpreter_bias
    if trace.python.count:
        depth = interleave(self.merged, &native, &trace.python)
    if depth == 0:
        if native.interpreter.layout.minor == 0:
            reason = UNKNOWN_LAYOUT
        elif self.processes.interpreters.buckets == NULL:
            reason = NO_BPF
        depth = mark(self.merged, &native, reason)
        if depth and <int>reason == <int>NO_BPF:
            self.stack_counters.python_without_bpf += 1
    return depth


cdef void finish(Unwinder self, const Trace *trace, Outcome outcome) noexcept nogil:
    cdef const Leaf *leaf = &trace.leaf
    cdef StackCounters *counters = &self.stack_counters
    cdef size_t merged = add_python_frames(self, trace, outcome == WHOLE)
    cdef const Frame *frames = &self.merged[0] if merged else &self.walker.frames[0]
    if not add_callchain(
        leaf.tree, leaf.series, outcome == WHOLE, frames, merged or trace.depth, leaf.period,
        leaf.owner,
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


cdef void publish_mappings(Unwinder self, const Trace *trace) noexcept nogil:
    """Tell the BPF program of the tables that it may have lacked, at most once in a pass."""
    cdef Process *process = self.processes.find(trace.pid)
    if (
        process != NULL and process.publication.checked_in != self.tables.clock
        and process.generation.space == trace.leaf.space
        and (process.exited_at == 0 or process.exited_at < trace.time)
    ):
        self.processes.published.publish(
            &process.publication, trace.tgid, presumed_owner(process.generation), trace.leaf.space
        )
        process.publication.checked_in = self.tables.clock


cdef inline const uint8_t *keep(uint8_t **end, const void *source, size_t size) noexcept nogil:
    if size:
        memcpy(end[0], source, size)
    end[0] += size
    return end[0] - size


cdef Parked *park(Unwinder self, const Trace *trace) noexcept nogil:
    """Set a walk aside until its table comes. Return NULL if the owner's share is full."""
    cdef Stack stack = trace.walk.stack
    cdef StackPart *part = &stack.parts[0]
    cdef uint64_t used = value_in(&trace.walk, SP_COLUMN) - RED_ZONE_BYTES - part.address
    if used < part.size:
        part[0] = StackPart(part.address + used, part.size - used, part.bytes + used)
    cdef size_t frame_bytes = trace.depth * sizeof(Frame), caller_bytes = 8 * trace.callers.count
    cdef size_t python_bytes = trace.python.count * sizeof(PythonFrame)
    cdef size_t size = sizeof(Parked) + frame_bytes + caller_bytes + python_bytes
    for part in stack.parts[:STACK_PARTS]:
        size += part.size
    cdef Share *share = share_of(&self.parked_quota, trace.leaf.owner)
    if not fits(share, size, self.parked_bytes, 2 * self.max_parked_bytes):
        return NULL
    cdef Parked *parked = <Parked *>malloc(size)
    if parked == NULL:
        return NULL
    cdef uint8_t *end = <uint8_t *>(parked + 1)
    parked.size, parked.share, parked.trace = size, share, trace[0]
    keep(&end, self.walker.frames, frame_bytes)
    parked.trace.callers.addresses = <const uint64_t *>keep(
        &end, trace.callers.addresses, caller_bytes
    )
    parked.trace.python.frames = <const PythonFrame *>keep(&end, trace.python.frames, python_bytes)
    for part in stack.parts[:STACK_PARTS]:
        part.bytes = keep(&end, part.bytes, part.size)
    parked.trace.walk.stack = stack
    trace.leaf.space.references += 1
    self.parked_bytes += size
    share.used += size
    return parked


cdef Parked *walk_or_park(Unwinder self, Trace *trace, bint may_wait) noexcept nogil:
    cdef Outcome outcome = self.walker.follow_tables(trace, may_wait)
    cdef Parked *parked = park(self, trace) if outcome == WAITS else NULL
    if parked == NULL:
        if outcome == WAITS:
            outcome = self.walker.follow_tables(trace, False)
        finish(self, trace, outcome)
    if trace.tgid:
        publish_mappings(self, trace)
    return parked


cdef void release(Unwinder self, Parked *parked) noexcept nogil:
    drop_space(parked.trace.leaf.space, self.files)
    free(parked)


@cython.final
@cython.no_gc_clear  # __dealloc__ needs self.files.
cdef class Unwinder:
    def __cinit__(
        self, Lock lock, Files files, ProcessTable processes, KernelSpace kernel,
        UnresolvedMappings unresolved,
    ):
        self.lock, self.files, self.processes = lock, files, processes
        self.tables = Tables(lock)
        self.walker = StackWalker(kernel, unresolved, self.tables)
        self.max_parked_bytes = 64 * 1024**2

    def __dealloc__(self):
        cdef Parked *parked
        while self.parked != NULL:
            parked, self.parked = self.parked, self.parked.next
            release(self, parked)

    cdef void trace(
        self, const Cursor *ring, const SampleRecord *sample, const Body *body, Leaf leaf,
        const PythonRecord *python,
    ) noexcept nogil:
        cdef Parked *parked
        cdef Trace trace
        trace.leaf, trace.time, trace.pid = leaf, sample.time, sample.pid
        trace.python = PythonStack(NULL, 0, False)
        if python != NULL and python.pid == sample.pid and python.frame_count <= MAX_PYTHON_FRAMES:
            trace.python = PythonStack(
                <const PythonFrame *>(<const uint8_t *>(python + 1) + python.definition_bytes),
                python.frame_count, python.is_whole,
            )
        cdef int mode = sample.header.misc & PERF_RECORD_MISC_CPUMODE_MASK
        cdef Outcome outcome = self.walker.begin(&trace, ring, mode, body)
        if outcome != GOES_ON:
            finish(self, &trace, outcome)
            self.stack_counters.stacks_without_copy += outcome == WHOLE and trace.tgid != 0
            if outcome == TABLE_LATE:
                publish_mappings(self, &trace)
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
                if is_last_try or not self.walker.is_waiting(&parked.trace):
                    link[0] = parked.next
                    self.parked_bytes -= parked.size
                    parked.share.used -= parked.size
                    memcpy(self.walker.frames, parked + 1, parked.trace.depth * sizeof(Frame))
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
