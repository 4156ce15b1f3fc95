"""Finds where stored stacks enter and leave a set of images, without an object for each node."""

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport Node, zeroed
from opcore.model.stacks cimport ARC_ROOT, End, Stacks

from opcore.model.frames import SymbolicFunction


cdef tuple frame_at(Stacks stacks, int32_t node):
    cdef size_t frame = stacks.links[node].frame
    return stacks.table[stacks.frames[frame].image], stacks.frames[frame].offset


def crossings(Stacks stacks not None, is_inside):
    cdef bytes flags = bytes([bool(is_inside(entry)) for entry in stacks.table])
    cdef const uint8_t *inside = flags
    cdef uint64_t *samples = <uint64_t *>zeroed(stacks.count, sizeof(uint64_t) + sizeof(int32_t))
    cdef int32_t *latest = <int32_t *>(samples + stacks.count)
    cdef Py_ssize_t index
    cdef Node node
    cdef const End *end
    cdef bint was_inside
    cdef dict found = {}
    try:
        for end in stacks.ends[:stacks.end_count]:
            samples[end.node] += end.samples
        for index in range(<Py_ssize_t>stacks.count - 1, -1, -1):
            if stacks.links[index].parent >= 0:
                samples[stacks.links[index].parent] += samples[index]
        for index in range(<Py_ssize_t>stacks.count):
            node = stacks.links[index]
            latest[index], was_inside = node.parent, False
            if node.parent >= 0:
                latest[index] = latest[node.parent]
                was_inside = inside[stacks.frames[stacks.links[node.parent].frame].image]
            if latest[index] == ARC_ROOT or not samples[index]:
                continue
            if inside[stacks.frames[node.frame].image] != was_inside:
                caller = frame_at(stacks, node.parent) if node.parent >= 0 else None
                found[index] = latest[index], caller, frame_at(stacks, index), samples[index]
                latest[index] = index
    finally:
        free(samples)
    return found


def frames_between(Stacks stacks not None, Py_ssize_t first, Py_ssize_t node, Py_ssize_t limit=-1):
    cdef list frames = []
    if not 0 <= node < <Py_ssize_t>stacks.count:
        raise IndexError("there is no such node")
    node = stacks.links[node].parent
    while node >= max(first, 0) and len(frames) != limit:
        frame = frame_at(stacks, node)
        if (
            type(frame[0]) is SymbolicFunction
            and frames
            and type(frames[-1][0]) is not SymbolicFunction
        ):
            frames.pop()
        frames.append(frame)
        node = stacks.links[node].parent
    return tuple(reversed(frames))
