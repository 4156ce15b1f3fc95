"""Decides which blocks of a function are proven, from how the paths through them end."""

from libc.stdint cimport int32_t

from opcollect.unwind.graph cimport NO_BLOCK
from opcollect.unwind.instructions cimport CALL, INDIRECT_CALL, INDIRECT_JUMP
from opcollect.unwind.region cimport CALLED, DECLARED, GUESSED, HAS_SIZE, IS_LEAF


cdef inline bint inherit(Block *block, const Block *blocks, int32_t successor) noexcept nogil:
    """Take over a successor's confirmation and doubt. Return whether that changed anything."""
    cdef int before = block.is_confirmed + block.is_doubted
    if successor != NO_BLOCK:
        block.is_confirmed |= blocks[successor].is_confirmed
        block.is_doubted |= blocks[successor].is_doubted | blocks[successor].is_refuted
    return block.is_confirmed + block.is_doubted != before


cdef void spread_back(Graph graph, bint is_refutation) noexcept:
    """Spread refutation to the blocks that lead to it, or else confirmation and doubt."""
    cdef Block *blocks = graph.blocks
    cdef Block *block
    cdef bint has_changed = True
    cdef int index
    while has_changed and graph.region.budget > 0:
        has_changed = False
        graph.region.budget -= graph.count
        for index in range(<int>graph.count - 1, -1, -1):
            block = &blocks[index]
            if not block.is_reached or block.is_refuted:
                block.is_confirmed = False
            elif is_refutation:
                if (block.target >= 0 and blocks[block.target].is_refuted) or (
                    block.next >= 0 and not block.is_next_assumed and blocks[block.next].is_refuted
                ):
                    block.is_refuted = has_changed = True
            else:
                has_changed |= inherit(block, blocks, block.target)
                has_changed |= inherit(block, blocks, block.next)


cdef inline bint accept(Block *blocks, int32_t index, bint is_certain) noexcept nogil:
    """Accept the successor of an accepted block, if it may be. Return whether that is news.

    Even a certain edge needs a target free of doubt: a branch that the compiler knows is never
    taken may lead into the next function.
    """
    if index == NO_BLOCK or blocks[index].is_accepted:
        return False
    blocks[index].is_accepted = blocks[index].is_confirmed or (
        is_certain and not blocks[index].is_doubted
    )
    return blocks[index].is_accepted


cdef void spread_forward(Graph graph, bint do_calls_return) noexcept:
    cdef Block *blocks = graph.blocks
    cdef Block *block
    cdef bint has_changed = True
    while has_changed and graph.region.budget > 0:
        has_changed = False
        graph.region.budget -= graph.count
        for block in blocks[:graph.count]:
            if not block.is_accepted:
                continue
            has_changed |= accept(blocks, block.target, True) | accept(
                blocks, block.next,
                not block.is_next_assumed or (do_calls_return and block.flow != INDIRECT_JUMP),
            )


cdef bint judge(Graph graph, Block *entry, Evidence evidence) noexcept:
    """Decide which blocks are accepted. Return False if none is."""
    cdef Block *blocks = graph.blocks
    cdef Block *block
    cdef bint is_sound = True, calls = False, is_leaf = True
    spread_back(graph, True)
    if entry.is_refuted:
        return False
    entry.is_accepted = True
    spread_forward(graph, False)
    for block in blocks[:graph.count]:
        calls |= block.is_accepted and block.makes_aligned_call
        is_sound &= not block.is_refuted
        is_leaf &= block.flow != CALL and block.flow != INDIRECT_CALL and not block.makes_tail_call
        block.is_accepted = False  # That was only to find the first calls.
    # A tail call shows no return address, so it counts only in what is surely a function.
    if calls or evidence >= DECLARED:
        for block in blocks[:graph.count]:
            block.is_confirmed |= block.makes_tail_call & (not block.is_refuted)
    spread_back(graph, False)
    if not (entry.is_confirmed or evidence == CALLED or (calls and evidence > GUESSED)):
        return False
    if entry.is_confirmed and is_leaf:
        graph.region.marks[entry.start] |= IS_LEAF
    entry.is_accepted = True
    spread_forward(graph, is_sound and graph.region.marks[entry.start] & HAS_SIZE)
    return True
