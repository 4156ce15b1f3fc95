# The parts of a sample that --callgraph asks for, found without trusting any of their lengths.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from opcollect.bpf.layout cimport CopiedPart, Handover, WalkedFrame, WalkedSample
from opcollect.perf.abi cimport *
from opcollect.perf.ring cimport Cursor
from opcollect.unwind.walk cimport STACK_PARTS

ctypedef struct Chain:
    const uint64_t *addresses
    size_t count

ctypedef struct Body:
    Chain kernel
    Chain user
    uint64_t abi
    const uint64_t *registers
    const uint8_t *copy
    uint64_t copy_size
    bint is_copy_short
    const WalkedSample *walked  # In place of the registers and the copy, or NULL.
    const Handover *handover  # NULL if that stack is whole
    bint is_sound


cdef inline bint parse_walked(const WalkedSample *walked, Body *body) noexcept nogil:
    cdef uint64_t room = 4 + walked.size - sizeof(WalkedSample)
    cdef uint64_t frame_bytes = walked.frame_count * sizeof(WalkedFrame)
    cdef const Handover *handover = <const Handover *>(<const uint8_t *>(walked + 1) + frame_bytes)
    cdef const CopiedPart *part
    if frame_bytes + (0 if walked.is_whole else sizeof(Handover)) > room:
        return False
    for part in handover.parts[:0 if walked.is_whole else STACK_PARTS]:
        if <uint64_t>part.position + part.size > room:
            return False
    body.walked, body.handover = walked, NULL if walked.is_whole else handover
    return True


cdef inline bint parse(const Cursor *ring, const SampleRecord *sample, Body *body) noexcept nogil:
    """Find what follows the period. Return False if it does not fit the record."""
    cdef const uint64_t *at = <const uint64_t *>(sample + 1) + (ring.period == 0)
    cdef const uint64_t *end = <const uint64_t *>sample + sample.header.size // 8 - ring.has_cgroup
    cdef Chain *chain = NULL
    cdef size_t index
    cdef uint64_t raw_bytes
    body.kernel = body.user = Chain(NULL, 0)
    body.abi = body.copy_size = 0
    body.walked = NULL
    if at >= end or at[0] >= <uint64_t>(end - at):
        return False
    for index in range(1, at[0] + 1):
        if at[index] >= PERF_CONTEXT_MAX:
            chain = &body.kernel if at[index] == PERF_CONTEXT_KERNEL else NULL
            chain = &body.user if at[index] == PERF_CONTEXT_USER else chain
            if chain != NULL:
                chain[0] = Chain(at + index + 1, 0)
        elif chain != NULL:
            chain.count += 1
    at += at[0] + 1
    if ring.machine == NULL:
        return True
    if ring.has_raw_data and at < end:
        # The kernel's own samples have none, and only those have what follows.
        raw_bytes = 4 + <uint64_t>(<const uint32_t *>at)[0]
        if raw_bytes % 8 or raw_bytes // 8 > <uint64_t>(end - at):
            return False
        if raw_bytes >= sizeof(WalkedSample):
            return parse_walked(<const WalkedSample *>at, body)
        at += raw_bytes // 8
    if at >= end:
        return False
    body.abi, body.registers = at[0], at + 1
    if body.abi == PERF_SAMPLE_REGS_ABI_NONE:
        return True
    if <uint64_t>(end - at) < ring.machine.register_count + 2:
        return False
    at += ring.machine.register_count + 1
    if at[0]:
        # The copy has a fixed size. The word after it says how much of it the kernel filled.
        if at[0] % 8 or at[0] // 8 + 2 > <uint64_t>(end - at):
            return False
        body.copy, body.copy_size = <const uint8_t *>(at + 1), min(at[0], at[at[0] // 8 + 1])
        body.is_copy_short = body.copy_size < at[0]
    return True
