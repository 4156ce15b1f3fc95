# The parts of a sample that --callgraph asks for, found without trusting any of their lengths.

from libc.stdint cimport uint8_t, uint64_t

from opcollect.perf.abi cimport *
from opcollect.perf.ring cimport Cursor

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


cdef inline bint parse(const Cursor *ring, const SampleRecord *sample, Body *body) noexcept nogil:
    """Find what follows the period. Return False if it does not fit the record."""
    cdef const uint64_t *at = <const uint64_t *>(sample + 1) + (ring.period == 0)
    cdef const uint64_t *end = <const uint64_t *>sample + sample.header.size // 8 - ring.has_cgroup
    cdef Chain *chain = NULL
    cdef size_t index
    body.kernel = body.user = Chain(NULL, 0)
    body.abi = body.copy_size = 0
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
