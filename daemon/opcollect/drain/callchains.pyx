"""The stacks since the last flush: for each series a tree, in which they share outer frames."""

from libc.stdint cimport int32_t
from libc.stdlib cimport calloc, free, malloc

from opcore.model.stacks cimport TRUNCATED_ROOT, WHOLE_ROOT, Stacks
from opcollect.drain.quota cimport Share, fits, share_of
from opcollect.support cimport mix, reserve

cdef enum:
    # With the store stuck, the trees stop at 20 MB, and further samples are kept without a stack.
    MAX_NODES = 1 << 19


cdef inline bint is_child(
    const PathNode *node, uint32_t parent, uint32_t image_id, uint64_t offset
) noexcept nogil:
    return node.offset == offset and node.parent == parent and node.image_id == image_id


cdef inline uint32_t *slot_of(
    const Paths *paths, uint32_t parent, uint32_t image_id, uint64_t offset
) noexcept nogil:
    cdef size_t index = mix(mix(paths.seed, <uint64_t>parent << 32 | image_id), offset) & paths.mask
    while paths.slots[index] and not is_child(
        &paths.nodes[paths.slots[index] - 1], parent, image_id, offset
    ):
        index = (index + 1) & paths.mask
    return &paths.slots[index]


cdef bint make_room(Paths *paths, size_t count) noexcept nogil:
    cdef size_t mask = max(paths.mask, 1023), index
    cdef uint32_t *slots
    cdef const PathNode *node
    if count > MAX_NODES or not reserve(&paths.nodes, &paths.capacity, count, sizeof(PathNode)):
        return False
    while mask + 1 < 2 * count:
        mask = 2 * mask + 1
    if mask != paths.mask:
        slots = <uint32_t *>calloc(mask + 1, sizeof(uint32_t))
        if slots == NULL:
            return False
        free(paths.slots)
        paths.slots, paths.mask = slots, mask
        for index in range(paths.count):
            node = &paths.nodes[index]
            slot_of(paths, node.parent, node.image_id, node.offset)[0] = index + 1
    return True


cdef inline uint32_t child(Paths *paths, uint32_t parent, uint32_t image_id, uint64_t offset) noexcept nogil:
    cdef uint32_t *slot = slot_of(paths, parent, image_id, offset)
    if slot[0] == 0:
        paths.nodes[paths.count] = PathNode(parent, image_id, offset, 0, 0)
        paths.count += 1
        slot[0] = paths.count
    return slot[0]


cdef bint add_path(
    Paths *paths, uint64_t series, bint is_whole, const Frame *frames, size_t depth, uint64_t period,
    uint32_t owner,
) noexcept nogil:
    """The innermost frame comes first. False if there is no room for that owner."""
    cdef size_t before = paths.count
    # The first half is free to all, as `admit` has it, but the growth is known only afterwards.
    cdef Share *own = share_of(&paths.quota, owner) if 2 * before > MAX_NODES else NULL
    if (own != NULL and not fits(own, depth + 1, before, MAX_NODES)) or not make_room(
        paths, before + depth + 1
    ):
        return False
    cdef uint32_t node = child(paths, 0, is_whole, series)
    cdef uint32_t *guess = paths.last_path
    cdef Frame frame
    while depth:
        depth -= 1
        frame = frames[depth]
        if not (guess[0] and is_child(&paths.nodes[guess[0] - 1], node, frame.image_id, frame.offset)):
            guess[0] = child(paths, node, frame.image_id, frame.offset)
        node = guess[0]
        guess += 1
    paths.nodes[node - 1].samples += 1
    paths.nodes[node - 1].events += period
    if own != NULL:
        own.used += paths.count - before
    return True


cdef dict stacks_by_series(const Paths *paths, dict pending):
    """Their images are sites, or what `pending` has in their place."""
    cdef dict found = {}
    cdef list trees = []
    cdef int32_t *places = <int32_t *>malloc((paths.count + 1) * sizeof(int32_t))
    cdef const PathNode *node
    cdef Stacks stacks
    cdef size_t index
    if places == NULL:
        raise MemoryError
    try:
        for index in range(paths.count):
            node = &paths.nodes[index]
            if node.parent == 0:
                stacks = found.setdefault(node.offset, Stacks())
                places[index] = WHOLE_ROOT if node.image_id else TRUNCATED_ROOT
            else:
                stacks, image_id = trees[node.parent - 1], node.image_id
                places[index] = stacks.child(
                    places[node.parent - 1], stacks.number_of(pending.get(image_id, image_id)),
                    node.offset,
                )
                stacks.add_counts(places[index], node.samples, node.events)
            trees.append(stacks)
    finally:
        free(places)
    return found


cdef void free_paths(Paths *paths) noexcept nogil:
    free(paths.nodes)
    free(paths.slots)
