"""Call stacks with their counts, as a tree in which stacks share their outer frames."""

from libc.stdint cimport INT32_MAX, int8_t, uint8_t
from libc.stdlib cimport calloc, free, malloc, realloc

from opcore.store.varint cimport MAX_VARINT_BYTES, get_varint, put_varint

import os

WHOLE, TRUNCATED, ARC = WHOLE_ROOT, TRUNCATED_ROOT, ARC_ROOT

cdef enum:
    COLUMNS = 5

# The marks of `through`.
cdef enum:
    IN_AN_ARC = 1
    PASSES = 2
    NEEDED = 4

# Random, since users choose the addresses.
cdef uint64_t seed = int.from_bytes(os.urandom(8), "little")


cdef inline uint32_t *slot_of(
    Stacks self, int32_t parent, uint32_t image, uint64_t offset
) noexcept:
    cdef uint64_t state = (seed ^ offset) * <uint64_t>0x9E3779B97F4A7C15ULL
    state ^= state >> 32 ^ (<uint64_t><uint32_t>parent << 24) ^ image
    cdef size_t index = (state * <uint64_t>0x9E3779B97F4A7C15ULL >> 32) & self.mask
    cdef const Node *node
    while self.slots[index]:
        node = &self.items[self.slots[index] - 1]
        if node.offset == offset and node.parent == parent and node.image == image:
            break
        index = (index + 1) & self.mask
    return &self.slots[index]


