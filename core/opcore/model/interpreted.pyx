"""Rewrites trees of stacks that have an interpreter's frames."""

from libc.stdint cimport int32_t, uint8_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport Node, zeroed
from opcore.model.stacks cimport WHOLE_ROOT, End, Frame, Stacks

from opcore.model.frames import LEFT_OUT
from opcore.model.images import ANON_IMAGE, UNKNOWN_IMAGE, Image

cdef object ANON = Image(ANON_IMAGE), UNKNOWN = Image(UNKNOWN_IMAGE)

cpdef enum Role:
    NATIVE = 0
    INTERPRETER = 1
    PYTHON = 2
    REMARK = 3
    TRAMPOLINE = 4

cdef enum:
    HAS_PYTHON = 1
    ENDS_WITHOUT = 2  # A stack through this node has no Python frame.
    ENDS_WITH = 4


cdef inline Frame frame_of(Stacks stacks, size_t node) noexcept:
    return stacks.frames[stacks.links[node].frame]


cdef inline uint8_t role_of(Stacks stacks, const uint8_t *roles, int32_t node) noexcept:
    return roles[stacks.links[node].frame] if node >= 0 else <uint8_t>NATIVE


cdef inline int32_t place_of(const int32_t *places, int32_t node) noexcept:
    return places[node] if node >= 0 else node


cdef inline Py_ssize_t copy(Stacks result, Stacks stacks, int32_t above, size_t node) except -1:
    cdef Frame frame = frame_of(stacks, node)
    return result.child(above, result.number_of(stacks.table[frame.image]), frame.offset)


cdef int check_length(Stacks stacks, values) except -1:
    if len(values) != stacks.frame_count:
        raise ValueError("each distinct frame needs one value")
    return 0


def with_frames(Stacks stacks not None, list frames not None):
    cdef Stacks result = Stacks()
    cdef int32_t *places = <int32_t *>zeroed(stacks.count + stacks.frame_count + 1, sizeof(int32_t))
    cdef int32_t *numbers = places + stacks.count
    cdef size_t index
    cdef Node node
    cdef const End *end
    try:
        check_length(stacks, frames)
        for index, frame in enumerate(frames):
            numbers[index] = result.frame_of(result.number_of(frame[0]), frame[1]) if frame else -1
        for index in range(stacks.count):
            node = stacks.links[index]
            places[index] = place_of(places, node.parent)
            if numbers[node.frame] >= 0:
                places[index] = result.intern(places[index], numbers[node.frame])
        for end in stacks.ends[:stacks.end_count]:
            if numbers[stacks.links[end.node].frame] < 0:
                raise ValueError("a stack needs its last frame")
            result.add_counts(places[end.node], end.samples, end.events)
    finally:
        free(places)
    return result


def running_images(Stacks stacks not None, bytes roles not None):
    check_length(stacks, roles)
    cdef bytearray is_running = bytearray(len(stacks.table))
    cdef Py_ssize_t anon = stacks.numbers.get(ANON, -1)
    cdef size_t index
    cdef int32_t parent
    for index in range(stacks.count):
        parent = stacks.links[index].parent
        if parent >= 0 and frame_of(stacks, parent).image == anon:  # It may be a trampoline.
            parent = stacks.links[parent].parent
        if role_of(stacks, roles, parent) == PYTHON and role_of(stacks, roles, index) == NATIVE:
            is_running[frame_of(stacks, index).image] = 1
    return {image for image, flag in zip(stacks.table, is_running) if flag} - {ANON, UNKNOWN}


def without_python(Stacks stacks not None, bytes roles not None):
    check_length(stacks, roles)
    cdef Stacks result = Stacks()
    cdef int32_t *places = <int32_t *>zeroed(stacks.count + 1, sizeof(int32_t))
    cdef Py_ssize_t unknown = stacks.numbers.get(UNKNOWN, -1)
    cdef size_t index
    cdef int32_t parent
    cdef uint8_t role
    cdef const End *end
    try:
        for index in range(stacks.count):
            parent, role = stacks.links[index].parent, role_of(stacks, roles, index)
            places[index] = place_of(places, parent)
            if role != PYTHON and role != REMARK and not (
                frame_of(stacks, index).image == unknown
                and role_of(stacks, roles, parent) == PYTHON
            ):
                places[index] = copy(result, stacks, places[index], index)
        for end in stacks.ends[:stacks.end_count]:
            parent = place_of(places, stacks.links[end.node].parent)
            result.add_counts(copy(result, stacks, parent, end.node), end.samples, end.events)
    finally:
        free(places)
    return result


