# Rules for code that has none in a table, such as generated code. They are guesses, so each is
# tried only where the stack bears it out, and the walker drops its frames if it then goes astray.

from libc.stdint cimport uint64_t

from opcollect.drain.address_space cimport AddressSpace, Mapping, covers, mapping_at
from opcollect.unwind.rules cimport *
from opcollect.unwind.walk cimport *

cdef enum:
    LARGEST_GUESSED_FRAME = 4096
    X86_STUB_BYTES = 16


cdef inline bint is_generated(const AddressSpace *space, uint64_t address) noexcept nogil:
    return space.anon_start <= address < space.anon_end


cdef inline Rule frame_rule(const Machine *machine, size_t column, int size) noexcept nogil:
    """Return the rule for a frame that ends, with its return address, so far above a register."""
    cdef Rule rule = identity_rule(machine)
    rule.cfa = Location(size, 0, machine.columns[column], False)
    rule.columns[<int>PC_COLUMN] = Location(-8, 0, FROM_CFA, True)
    return rule


cdef inline bint guess_by_frame_pointer(
    Walk *walk, AddressSpace *space, uint64_t time, Rule *rule
) noexcept nogil:
    """Make the rule for a frame record, if the frame pointer is proven to be this frame's own.

    Were it a caller's, this frame's return address would lie between the two pointers.
    """
    cdef const Machine *machine = walk.machine
    cdef uint64_t address = value_in(walk, SP_COLUMN), record = value_in(walk, FP_COLUMN), word
    cdef size_t column
    if (
        not is_known(&walk.registers, machine.columns[<int>FP_COLUMN])
        or record % 8 or record - address > LARGEST_GUESSED_FRAME
    ):
        return False
    while address < record:
        if not read_word(&walk.stack, address, &word):
            return False
        word &= machine.code_mask
        if is_generated(space, word) or mapping_at(space, word, time) != NULL:
            return False
        address += 8
    if machine.link_register != FROM_NOWHERE and walk.registers.was_interrupted and not (
        read_word(&walk.stack, record + 8, &word)
        and (word ^ walk.registers.values[machine.link_register]) & machine.code_mask == 0
    ):
        return False  # Its return address may still be in the link register.
    rule[0] = frame_rule(machine, FP_COLUMN, 16)
    rule.columns[<int>FP_COLUMN] = Location(-16, 0, FROM_CFA, True)
    for column in range(FP_COLUMN + 1, COLUMNS):
        rule.columns[column] = Location(0, 0, FROM_NOWHERE, False)
    return True


cdef inline bint guess_stub(
    Walk *walk, const Mapping *callee, uint64_t time, Rule *rule
) noexcept nogil:
    """Make the rule for generated code that only aligns the stack and calls its caller's file back.

    Python's trampolines are of this kind.
    """
    cdef uint64_t caller
    if not (
        walk.machine.architecture == X86_64 and callee != NULL
        and read_word(&walk.stack, value_in(walk, SP_COLUMN) + X86_STUB_BYTES - 8, &caller)
        and covers(callee, caller, time)
    ):
        return False
    rule[0] = frame_rule(walk.machine, SP_COLUMN, X86_STUB_BYTES)
    return True


cdef inline bint keeps_frame_record(const Machine *machine, const Rule *rule) noexcept nogil:
    """Whether a function that has made a call is part of the chain of frame pointers."""
    if rule.kind == SIGNAL or rule.kind == DEAD_END:
        return False
    if machine.link_register != FROM_NOWHERE:  # Its frames are described from the stack pointer.
        return rule.columns[<int>FP_COLUMN].is_indirect
    return rule.cfa.base == machine.columns[<int>FP_COLUMN]


cdef inline bint is_at_own_record(const Walk *walk, const Rule *rule) noexcept nogil:
    """Whether the frame pointer points at this frame's record, as it does not in a prologue."""
    cdef Location cfa = rule.cfa, saved = rule.columns[<int>FP_COLUMN]
    if cfa.base == walk.machine.columns[<int>FP_COLUMN]:
        return True
    return (
        saved.is_indirect and saved.base == FROM_CFA
        and not cfa.is_indirect and is_known(&walk.registers, cfa.base)
        and walk.registers.values[cfa.base] + cfa.offset + saved.offset == value_in(walk, FP_COLUMN)
    )
