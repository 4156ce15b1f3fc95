"""Proves the rules of one function, by following its frame along every path from its entry.

The proof rests on returns. If a path ends in a return that finds the return address where the
entry had it, then the frame was followed rightly along that path, even if the entry was a guess.
"""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t
from libc.string cimport memcmp, memcpy

from opcollect.unwind.decoding cimport Abi
from opcollect.unwind.frames cimport *
from opcollect.unwind.graph cimport *
from opcollect.unwind.instructions cimport *
from opcollect.unwind.region cimport *
from opcollect.unwind.rows cimport entry_rule
from opcollect.unwind.rules cimport COLUMNS, FROM_NOWHERE, Location, Rule
from opcollect.unwind.verdict cimport judge

cdef enum:
    STACK_ALIGNMENT = 16


cdef inline int compare_with_entry(const Abi *abi, const FrameState *state) noexcept nogil:
    cdef Rule rule = entry_rule(abi.machine)
    return compare_rule(abi, state, &rule)


cdef inline bint is_leaf(const Region *region, int64_t position) noexcept nogil:
    return 0 <= position < region.size and region.marks[position] & IS_LEAF


cdef inline void leave(Block *block, int lost_columns) noexcept nogil:
    """Record how the state compared with the rule of the place that a block leaves to."""
    if lost_columns < 0:
        block.is_refuted = True
    else:
        block.is_confirmed = True
        block.lost_columns |= lost_columns


cdef int32_t merge(Prover self, int32_t index, const FrameState *state, bint is_assumed) noexcept:
    """Carry a state to a block. Return the block, or NO_BLOCK if the edge cannot be real."""
    cdef const Abi *abi = self.region.abi
    cdef Block *block = &self.graph.blocks[index]
    cdef FrameState common
    cdef bint has_changed = not block.is_reached
    if has_changed:
        block.state = state[0]
    elif is_assumed or block.is_returned_to:
        common = block.state
        has_changed = intersect(abi, &common, state)
        if has_changed and not finds_caller(abi, &common):
            # Paths disagree after a call, so that call does not return.
            if not is_assumed:
                self.region.marks[block.start] |= NOT_RETURNED_TO
                self.must_restart = True
            return NO_BLOCK
        block.state = common
    else:
        has_changed = intersect(abi, &block.state, state)
    block.is_reached = True
    block.is_returned_to |= is_assumed
    block.is_branched_to |= not is_assumed
    if has_changed:
        block.is_pending, self.cursor = True, min(self.cursor, <size_t>index)
    return index


cdef int32_t follow(
    Prover self, Block *block, int64_t position, const FrameState *state, bint is_assumed
) noexcept:
    """Follow an edge. Return the block that it leads to, or NO_BLOCK if it leaves the graph."""
    cdef Region *region = self.region
    cdef const Rule *rule = NULL
    cdef bint is_inside = 0 <= position < region.size
    cdef int lost
    if not is_inside:
        rule = self.rows.rule_at(region.elf_address + position)
    elif region.rule_numbers[position]:
        rule = &self.rows.rules[region.rule_numbers[position]]
    if rule != NULL:
        lost = compare_rule(region.abi, state, rule)
        if lost >= 0 or not is_assumed:
            leave(block, lost)
        return NO_BLOCK
    if not self.graph.low <= position < self.graph.high:
        lost = compare_with_entry(region.abi, state)
        if lost >= 0:
            block.makes_tail_call = True
            block.lost_columns |= lost
            block.callee = position if is_inside and lost == 0 else -1
        # To arrive at the function's end with a frame, a branch must be one that is never taken.
        if lost >= 0 or position == self.graph.high:
            return NO_BLOCK
    cdef int32_t index = self.graph.block_at(position)
    return index if index == NO_BLOCK else merge(self, index, state, is_assumed)


cdef void branch(
    Prover self, Block *block, const Instruction *last, FrameState *state, int compared
) noexcept:
    """Follow both edges. `compared` is a register that was just compared with sp, or -1."""
    cdef int sp = self.region.abi.sp
    cdef Value value = state.registers[sp], if_equal = value
    # A loop that probes the stack ends when sp has reached a limit.
    if compared >= 0 and state.registers[compared].origin >= THE_CFA:
        if_equal = state.registers[compared]
    state.registers[sp] = if_equal if last.condition == IF_EQUAL else value
    block.target = follow(self, block, block.end + last.distance - last.length, state, False)
    state.registers[sp] = if_equal if last.condition == IF_NOT_EQUAL else value
    block.next = follow(self, block, block.end, state, False)


