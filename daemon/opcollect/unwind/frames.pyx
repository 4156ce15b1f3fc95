"""Tracks where a function keeps its CFA, its return address and its caller's registers.

It assumes what the ABI promises: a callee preserves sp and the callee-saved registers, and a store
through a pointer of unknown value does not hit a saved register.
"""

from libc.stdint cimport INT16_MAX, INT16_MIN, int64_t
from libc.string cimport memset

from opcollect.unwind.instructions cimport *
from opcollect.unwind.rules cimport *

cdef enum:
    # Offsets stay below this, so that the difference of two fits a Location.
    MAX_OFFSET = 1 << 30

cdef Value NOTHING = Value(NOT_KNOWN, 0)
cdef Location NOWHERE = Location(0, 0, FROM_NOWHERE, False)


cdef inline bint are_equal(Value one, Value other) noexcept nogil:
    return one.origin == other.origin and one.offset == other.offset


cdef inline Value plus(Value value, int64_t distance) noexcept nogil:
    if distance == 0:
        return value
    distance += value.offset
    if (value.origin < THE_CFA and value.origin != ZERO) or not -MAX_OFFSET < distance < MAX_OFFSET:
        return NOTHING
    value.offset = <int32_t>distance
    return value


cdef inline Value load(const FrameState *state, Value address) noexcept nogil:
    cdef int index
    if address.origin >= THE_CFA:
        for index in range(state.slot_count):
            if are_equal(state.slots[index].address, address):
                return state.slots[index].content
    return NOTHING


cdef inline bint forget(
    FrameState *state, uint32_t origin, int64_t low, int64_t high
) noexcept nogil:
    """Drop the slots that overlap a range of offsets. Return whether there were any."""
    cdef int index, count = state.slot_count
    cdef Value address
    state.slot_count = 0
    for index in range(count):
        address = state.slots[index].address
        if address.origin != origin or address.offset >= high or address.offset + 8 <= low:
            state.slots[state.slot_count] = state.slots[index]
            state.slot_count += 1
    return state.slot_count != count


cdef inline bint store(FrameState *state, Value address, int size, Value content) noexcept nogil:
    if address.origin < THE_CFA:
        return False
    cdef bint has_changed = forget(state, address.origin, address.offset, address.offset + size)
    # A copy of the CFA is of no use in a slot that only the CFA leads to.
    if state.slot_count < MAX_SLOTS and (
        RETURN_ADDRESS <= content.origin < THE_CFA
        or (content.origin == THE_CFA and address.origin != THE_CFA)
    ):
        state.slots[state.slot_count].address = address
        state.slots[state.slot_count].content = content
        state.slot_count += 1
        return True
    return has_changed


cdef void forget_local_pointers(FrameState *state) noexcept nogil:
    """Drop stored copies of the CFA but the first. A callee may advance one, as in a va_list."""
    cdef int index, copies = 0, count = state.slot_count
    state.slot_count = 0
    for index in range(count):
        copies += state.slots[index].content.origin == THE_CFA
        if state.slots[index].content.origin != THE_CFA or copies == 1:
            state.slots[state.slot_count] = state.slots[index]
            state.slot_count += 1


cdef void forget_popped(FrameState *state, Value sp) noexcept nogil:
    """Drop the saved registers below sp, since the next frame may reuse their slots unseen."""
    cdef int index, count = state.slot_count
    cdef Slot slot
    state.slot_count = 0
    for index in range(count):
        slot = state.slots[index]
        if (
            slot.address.origin != sp.origin or slot.address.offset >= sp.offset
            or slot.content.origin == THE_CFA
        ):
            state.slots[state.slot_count] = slot
            state.slot_count += 1


cdef void enter(const Abi *abi, FrameState *state) noexcept nogil:
    """Set the state that holds at a function's first instruction."""
    cdef int column
    memset(state, 0, sizeof(FrameState))
    set_register(state, abi.sp, Value(THE_CFA, -abi.pushed_by_call))
    for column in range(PC_COLUMN + 1, COLUMNS):
        set_register(state, abi.machine.columns[column], Value(CALLERS_VALUE + column, 0))
    if abi.pushed_by_call:
        store(state, state.registers[abi.sp], 8, Value(RETURN_ADDRESS, 0))
    else:
        set_register(state, abi.machine.link_register, Value(RETURN_ADDRESS, 0))


cdef void name_stack_pointer(const Abi *abi, FrameState *state, uint32_t position) noexcept nogil:
    """Give sp an origin at the start of a block, if the paths to it disagreed."""
    if state.registers[abi.sp].origin < THE_CFA:
        set_register(state, abi.sp, Value(FIRST_DYNAMIC + 2 * position + 1, 0))