cdef class Stacks:
    def __cinit__(self):
        self.images, self.image_numbers = [], {}

    def __dealloc__(self):
        free(self.items)
        free(self.slots)

    cdef Py_ssize_t number_of(self, image) except -1:
        number = self.image_numbers.setdefault(image, len(self.images))
        if number == len(self.images):
            self.images.append(image)
        return number

    cdef int reserve(self, size_t count) except -1:
        cdef size_t capacity = max(count, 2 * self.capacity)
        cdef Node *moved
        if count > self.capacity:
            moved = <Node *>realloc(self.items, capacity * sizeof(Node)) if count < INT32_MAX else NULL
            if moved == NULL:
                raise MemoryError
            self.items, self.capacity = moved, capacity
        return 0

    cdef int index_all(self) except -1:
        """Leaves room in the index for one node more."""
        cdef size_t mask = max(self.mask, 15)
        cdef uint32_t *slots
        cdef const Node *node
        while mask < 2 * self.count:
            mask = 2 * mask + 1
        if mask != self.mask:
            slots = <uint32_t *>calloc(mask + 1, sizeof(uint32_t))
            if slots == NULL:
                raise MemoryError
            free(self.slots)
            self.slots, self.mask, self.indexed = slots, mask, 0
        while self.indexed < self.count:
            node = &self.items[self.indexed]
            self.indexed += 1
            slot_of(self, node.parent, node.image, node.offset)[0] = self.indexed
        return 0

    cdef Py_ssize_t child(self, int32_t parent, uint32_t image, uint64_t offset) except -1:
        """The index of that node, which is added if it is new."""
        self.index_all()
        cdef uint32_t *slot = slot_of(self, parent, image, offset)
        if slot[0] == 0:
            self.reserve(self.count + 1)
            self.items[self.count] = Node(parent, image, offset, 0, 0)
            self.count += 1
            slot[0] = self.indexed = self.count
        return slot[0] - 1

    cdef int graft(self, Stacks other, list images) except -1:
        """Add the other tree, with these in place of its images."""
        cdef size_t index, count = other.count
        cdef int32_t *places = <int32_t *>malloc((count + len(images) + 1) * sizeof(int32_t))
        cdef int32_t *numbers = places + count
        cdef Node node
        if places == NULL:
            raise MemoryError
        try:
            for index, image in enumerate(images):
                numbers[index] = self.number_of(image)
            for index in range(count):
                node = other.items[index]
                places[index] = self.child(
                    node.parent if node.parent < 0 else places[node.parent],
                    numbers[node.image], node.offset,
                )
                self.items[places[index]].samples += node.samples
                self.items[places[index]].events += node.events
        finally:
            free(places)
        return 0

    def add(self, Stacks other not None):
        self.graft(other, list(other.images))

    def renamed(self, rename):
        cdef Stacks result = Stacks()
        result.graft(self, [rename(image) for image in self.images])
        return result

    def add_stack(self, frames, uint64_t samples, uint64_t events, int root=WHOLE_ROOT):
        cdef int32_t place = root
        if not ARC_ROOT <= root < 0:
            raise ValueError("there is no such root")
        for image, offset in frames:
            place = self.child(place, self.number_of(image), offset)
        if place < 0:
            raise ValueError("a stack must have a frame")
        self.items[place].samples += samples
        self.items[place].events += events

    def nodes(self):
        cdef const Node *node
        cdef list found = []
        for node in self.items[:self.count]:
            found.append((node.parent, node.image, node.offset, node.samples, node.events))
        return found

    def through(self, is_wanted):
        cdef list wanted = [bool(is_wanted(image)) for image in self.images]
        cdef Stacks result = Stacks()
        cdef bytearray marks = bytearray(self.count)
        cdef Py_ssize_t index
        cdef Node node
        for index in range(self.count):
            node = self.items[index]
            if node.parent < 0:
                marks[index] = IN_AN_ARC if node.parent == ARC_ROOT else 0
            else:
                marks[index] = marks[node.parent]
            if wanted[node.image] and not marks[index]:
                marks[index] = PASSES
        # The frames of the other stacks must not come along, even without their counts.
        for index in reversed(range(self.count)):
            node = self.items[index]
            if node.samples and marks[index] & PASSES:
                marks[index] |= NEEDED
            if node.parent >= 0:
                marks[node.parent] |= marks[index] & NEEDED
        places = {}
        for index in range(self.count):
            node = self.items[index]
            if marks[index] & NEEDED:
                places[index] = place = result.child(
                    node.parent if node.parent < 0 else places[node.parent],
                    result.number_of(self.images[node.image]), node.offset,
                )
                if marks[index] & PASSES:
                    result.items[place].samples += node.samples
                    result.items[place].events += node.events
        return result

    def samples_by_root(self):
        cdef uint64_t sums[3]
        cdef int8_t *roots = <int8_t *>malloc(self.count + 1)
        cdef int32_t parent
        cdef size_t index
        if roots == NULL:
            raise MemoryError
        sums[:] = [0, 0, 0]
        for index in range(self.count):
            parent = self.items[index].parent
            roots[index] = parent if parent < 0 else roots[parent]
            sums[-1 - roots[index]] += self.items[index].samples
        free(roots)
        return {root: sums[-1 - root] for root in (WHOLE, TRUNCATED, ARC) if sums[-1 - root]}

    def counts(self):
        cdef const Node *node
        cdef int32_t place
        cdef dict found = {}
        for node in self.items[:self.count]:
            if node.samples:
                frames, place = [], node - self.items
                while place >= 0:
                    frames.append((self.images[self.items[place].image], self.items[place].offset))
                    place = self.items[place].parent
                found[place, tuple(reversed(frames))] = node.samples, node.events
        return found

    def encode(self, dict numbers not None):
        cdef list own = [numbers.setdefault(image, len(numbers)) for image in self.images]
        cdef uint8_t *start = <uint8_t *>malloc((self.count * COLUMNS + 2) * MAX_VARINT_BYTES)
        cdef uint64_t period = 0
        cdef const Node *node
        if start == NULL:
            raise MemoryError
        cdef uint8_t *out = put_varint(start, self.count)
        try:
            for node in self.items[:self.count]:
                if node.samples:
                    period = node.events // node.samples
                    break
            for node in self.items[:self.count]:
                if node.events != node.samples * period:
                    period = 0
                    break
            out = put_varint(out, period)
            for node in self.items[:self.count]:
                out = put_varint(
                    out, -1 - node.parent if node.parent < 0 else node - self.items - node.parent + 2
                )
            for node in self.items[:self.count]:
                out = put_varint(out, own[node.image])
            for node in self.items[:self.count]:
                out = put_varint(out, node.offset)
            for node in self.items[:self.count]:
                out = put_varint(out, node.samples)
            for node in self.items[:0 if period else self.count]:
                out = put_varint(out, node.events)
            return start[:out - start]
        finally:
            free(start)

    @staticmethod
    def decode(bytes data not None, list images not None):
        cdef Stacks stacks = Stacks()
        cdef const uint8_t *position = data
        cdef const uint8_t *end = position + len(data)
        cdef uint64_t count, period, value, last = 0
        cdef size_t index
        position = get_varint(get_varint(position, end, &count), end, &period)
        if count > <size_t>len(data):
            raise ValueError("implausible number of frames")
        stacks.reserve(count)
        for index in range(count):
            position = get_varint(position, end, &value)
            if value > index + 2:
                raise ValueError("a frame has no caller")
            stacks.items[index].parent = -1 - value if value < 3 else index + 2 - value
        for index in range(count):
            position = get_varint(position, end, &value)
            if value >= <size_t>len(images):
                raise ValueError("a frame has no image")
            if index and value == last:
                stacks.items[index].image = stacks.items[index - 1].image
            else:
                stacks.items[index].image, last = stacks.number_of(images[value]), value
        for index in range(count):
            position = get_varint(position, end, &stacks.items[index].offset)
        for index in range(count):
            position = get_varint(position, end, &stacks.items[index].samples)
            stacks.items[index].events = stacks.items[index].samples * period
        for index in range(0 if period else count):
            position = get_varint(position, end, &stacks.items[index].events)
        if position != end:
            raise ValueError("columns differ in length")
        stacks.count = count
        return stacks

    def __len__(self):
        return self.count

    def __eq__(self, other):
        return isinstance(other, Stacks) and self.counts() == other.counts()

    def __repr__(self):
        return f"Stacks({self.counts()})"