cdef void mark_stacks(Stacks stacks, const uint8_t *roles, uint8_t *marks) noexcept:
    cdef Py_ssize_t index
    cdef int32_t parent
    cdef const End *end
    for index in range(<Py_ssize_t>stacks.count):
        parent = stacks.links[index].parent
        if role_of(stacks, roles, index) == PYTHON or (parent >= 0 and marks[parent]):
            marks[index] = HAS_PYTHON
    for end in stacks.ends[:stacks.end_count]:
        marks[end.node] |= ENDS_WITH if marks[end.node] & HAS_PYTHON else ENDS_WITHOUT
    for index in range(<Py_ssize_t>stacks.count - 1, -1, -1):
        if stacks.links[index].parent >= 0:
            marks[stacks.links[index].parent] |= marks[index] & (ENDS_WITH | ENDS_WITHOUT)


def without_interpreter(Stacks stacks not None, bytes roles not None):
    check_length(stacks, roles)
    cdef Stacks result = Stacks()
    # A node has one place for its stacks that stay as they are, and one for the others.
    cdef int32_t *plain = <int32_t *>zeroed(stacks.count + 1, 2 * sizeof(int32_t) + 1)
    cdef int32_t *bare = plain + stacks.count
    cdef uint8_t *marks = <uint8_t *>(bare + stacks.count)
    cdef Py_ssize_t unknown = stacks.numbers.get(UNKNOWN, -1)
    cdef size_t index
    cdef int32_t parent, place
    cdef uint8_t role, above
    cdef const End *end
    try:
        mark_stacks(stacks, roles, marks)
        for index in range(stacks.count):
            parent, role = stacks.links[index].parent, role_of(stacks, roles, index)
            above = role_of(stacks, roles, parent)
            plain[index], bare[index] = place_of(plain, parent), place_of(bare, parent)
            if marks[index] & ENDS_WITHOUT and role != REMARK:
                plain[index] = copy(result, stacks, plain[index], index)
            if not marks[index] & ENDS_WITH or role == REMARK or role == TRAMPOLINE:
                continue
            if role == PYTHON or above == PYTHON or parent == WHOLE_ROOT or (
                role == NATIVE and above != TRAMPOLINE
            ):
                bare[index] = copy(result, stacks, bare[index], index)
            if above == PYTHON and frame_of(stacks, index).image == unknown:
                # The Python frame replaces the first, and the second shows that some are missing.
                bare[index] = copy(result, stacks, bare[index], index)
        for end in stacks.ends[:stacks.end_count]:
            place, parent = bare[end.node], stacks.links[end.node].parent
            if not marks[end.node] & HAS_PYTHON:
                place = plain[end.node]
            elif place == place_of(bare, parent):
                place = result.child(place, result.number_of(LEFT_OUT), 0)
                place = copy(result, stacks, place, end.node)
            result.add_counts(place, end.samples, end.events)
    finally:
        free(plain)
    return result


def samples_by_python_frame(Stacks stacks not None, bytes roles not None):
    check_length(stacks, roles)
    # For each node: its innermost Python frame, and how many frames it lies beneath that one.
    cdef int32_t *owners = <int32_t *>zeroed(stacks.count + 1, 2 * sizeof(int32_t))
    cdef int32_t *distances = owners + stacks.count
    cdef dict found = {}
    cdef size_t index
    cdef int32_t parent
    cdef uint8_t role
    cdef const End *end
    try:
        for index in range(stacks.count):
            parent, role = stacks.links[index].parent, role_of(stacks, roles, index)
            if role == PYTHON or role == REMARK:
                owners[index] = stacks.links[index].frame
            elif parent < 0 or (role == NATIVE and distances[parent]):
                owners[index], distances[index] = -1, 1
            else:
                owners[index], distances[index] = owners[parent], distances[parent] + 1
        for end in stacks.ends[:stacks.end_count]:
            if owners[end.node] >= 0:
                key = owners[end.node], distances[end.node]
                samples, events = found.get(key, (0, 0))
                found[key] = samples + end.samples, events + end.events
    finally:
        free(owners)
    return found