cdef void assume_next(
    Prover self, Block *block, const Instruction *last, const FrameState *state
) noexcept:
    cdef int64_t position = self.graph.continuation(block.end, last)
    block.is_next_assumed = True
    if position >= 0:
        block.next = follow(self, block, position, state, True)


cdef void end_block(
    Prover self, Block *block, const Instruction *last, FrameState *state, int compared
) noexcept:
    cdef const Abi *abi = self.region.abi
    cdef int64_t target = block.end + last.distance - last.length
    cdef Value sp = state.registers[abi.sp]
    cdef int lost
    block.flow = last.flow
    if last.flow == UNKNOWN or not finds_caller(abi, state):
        block.is_refuted = True
    elif last.flow == NEXT:
        block.next = follow(self, block, block.end, state, False)
    elif last.flow == JUMP:
        block.target = follow(self, block, target, state, False)
    elif last.flow == BRANCH:
        branch(self, block, last, state, compared)
    elif last.flow == RETURN or last.flow == GOT_JUMP:
        leave(block, compare_with_entry(abi, state))
    elif last.flow == INDIRECT_JUMP:
        lost = compare_with_entry(abi, state)
        if lost >= 0:
            block.makes_tail_call, block.lost_columns = True, lost
        else:
            assume_next(self, block, last, state)
    elif is_call(last):
        if last.flow == CALL and is_open(self.region, target):
            block.callee = target
        block.makes_aligned_call = sp.origin == THE_CFA and sp.offset % STACK_ALIGNMENT == 0
        block.is_doubted = sp.origin == THE_CFA and not block.makes_aligned_call
        if self.evidence >= DECLARED or compare_with_entry(abi, state) < 0:
            assume_next(self, block, last, state)
        elif last.flow == CALL and is_leaf(self.region, target):
            assume_next(self, block, last, state)
            block.is_next_assumed = False
        else:
            # Seen from the middle of a function, its calls seem to be made without a frame.
            block.is_refuted = True


cdef inline bint ends_path(Prover self, const Instruction *last, const FrameState *state) noexcept:
    """Whether a path ends here, without saying anything for or against what came before."""
    if self.evidence < DECLARED:
        # Like a call, a system call may not return.
        return last.is_system_call and compare_with_entry(self.region.abi, state) >= 0
    # It loads another context. Aligning sp without a copy is instead how a new thread starts.
    return (
        last.effect_count and last.effects[0].operation in (LOAD, COPY)
        and last.effects[0].first in (self.region.abi.sp, self.region.abi.machine.link_register)
        and not finds_caller(self.region.abi, state)
    )


cdef void run_block(Prover self, Block *block) noexcept:
    cdef Region *region = self.region
    cdef FrameState state = block.state
    cdef uint32_t position = block.start
    cdef Instruction this
    cdef int compared = -1, seen
    cdef bint has_changed
    block.next = block.target = NO_BLOCK
    block.callee, block.flow = -1, NEXT
    block.makes_tail_call = block.makes_aligned_call = block.is_next_assumed = False
    block.is_confirmed = block.is_refuted = block.is_doubted = block.lost_columns = 0
    name_stack_pointer(region.abi, &state, position)
    if not finds_caller(region.abi, &state):
        block.end, block.is_refuted = position, True
        return
    while True:
        seen = region.seen[position]
        if seen & IS_INERT:
            region.budget -= 1
            this.flow, this.length, compared = NEXT, seen & LENGTH, -1
        else:
            decode_at(region, position, &this)
            has_changed = this.flow != UNKNOWN and execute(region.abi, &state, &this, position)
            if this.flow == NEXT:
                compared = -1
                if this.effect_count and this.effects[0].operation == COMPARE:
                    compared = this.effects[0].second
                if (has_changed or this.is_system_call) and ends_path(self, &this, &state):
                    block.end = position + this.length
                    return
        position += this.length
        if this.flow != NEXT or not is_open(region, position):
            break
        if region.seen[position] & STARTS_BLOCK:
            break
    block.end = position
    end_block(self, block, &this, &state, compared)


cdef void run_all(Prover self, int32_t entry, const FrameState *state) noexcept:
    """Run the blocks until their states hold on every path. The lowest go first, for loops."""
    cdef Block *block
    self.must_restart = True
    while self.region.budget > 0 and (self.must_restart or self.cursor < self.graph.count):
        if self.must_restart:
            self.graph.reset()
            self.must_restart, self.cursor = False, entry
            merge(self, entry, state, False)
        block = &self.graph.blocks[self.cursor]
        self.cursor += 1
        self.region.budget -= 1
        if block.is_pending:
            block.is_pending = False
            run_block(self, block)


