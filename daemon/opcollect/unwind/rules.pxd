from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t

# rules.h describes these.
cdef extern from "opcollect/unwind/rules.h":
    enum: MAX_REGISTERS, SP_COLUMN, PC_COLUMN, FP_COLUMN, COLUMNS, FROM_CFA, FROM_NOWHERE

    cpdef enum RuleKind:
        NO_RULE, ORDINARY, SIGNAL, ENTRY, LEAF_ONLY, DEAD_END

    ctypedef struct Location:
        int32_t offset
        int16_t addend
        uint8_t base
        uint8_t is_indirect

    ctypedef struct Rule:
        uint16_t kind
        uint16_t cfa_index
        Location cfa
        Location columns[COLUMNS]

    ctypedef struct TableHeader:
        uint32_t architecture
        uint32_t rule_count
        uint32_t row_count

cpdef enum Architecture:
    X86_64 = 1
    ARM64 = 2

ctypedef struct Machine:
    Architecture architecture
    uint64_t sample_mask
    size_t register_count
    uint8_t by_dwarf_number[MAX_REGISTERS]
    uint8_t columns[COLUMNS]
    uint8_t link_register  # FROM_NOWHERE if a call pushes its return address
    uint64_t code_mask

cdef const Machine *machine_of(int architecture) except NULL

cdef inline Location register_plus(
    const Machine *machine, uint64_t dwarf_number, int32_t offset
) noexcept nogil:
    if dwarf_number >= machine.register_count:
        return Location(0, 0, FROM_NOWHERE, False)
    return Location(offset, 0, machine.by_dwarf_number[dwarf_number], False)

cdef inline Rule identity_rule(const Machine *machine) noexcept nogil:
    """Return the rule that holds before a function's unwind information has said anything."""
    cdef Rule rule
    cdef size_t column
    cdef uint8_t base
    rule.kind, rule.cfa = ORDINARY, Location(0, 0, FROM_NOWHERE, False)
    rule.cfa_index = FROM_NOWHERE
    rule.columns[SP_COLUMN] = Location(0, 0, FROM_CFA, False)
    rule.columns[PC_COLUMN] = Location(0, 0, machine.link_register, False)
    for column in range(PC_COLUMN + 1, COLUMNS):
        # A call overwrites the link register, so the caller's own is known after a signal alone.
        base = machine.columns[column]
        if base == machine.link_register:
            base = FROM_NOWHERE
        rule.columns[column] = Location(0, 0, base, False)
    return rule