cdef inline bint assign(const Abi *abi, FrameState *state, int place, Value value) noexcept nogil:
    """Set a register, and return whether a rule can depend on that. Most are pointers to locals."""
    cdef uint32_t before = state.registers[place].origin, origin
    cdef int index
    set_register(state, place, value)
    if place == abi.sp or RETURN_ADDRESS <= before < THE_CFA:
        return True
    if RETURN_ADDRESS <= value.origin < THE_CFA:
        return True
    if before == THE_CFA or value.origin == THE_CFA:
        if place == abi.frame_pointer or state.registers[abi.sp].origin != THE_CFA:
            return True
    for index in range(state.slot_count):
        origin = state.slots[index].address.origin
        if origin != THE_CFA and (origin == before or origin == value.origin):
            return True
    return False


cdef bint execute(
    const Abi *abi, FrameState *state, const Instruction *instruction, uint32_t position
) noexcept nogil:
    """Advance the state over an instruction. Return False if its rule is surely the same."""
    cdef Value fresh = Value(FIRST_DYNAMIC + 2 * position, 0), value, other
    cdef Value sp = state.registers[abi.sp]
    cdef uint32_t clobbered = instruction.clobbered
    cdef const Effect *effect
    cdef bint has_changed = False
    cdef int place = 0
    for effect in instruction.effects[:instruction.effect_count]:
        value = state.registers[effect.second]
        if effect.operation == COPY:
            value = plus(value, effect.offset)
        elif effect.operation == LOAD:
            other = plus(value, effect.offset)
            value = load(state, other)
            # What was saved in the red zone is now restored, and the next frame may reuse it.
            if CALLERS_VALUE <= value.origin < THE_CFA and other.origin == sp.origin:
                if other.offset < sp.offset:
                    has_changed |= forget(state, other.origin, other.offset, other.offset + 8)
        elif effect.operation == STORE:
            other = state.registers[effect.first]
            has_changed |= store(state, plus(value, effect.offset), 8, other)
            continue
        elif effect.operation == OVERWRITE:
            has_changed |= store(state, plus(value, effect.offset), effect.first, NOTHING)
            continue
        elif effect.operation == SET:
            value = Value(ZERO, effect.offset)
        elif effect.operation == ALIGN:
            value = fresh if value.origin >= THE_CFA else NOTHING
        elif effect.operation == COMPARE:
            continue
        else:
            other = state.registers[effect.offset]
            value = NOTHING if other.origin != ZERO else plus(
                value, other.offset if effect.operation == ADD else -other.offset
            )
        if not are_equal(state.registers[effect.first], value):
            has_changed |= assign(abi, state, effect.first, value)
    if is_call(instruction):
        clobbered |= abi.caller_saved
        forget(state, sp.origin, -MAX_OFFSET, sp.offset)
        forget_local_pointers(state)
        has_changed = True
    clobbered &= state.known
    while clobbered:
        if clobbered & 1:
            has_changed |= assign(abi, state, place, NOTHING)
        clobbered >>= 1
        place += 1
    value = state.registers[abi.sp]
    if value.origin < THE_CFA:
        set_register(state, abi.sp, fresh)
    elif not are_equal(value, sp):
        forget(state, value.origin, -MAX_OFFSET, value.offset - abi.red_zone)
        if value.origin != sp.origin or value.offset > sp.offset:
            forget_popped(state, value)
    return has_changed


cdef bint intersect(const Abi *abi, FrameState *state, const FrameState *other) noexcept nogil:
    """Keep only what also holds in the other state. Return whether anything was dropped."""
    cdef uint32_t known = state.known
    cdef int index, count = state.slot_count
    for index in range(abi.register_count):
        if known >> index & 1 and not are_equal(state.registers[index], other.registers[index]):
            set_register(state, index, NOTHING)
    state.slot_count = 0
    for index in range(count):
        if are_equal(load(other, state.slots[index].address), state.slots[index].content):
            state.slots[state.slot_count] = state.slots[index]
            state.slot_count += 1
    return state.known != known or state.slot_count != count


cdef Location in_register(
    const Abi *abi, const FrameState *state, Value value, bint may_be_any
) noexcept nogil:
    """Express a value by a register. Those that are restored for callers come first."""
    cdef int index, place
    for index in range(COLUMNS + (abi.register_count if may_be_any else 0)):
        place = abi.machine.columns[index] if index < COLUMNS else index - COLUMNS
        if index != PC_COLUMN and state.registers[place].origin == value.origin:
            return Location(value.offset - state.registers[place].offset, 0, place, False)
    return NOWHERE