cdef int number_for(Prover self, const FrameState *state, int lost_columns) except -1:
    cdef Rule rule
    cdef int column
    if not make_rule(self.region.abi, state, &rule):
        return 0
    for column in range(COLUMNS):
        if lost_columns >> column & 1:
            rule.columns[column] = Location(0, 0, FROM_NOWHERE, False)
    if memcmp(&rule, &self.rows.rules[self.last_number], sizeof(Rule)):
        self.last_number = self.rows.number_of(&rule)
    return self.last_number


cdef void note_jump(Prover self, const FrameState *state) noexcept:
    cdef int index, sp = self.region.abi.sp
    for index in range(self.jump_state_count):
        if self.jump_states[index].registers[sp].offset == state.registers[sp].offset:
            return
    if self.jump_state_count < MAX_JUMP_STATES:
        self.jump_states[self.jump_state_count] = state[0]
        self.jump_state_count += 1


cdef inline void fill(Region *region, uint32_t start, uint32_t end, uint16_t number) noexcept nogil:
    """Give a rule to the bytes that have none. Instructions overlap where one skips a prefix."""
    cdef uint16_t *numbers = region.rule_numbers
    cdef size_t position = start
    cdef uint64_t four
    while position < end:
        if position + 4 <= end:
            memcpy(&four, numbers + position, 8)
            if four == 0:
                four = number * <uint64_t>0x0001000100010001
                memcpy(numbers + position, &four, 8)
                position += 4
                continue
        numbers[position] = numbers[position] or number
        position += 1


cdef int write_rules(Prover self, const Block *block, int lost_columns) except -1:
    cdef Region *region = self.region
    cdef FrameState state = block.state
    cdef uint32_t start = block.start, position = start, end
    cdef Instruction this
    cdef Evidence evidence
    name_stack_pointer(region.abi, &state, position)
    cdef uint16_t number = number_for(self, &state, lost_columns), after = number
    while position < block.end:
        end = position + (region.seen[position] & LENGTH)
        if not region.seen[position] & IS_INERT:
            decode_at(region, position, &this)
            if execute(region.abi, &state, &this, position):
                after = number_for(self, &state, lost_columns)
            if is_call(&this):
                # A call's rule is used while the callee runs, so it must need nothing that is lost.
                fill(region, start, position, number)
                start, number = position, after
                if block.next >= 0 and self.graph.blocks[block.next].is_accepted:
                    end = self.graph.blocks[block.next].start
                else:
                    self.graph.learn_from_call(end, &this)
        position = end
        if after != number or position >= block.end:
            fill(region, start, position, number)
            start, number = position, after
    if position <= self.graph.high:
        self.proven_end = max(self.proven_end, position)
    if block.flow == INDIRECT_JUMP and not block.makes_tail_call:
        note_jump(self, &state)
    if block.callee >= 0:
        # A branch that the compiler knows is never taken may lead anywhere.
        evidence = CALLED if block.flow == CALL else DECLARED if block.flow == JUMP else GUESSED
        self.callees.append((block.callee, <int>evidence))
    return 0


cdef class Prover:
    def __cinit__(self, Rows rows not None):
        self.rows, self.graph, self.callees = rows, Graph(), []

    cdef int prove(self, uint32_t entry, const FrameState *state, Evidence evidence) except -1:
        """Give rules to what can be proven from a place that has none. Return whether any was."""
        cdef Block *block
        cdef int lost_columns = 0
        cdef bint is_proven = False
        self.evidence, self.graph.region = evidence, self.region
        cdef bint is_complete = self.graph.discover(entry) and self.region.budget > 0
        if is_complete:
            run_all(self, self.graph.block_at(entry), state)
            is_proven = judge(self.graph, &self.graph.blocks[self.graph.block_at(entry)], evidence)
        if not is_complete or self.region.budget <= 0:
            self.graph.clear()
            return False
        for block in self.graph.blocks[:self.graph.count]:
            if not is_proven and block.is_branched_to and block.start != entry:
                self.region.marks[block.start] |= INTERIOR
            # Past the real entry, a register may no longer hold the caller's value.
            if block.is_accepted and evidence < DECLARED:
                lost_columns |= block.lost_columns
        for block in self.graph.blocks[:self.graph.count]:
            # Compilers share a trap between paths whose frames differ.
            if is_proven and block.is_accepted and block.flow != TRAP:
                write_rules(self, block, lost_columns)
        self.graph.clear()
        return is_proven
