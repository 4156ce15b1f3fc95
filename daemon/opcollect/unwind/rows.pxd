from libc.stdint cimport uint16_t, uint32_t, uint64_t

from opcollect.unwind.rules cimport Machine, Rule

ctypedef struct Range:
    uint32_t start
    uint32_t end
    uint16_t rule
    uint16_t is_inferred

ctypedef struct Segment:
    uint64_t file_offset
    uint64_t size
    uint64_t elf_address

cdef enum:
    MAX_SEGMENTS = 16
    MAX_RULES = 0xFFFF
    RULE_SLOTS = 1 << 17

cdef class Rows:
    cdef const Machine *machine
    cdef Segment segments[MAX_SEGMENTS]
    cdef size_t segment_count
    cdef Range *ranges
    cdef size_t count
    cdef size_t capacity
    cdef Rule *rules
    cdef size_t rule_count
    cdef size_t rule_capacity
    cdef uint16_t *slots

    cdef const Segment *segment_of(self, uint64_t start, uint64_t end) noexcept
    cdef int number_of(self, const Rule *rule) except -1
    cdef int add(self, uint64_t start, uint64_t end, const Rule *rule, bint is_inferred) except -1