cdef Location in_slot(
    const Abi *abi, const FrameState *state, uint32_t origin, bint may_be_below_sp
) noexcept nogil:
    """Express an origin by the oldest slot that holds it."""
    cdef Value sp = state.registers[abi.sp]
    cdef const Slot *slot
    cdef Location location
    for slot in state.slots[:state.slot_count]:
        if slot.content.origin != origin or not INT16_MIN < slot.content.offset <= INT16_MAX:
            continue
        if slot.address.origin == sp.origin and slot.address.offset < sp.offset:
            if not may_be_below_sp:
                continue
        if slot.address.origin == THE_CFA:
            return Location(slot.address.offset, 0, FROM_CFA, True)
        # Once sp is back above an aligned area, a signal may overwrite that.
        location = in_register(abi, state, slot.address, True)
        if location.base != FROM_NOWHERE and sp.origin != THE_CFA:
            return Location(location.offset, -slot.content.offset, location.base, True)
    return NOWHERE


cdef Location find_cfa(const Abi *abi, const FrameState *state) noexcept nogil:
    cdef Value frame = state.registers[abi.frame_pointer]
    # A frame pointer points at the caller's. It holds throughout, so it makes the fewest rows.
    if frame.origin == THE_CFA and load(state, frame).origin == CALLERS_VALUE + PC_COLUMN + 1:
        return Location(-frame.offset, 0, abi.frame_pointer, False)
    cdef Location location = in_register(abi, state, Value(THE_CFA, 0), False)
    if location.base == FROM_NOWHERE:
        location = in_slot(abi, state, THE_CFA, False)
    if location.base == FROM_NOWHERE:
        location = in_register(abi, state, Value(THE_CFA, 0), True)
    return in_slot(abi, state, THE_CFA, True) if location.base == FROM_NOWHERE else location


cdef Location find_saved(const Abi *abi, const FrameState *state, int column) noexcept nogil:
    cdef uint32_t origin = RETURN_ADDRESS if column == PC_COLUMN else CALLERS_VALUE + column
    # The slot comes first, because a helper in assembly may clobber what its caller has saved.
    cdef Location location = in_slot(abi, state, origin, False)
    if location.base == FROM_NOWHERE:
        location = in_register(abi, state, Value(origin, 0), True)
    if location.base == FROM_NOWHERE and column != PC_COLUMN:
        location = in_slot(abi, state, origin, True)
    return location


cdef bint finds_caller(const Abi *abi, const FrameState *state) noexcept nogil:
    """Whether a state still has the CFA and the return address."""
    return (
        state.registers[abi.sp].origin == THE_CFA or find_cfa(abi, state).base != FROM_NOWHERE
    ) and find_saved(abi, state, PC_COLUMN).base != FROM_NOWHERE


cdef bint make_rule(const Abi *abi, const FrameState *state, Rule *rule) noexcept nogil:
    """Make the rule for a state. Return False if it has lost the CFA or the return address."""
    cdef int column
    rule[0] = identity_rule(abi.machine)
    rule.cfa = find_cfa(abi, state)
    for column in range(PC_COLUMN, COLUMNS):
        rule.columns[column] = find_saved(abi, state, column)
    return rule.cfa.base != FROM_NOWHERE and rule.columns[<int>PC_COLUMN].base != FROM_NOWHERE


cdef Value evaluate(const Abi *abi, const FrameState *state, Location location) noexcept nogil:
    cdef Value value = Value(THE_CFA, 0) if location.base == FROM_CFA else NOTHING
    if location.base < abi.register_count:
        value = state.registers[location.base]
    value = plus(value, location.offset)
    return plus(load(state, value), location.addend) if location.is_indirect else value


cdef int compare_rule(const Abi *abi, const FrameState *state, const Rule *rule) noexcept nogil:
    """Return -1 unless a rule finds this state's caller. Else return a bit for each column lost."""
    cdef int column, lost = 0
    if (
        (rule.kind != ORDINARY and rule.kind != LEAF_ONLY) or rule.cfa_index != FROM_NOWHERE
        or not are_equal(evaluate(abi, state, rule.cfa), Value(THE_CFA, 0))
        or evaluate(abi, state, rule.columns[<int>PC_COLUMN]).origin != RETURN_ADDRESS
    ):
        return -1
    for column in range(PC_COLUMN + 1, COLUMNS):
        if abi.machine.columns[column] != abi.machine.link_register:
            if evaluate(abi, state, rule.columns[column]).origin != CALLERS_VALUE + column:
                lost |= 1 << column
    return lost
