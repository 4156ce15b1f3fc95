"""The stacks since the last flush: for each series a tree, in which they share outer frames."""

from libc.stdint cimport int32_t
from libc.stdlib cimport calloc, free, malloc

from opcollect.drain.quota cimport Share, fits, share_of
from opcollect.drain.unresolved cimport UNRESOLVED_FLAG
from opcollect.support cimport mix, reserve
from opcore.model.stacks cimport TRUNCATED_ROOT, WHOLE_ROOT, Stacks

from collections import namedtuple

CodeReference = namedtuple("CodeReference", "fingerprint")

cdef enum:
    # With the store stuck, the trees stop at 20 MB, and further samples get no stack.
    MAX_NODES = 1 << 19


cdef inline bint is_child(
    const CallNode *node, uint32_t parent, uint32_t image_id, uint64_t offset
) noexcept nogil:
    return node.offset == offset and node.parent == parent and node.image_id == image_id


cdef inline uint32_t *slot_of(
    const CallTree *tree, uint32_t parent, uint32_t image_id, uint64_t offset
) noexcept nogil:
    cdef size_t index = mix(mix(tree.seed, <uint64_t>parent << 32 | image_id), offset) & tree.mask
    while tree.slots[index] and not is_child(
        &tree.nodes[tree.slots[index] - 1], parent, image_id, offset
    ):
        index = (index + 1) & tree.mask
    return &tree.slots[index]


cdef bint make_room(CallTree *tree, size_t count) noexcept nogil:
    cdef size_t mask = max(tree.mask, 1023), index
    cdef uint32_t *slots
    cdef const CallNode *node
    if count > MAX_NODES or not reserve(&tree.nodes, &tree.capacity, count, sizeof(CallNode)):
        return False
    while mask + 1 < 2 * count:
        mask = 2 * mask + 1
    if mask != tree.mask:
        slots = <uint32_t *>calloc(mask + 1, sizeof(uint32_t))
        if slots == NULL:
            return False
        free(tree.slots)
        tree.slots, tree.mask = slots, mask
        for index in range(tree.count):
            node = &tree.nodes[index]
            slot_of(tree, node.parent, node.image_id, node.offset)[0] = index + 1
    return True


cdef inline uint32_t child(
    CallTree *tree, uint32_t parent, uint32_t image_id, uint64_t offset
) noexcept nogil:
    cdef uint32_t *slot = slot_of(tree, parent, image_id, offset)
    if slot[0] == 0:
        tree.nodes[tree.count] = CallNode(parent, image_id, offset, 0, 0)
        tree.count += 1
        slot[0] = tree.count
    return slot[0]


cdef bint add_callchain(
    CallTree *tree, uint64_t series, bint is_whole, const Frame *frames, size_t depth,
    uint64_t period, uint32_t owner,
) noexcept nogil:
    """Count a stack, given innermost frame first. Return False if the owner has no room."""
    cdef size_t before = tree.count
    # The first half is free to all, as `admit` has it, but the growth is known only afterwards.
    cdef Share *own = share_of(&tree.quota, owner) if 2 * before > MAX_NODES else NULL
    if (own != NULL and not fits(own, depth + 1, before, MAX_NODES)) or not make_room(
        tree, before + depth + 1
    ):
        return False
    cdef uint32_t node = child(tree, 0, is_whole, series)
    cdef uint32_t *guess = tree.last_chain
    cdef Frame frame
    while depth:
        depth -= 1
        frame = frames[depth]
        if not (
            guess[0] and is_child(&tree.nodes[guess[0] - 1], node, frame.image_id, frame.offset)
        ):
            guess[0] = child(tree, node, frame.image_id, frame.offset)
        node = guess[0]
        guess += 1
    tree.nodes[node - 1].samples += 1
    tree.nodes[node - 1].events += period
    if own != NULL:
        own.used += tree.count - before
    return True


cdef dict stacks_by_series(const CallTree *tree, dict pending):
    """Return each series' Stacks. Their images are image ids, or what `pending` maps those to."""
    cdef dict found = {}
    cdef list by_node = []
    cdef int32_t *places = <int32_t *>malloc((tree.count + 1) * sizeof(int32_t))
    cdef const CallNode *node
    cdef Stacks stacks
    cdef size_t index
    cdef uint64_t offset
    if places == NULL:
        raise MemoryError
    try:
        for index in range(tree.count):
            node = &tree.nodes[index]
            if node.parent == 0:
                stacks = found.setdefault(node.offset, Stacks())
                places[index] = WHOLE_ROOT if node.image_id else TRUNCATED_ROOT
            else:
                stacks, image_id = by_node[node.parent - 1], node.image_id
                if node.image_id & (PYTHON_FLAG | UNRESOLVED_FLAG) == PYTHON_FLAG:
                    code = tuple.__new__(CodeReference, (node.offset,))
                    offset = node.image_id - PYTHON_FLAG
                else:
                    code, offset = pending.get(image_id, image_id), node.offset
                places[index] = stacks.child(
                    places[node.parent - 1], stacks.number_of(code), offset
                )
                stacks.add_counts(places[index], node.samples, node.events)
            by_node.append(stacks)
    finally:
        free(places)
    return found


cdef void free_tree(CallTree *tree) noexcept nogil:
    free(tree.nodes)
    free(tree.slots)
