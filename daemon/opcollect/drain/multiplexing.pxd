from libc.stdint cimport uint64_t

from opcollect.perf.ring cimport Cursor

ctypedef struct Multiplexing:
    bint is_live
    bint has_cpu_times  # whether `cpu_times` is of this pass
    char *cpu_times  # the text of /proc/stat
    size_t capacity
    # Totals for the journal.
    uint64_t samples
    uint64_t off_counter_ns
    uint64_t cycles
    uint64_t cycles_ns

cdef void update_scale(Multiplexing *state, Cursor *ring, bint is_final) noexcept nogil
