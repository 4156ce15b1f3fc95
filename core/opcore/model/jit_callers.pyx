"""Finds the callers in generated code among a tree's frames, and puts their names in."""

from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport Node, zeroed
from opcore.model.stacks cimport ARC_ROOT, End, Frame, Stacks

from opcore.model.frames import SymbolicFunction
from opcore.model.images import ANON_IMAGE, Image

cdef object ANON = Image(ANON_IMAGE)

cdef enum:
    IN_AN_ARC = 1
    CALLS = 2


cdef bytearray marks_of(Stacks stacks):
    """Mark the nodes that call others. An imported arc has no process, so it is left as it is."""
    cdef bytearray marks = bytearray(stacks.count)
    cdef uint8_t *mark = marks
    cdef size_t index
    cdef int32_t parent
    for index in range(stacks.count):
        parent = stacks.links[index].parent
        if parent == ARC_ROOT or (parent >= 0 and mark[parent] == IN_AN_ARC):
            mark[index] = IN_AN_ARC
        elif parent >= 0:
            mark[parent] = CALLS
    return marks


def has_jit_frames(Stacks stacks):
    return stacks is not None and ANON in stacks.numbers


def caller_addresses(Stacks stacks):
    cdef set found = set()
    if not has_jit_frames(stacks):
        return found
    cdef uint32_t anon = stacks.numbers[ANON]
    cdef bytearray marks = marks_of(stacks)
    cdef const uint8_t *mark = marks
    cdef size_t index
    cdef Frame frame
    for index in range(stacks.count):
        frame = stacks.frames[stacks.links[index].frame]
        if mark[index] == CALLS and frame.image == anon and frame.offset:
            found.add(frame.offset)
    return found


cdef Py_ssize_t copy_caller(
    Stacks result, int32_t above, uint32_t anon, Frame frame, dict names
) except -1:
    name = names.get(frame.offset) if frame.image == anon else None
    if name is None:
        return result.child(above, frame.image, frame.offset)
    # An interpreter's frame has named this one already if it comes just before it.
    if name and not (
        above >= 0
        and type(result.table[result.frames[result.links[above].frame].image]) is SymbolicFunction
    ):
        above = result.child(above, result.number_of(SymbolicFunction(ANON, name)), 0)
    return result.child(above, anon, 0)


def with_caller_names(Stacks stacks not None, dict names not None):
    if not (names and has_jit_frames(stacks)):
        return stacks
    cdef uint32_t anon = stacks.numbers[ANON]
    cdef bytearray marks = marks_of(stacks)
    cdef const uint8_t *mark = marks
    cdef Stacks result = Stacks()
    cdef size_t index, next_end = 0
    cdef int32_t above
    cdef Node node
    cdef Frame frame
    cdef End end
    cdef int32_t *places = <int32_t *>zeroed(stacks.count + 1, sizeof(int32_t))
    try:
        stacks.sort_ends()
        for entry in stacks.table:  # Each keeps its number.
            result.number_of(entry)
        for index in range(stacks.count):
            node = stacks.links[index]
            frame = stacks.frames[node.frame]
            above = node.parent if node.parent < 0 else places[node.parent]
            if mark[index] == CALLS:
                places[index] = copy_caller(result, above, anon, frame, names)
            else:
                places[index] = result.child(above, frame.image, frame.offset)
            if next_end < stacks.end_count and <size_t>stacks.ends[next_end].node == index:
                end = stacks.ends[next_end]
                next_end += 1
                # A sampled address stays, since the series' counts go by it.
                result.add_counts(
                    result.child(above, frame.image, frame.offset), end.samples, end.events
                )
    finally:
        free(places)
    return result
