"""Copies chosen stacks from one tree to another, so that many series can share a tree.

Counts are passed as packed rows, whose offsets number the stacks.
"""

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport Node, zeroed
from opcore.model.stacks cimport End, Frame, Stacks
from opcore.model.varint cimport get_varint

ctypedef struct Row:
    uint64_t offset
    uint64_t samples
    uint64_t events


cdef inline Row *rows_in(bytearray packed):
    return <Row *><char *>packed


cdef inline size_t count_of(bytearray packed):
    return len(packed) // sizeof(Row)


cdef const End *end_numbered(Stacks tree, uint64_t number) except NULL:
    if number >= tree.end_count:
        raise ValueError("the tree has no such stack")
    return &tree.ends[number]


def counts_of(Stacks stacks not None):
    stacks.sort_ends()
    cdef bytearray packed = bytearray(stacks.end_count * sizeof(Row))
    cdef size_t index
    for index in range(stacks.end_count):
        rows_in(packed)[index] = Row(index, stacks.ends[index].samples, stacks.ends[index].events)
    return bytes(packed)


def by_sampled_offset(Stacks tree not None, bytes counts not None, *, bint are_nodes=False):
    cdef bytearray packed = bytearray(counts)
    cdef Row *row
    cdef uint64_t node
    for row in rows_in(packed)[:count_of(packed)]:
        node = row.offset if are_nodes else <uint64_t>end_numbered(tree, row.offset).node
        if node >= tree.count:
            raise ValueError("the tree has no such node")
        row.offset = tree.frames[tree.links[node].frame].offset
    return bytes(packed)


cdef bytearray copy_frames(Stacks tree, bytes counts, Stacks target):
    """Give the target the nodes of these stacks. Return the rows, each with its node there."""
    cdef bytearray packed = bytearray(counts)
    # For each node, frame and image, one more than its number in the target. Then a path.
    cdef int32_t *places = <int32_t *>zeroed(
        2 * tree.count + tree.frame_count + len(tree.table), sizeof(int32_t)
    )
    cdef int32_t *frames = places + tree.count
    cdef int32_t *images = frames + tree.frame_count
    cdef int32_t *path = images + len(tree.table)
    cdef int32_t node, place
    cdef uint32_t number
    cdef size_t depth
    cdef Frame frame
    cdef Row *row
    try:
        for row in rows_in(packed)[:count_of(packed)]:
            node, depth = end_numbered(tree, row.offset).node, 0
            while node >= 0 and not places[node]:
                path[depth] = node
                node, depth = tree.links[node].parent, depth + 1
            place = node if node < 0 else places[node] - 1
            while depth:
                depth -= 1
                number = tree.links[path[depth]].frame
                if not frames[number]:
                    frame = tree.frames[number]
                    if not images[frame.image]:
                        images[frame.image] = target.number_of(tree.table[frame.image]) + 1
                    frames[number] = target.frame_of(images[frame.image] - 1, frame.offset) + 1
                place = target.intern(place, frames[number] - 1)
                places[path[depth]] = place + 1
            row.offset = place
    finally:
        free(places)
    return packed


def copy_stacks(parts, Stacks target not None):
    cdef bytearray sums = bytearray(), placed
    cdef size_t node, count = 0
    cdef Row *row
    for tree, counts in parts:
        placed = copy_frames(<Stacks?>tree, <bytes?>counts, target)
        sums.extend(bytes(target.count * sizeof(Row) - len(sums)))
        for row in rows_in(placed)[:count_of(placed)]:
            rows_in(sums)[row.offset].samples += row.samples
            rows_in(sums)[row.offset].events += row.events
    for node in range(count_of(sums)):
        row = &rows_in(sums)[node]
        if row.samples or row.events:
            target.add_counts(node, row.samples, row.events)
            rows_in(sums)[count] = Row(node, row.samples, row.events)
            count += 1
    return bytes(sums[:count * sizeof(Row)])


def number_stacks(Stacks tree not None):
    tree.sort_ends()
    cdef bytearray nodes = bytearray(8 * tree.end_count), numbers = bytearray(len(nodes))
    cdef size_t index
    for index in range(tree.end_count):
        (<uint64_t *><char *>nodes)[index] = tree.ends[index].node
        (<uint64_t *><char *>numbers)[index] = index
        tree.ends[index].samples = tree.ends[index].events = 1
    return bytes(nodes), bytes(numbers)


def check_numbers(Stacks tree not None, bytes distances not None):
    cdef const uint8_t *position = distances
    cdef const uint8_t *end = position + len(distances)
    cdef uint64_t distance, number = 0
    while position < end:
        position = get_varint(position, end, &distance)
        end_numbered(tree, distance)
        number += distance
        end_numbered(tree, number)


def depth_of(Stacks tree not None):
    cdef uint32_t *depths = <uint32_t *>zeroed(tree.count, sizeof(uint32_t))
    cdef uint32_t deepest = 0
    cdef size_t index
    cdef Node node
    for index in range(tree.count):
        node = tree.links[index]
        depths[index] = 1 if node.parent < 0 else depths[node.parent] + 1
        deepest = max(deepest, depths[index])
    free(depths)
    return deepest
