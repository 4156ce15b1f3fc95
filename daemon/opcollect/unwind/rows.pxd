from libc.stdint cimport uint16_t, uint32_t, uint64_t

from opcollect.unwind.rules cimport (
    FROM_CFA, PC_COLUMN, SP_COLUMN, X86_64, Location, Machine, Rule, identity_rule,
)

ctypedef struct Range:
    uint32_t start
    uint32_t end
    uint16_t rule
    uint16_t is_erased

ctypedef struct Segment:
    uint64_t file_offset
    uint64_t size
    uint64_t elf_address

cdef enum:
    MAX_SEGMENTS = 16
    MAX_RULES = 0xFFFF
    ERASED = -1  # in place of a rule's number
    RULE_SLOTS = 1 << 17

cdef inline Rule entry_rule(const Machine *machine) noexcept nogil:
    """Return the rule that holds at a function's first instruction."""
    cdef Rule rule = identity_rule(machine)
    rule.cfa = Location(0, 0, machine.columns[<int>SP_COLUMN], False)
    if machine.architecture == X86_64:
        rule.cfa.offset, rule.columns[<int>PC_COLUMN] = 8, Location(-8, 0, FROM_CFA, True)
    return rule

cdef class Rows:
    cdef const Machine *machine
    cdef Segment segments[MAX_SEGMENTS]
    cdef size_t segment_count
    cdef Range *ranges
    cdef size_t settled  # So many ranges are in order and apart. The rest were added since.
    cdef size_t count
    cdef size_t capacity
    cdef Rule *rules
    cdef size_t rule_count
    cdef size_t rule_capacity
    cdef uint16_t *slots
    cdef uint64_t *functions
    cdef size_t function_count
    cdef size_t function_capacity

    cdef const Segment *segment_of(self, uint64_t start, uint64_t end) noexcept
    cdef int number_of(self, const Rule *rule) except -1
    cdef int add_numbered(self, uint64_t start, uint64_t end, int number) except -1
    cdef int add(self, uint64_t start, uint64_t end, const Rule *rule) except -1
    cpdef forbid(self, uint64_t start, uint64_t end)
    cdef int add_function(self, uint64_t start) except -1
    cdef size_t first_ending_after(self, uint64_t file_offset) noexcept
    cdef const Rule *rule_at(self, uint64_t elf_address) noexcept
