"""Call stacks with their counts, as a tree in which stacks share their outer frames."""

from libc.stdint cimport int8_t, uint8_t
from libc.stdlib cimport free, qsort

from opcore.model.prefixtree cimport Node, grown, hash_of, zeroed
from opcore.model.varint cimport MAX_VARINT_BYTES, get_varint, put_varint

from opcore.model.frames import SymbolicFunction

WHOLE, TRUNCATED, ARC = WHOLE_ROOT, TRUNCATED_ROOT, ARC_ROOT

# The marks of `through`.
cdef enum:
    IN_AN_ARC = 1
    PASSES = 2
    NEEDED = 4


cdef inline uint32_t *slot_of(Stacks self, uint32_t image, uint64_t offset) noexcept:
    cdef size_t index = hash_of(offset, image) & self.frame_mask
    cdef const Frame *frame
    while self.frame_slots[index]:
        frame = &self.frames[self.frame_slots[index] - 1]
        if frame.offset == offset and frame.image == image:
            break
        index = (index + 1) & self.frame_mask
    return &self.frame_slots[index]


cdef int by_node(const void *one, const void *other) noexcept nogil:
    return (<const End *>one).node - (<const End *>other).node


cdef inline size_t put(uint8_t *out, size_t size, uint64_t value) noexcept:
    """Write a varint at `size`, and return the new size. Without `out`, only measure it."""
    cdef uint8_t scratch[MAX_VARINT_BYTES]
    cdef uint8_t *start = out + size if out else scratch
    return size + (put_varint(start, value) - start)


cdef inline object image_of(entry):
    return entry.image if type(entry) is SymbolicFunction else entry


cdef int check_innermost(Stacks self, uint32_t frame) except -1:
    """Refuse a symbolic frame as a stack's last, as its line would be taken for an offset."""
    if type(self.table[self.frames[frame].image]) is SymbolicFunction:
        raise ValueError("a stack ends in a symbolic frame")
    return 0


cdef class Stacks(PrefixTree):
    def __cinit__(self):
        self.table, self.numbers = [], {}

    def __dealloc__(self):
        free(self.frames)
        free(self.frame_slots)
        free(self.ends)

    cdef Py_ssize_t number_of(self, image) except -1:
        number = self.numbers.setdefault(image, len(self.table))
        if number == len(self.table):
            self.table.append(image)
        return number

    cdef Py_ssize_t frame_of(self, uint32_t image, uint64_t offset) except -1:
        """Return the number of that frame, which is added if it is new."""
        cdef size_t index, mask = 15
        cdef uint32_t *slot
        if 2 * self.frame_count >= self.frame_mask:
            while mask <= 2 * self.frame_count:
                mask = 2 * mask + 1
            slot = <uint32_t *>zeroed(mask + 1, sizeof(uint32_t))
            free(self.frame_slots)
            self.frame_slots, self.frame_mask = slot, mask
            for index in range(self.frame_count):
                slot_of(self, self.frames[index].image, self.frames[index].offset)[0] = index + 1
        slot = slot_of(self, image, offset)
        if slot[0] == 0:
            if self.frame_count == self.frame_capacity:
                self.frames = <Frame *>grown(
                    self.frames, &self.frame_capacity, self.frame_count + 1, sizeof(Frame)
                )
            self.frames[self.frame_count] = Frame(offset, image)
            self.frame_count += 1
            slot[0] = self.frame_count
        return slot[0] - 1

    cdef Py_ssize_t child(self, int32_t parent, uint32_t image, uint64_t offset) except -1:
        """Return the index of that node, which is added if it is new."""
        return self.intern(parent, self.frame_of(image, offset))

    cdef int add_counts(self, int32_t node, uint64_t samples, uint64_t events) except -1:
        if not (samples or events):
            return 0
        if self.end_count == self.end_capacity:
            self.sort_ends()  # This merges repeats, which may make room.
            if 4 * self.end_count >= 3 * self.end_capacity:
                self.ends = <End *>grown(
                    self.ends, &self.end_capacity, 2 * self.end_count + 1, sizeof(End)
                )
        if self.end_count and node <= self.ends[self.end_count - 1].node:
            self.is_unsorted = True
        self.ends[self.end_count] = End(node, samples, events)
        self.end_count += 1
        return 0

    cdef int sort_ends(self) except -1:
        cdef size_t index, last = 0
        if not self.is_unsorted:
            return 0
        qsort(self.ends, self.end_count, sizeof(End), by_node)
        for index in range(1, self.end_count):
            if self.ends[index].node == self.ends[last].node:
                self.ends[last].samples += self.ends[index].samples
                self.ends[last].events += self.ends[index].events
            else:
                last += 1
                self.ends[last] = self.ends[index]
        self.end_count, self.is_unsorted = last + 1, False
        return 0

    cdef int graft(self, Stacks other, list images) except -1:
        """Add the other tree, with these in place of its images."""
        cdef size_t index, count = other.count
        cdef int32_t *places = <int32_t *>zeroed(
            count + other.frame_count + len(images), sizeof(int32_t)
        )
        cdef int32_t *frames = places + count
        cdef int32_t *numbers = frames + other.frame_count
        cdef Node node
        cdef End end
        try:
            other.sort_ends()
            for index, image in enumerate(images):
                numbers[index] = self.number_of(image)
            for index in range(other.frame_count):
                frames[index] = self.frame_of(
                    numbers[other.frames[index].image], other.frames[index].offset
                )
            self.reserve(count)
            for index in range(count):
                node = other.links[index]
                places[index] = self.intern(
                    node.parent if node.parent < 0 else places[node.parent], frames[node.frame]
                )
            for index in range(other.end_count):
                end = other.ends[index]
                self.add_counts(places[end.node], end.samples, end.events)
        finally:
            free(places)
        return 0

    @property
    def images(self):
        return list(dict.fromkeys([image_of(entry) for entry in self.table]))

    @property
    def has_symbolic_frames(self):
        return SymbolicFunction in map(type, self.table)

    @property
    def has_symbolic_ends(self):
        cdef bytes symbolic = bytes([type(entry) is SymbolicFunction for entry in self.table])
        cdef const char *is_symbolic = symbolic
        cdef const End *end
        cdef int32_t parent
        for end in self.ends[:self.end_count if 1 in symbolic else 0]:
            parent = self.links[end.node].parent
            if parent >= 0 and is_symbolic[self.frames[self.links[parent].frame].image]:
                return True
        return False

    def distinct_frames(self):
        cdef const Frame *frame
        cdef list found = []
        for frame in self.frames[:self.frame_count]:
            found.append((self.table[frame.image], frame.offset))
        return found

    @staticmethod
    def frames_of(trees):
        cdef Stacks tree, joined = Stacks()
        cdef const Frame *frame
        cdef list numbers
        for tree in trees:
            numbers = [joined.number_of(entry) for entry in tree.table]
            for frame in tree.frames[:tree.frame_count]:
                joined.frame_of(numbers[frame.image], frame.offset)
        return joined.distinct_frames()

    def add(self, Stacks other not None):
        if other is self:  # Its counts would move while they are read.
            other = self.renamed(lambda image: image)
        self.graft(other, other.table)

    def renamed(self, rename):
        cdef Stacks result = Stacks()
        cdef list table = [
            entry._replace(image=rename(entry.image))
            if type(entry) is SymbolicFunction
            else rename(entry)
            for entry in self.table
        ]
        result.graft(self, table)
        return result

    def add_stack(self, frames, uint64_t samples, uint64_t events, int root=WHOLE_ROOT):
        cdef int32_t place = root
        if not ARC_ROOT <= root < 0:
            raise ValueError("there is no such root")
        for image, offset in frames:
            place = self.intern(place, self.frame_of(self.number_of(image), offset))
        if place < 0:
            raise ValueError("a stack must have a frame")
        check_innermost(self, self.links[place].frame)
        self.add_counts(place, samples, events)

    def nodes(self):
        cdef const Node *node
        cdef const End *end
        cdef list found = []
        for node in self.links[:self.count]:
            found.append(
                (node.parent, self.frames[node.frame].image, self.frames[node.frame].offset, 0, 0)
            )
        self.sort_ends()
        for end in self.ends[:self.end_count]:
            found[end.node] = (*found[end.node][:3], end.samples, end.events)
        return found

    def innermost(self):
        cdef const End *end
        cdef list found = []
        self.sort_ends()
        for end in self.ends[:self.end_count]:
            if end.samples:
                found.append(
                    (self.frames[self.links[end.node].frame].offset, end.samples, end.events)
                )
        return found

    def through(self, is_wanted):
        cdef bytes wanted = bytes([bool(is_wanted(image_of(entry))) for entry in self.table])
        cdef const uint8_t *is_in = wanted
        cdef Stacks result = Stacks()
        cdef int32_t *places = <int32_t *>zeroed(self.count, sizeof(int32_t) + 1)
        cdef uint8_t *marks = <uint8_t *>(places + self.count)
        cdef Py_ssize_t index
        cdef Node node
        cdef Frame frame
        cdef const End *end
        try:
            self.sort_ends()
            for index in range(self.count):
                node = self.links[index]
                if node.parent < 0:
                    marks[index] = IN_AN_ARC if node.parent == ARC_ROOT else 0
                else:
                    marks[index] = marks[node.parent]
                if is_in[self.frames[node.frame].image] and not marks[index]:
                    marks[index] = PASSES
            # The frames of the other stacks must not come along, even without their counts.
            for end in self.ends[:self.end_count]:
                index = end.node if end.samples and marks[end.node] & PASSES else -1
                while index >= 0 and not marks[index] & NEEDED:
                    marks[index] |= NEEDED
                    index = self.links[index].parent
            for index in range(self.count):
                if marks[index] & NEEDED:
                    node = self.links[index]
                    frame = self.frames[node.frame]
                    places[index] = result.intern(
                        node.parent if node.parent < 0 else places[node.parent],
                        result.frame_of(result.number_of(self.table[frame.image]), frame.offset),
                    )
            for end in self.ends[:self.end_count]:
                if marks[end.node] == PASSES | NEEDED:
                    result.add_counts(places[end.node], end.samples, end.events)
        finally:
            free(places)
        return result

    def samples_by_root(self):
        cdef uint64_t sums[3]
        cdef int32_t parent
        cdef size_t index
        cdef const End *end
        self.sort_ends()
        cdef int8_t *roots = <int8_t *>zeroed(self.count, 1)
        sums[:] = [0, 0, 0]
        for index in range(self.count):
            parent = self.links[index].parent
            roots[index] = parent if parent < 0 else roots[parent]
        for end in self.ends[:self.end_count]:
            sums[-1 - roots[end.node]] += end.samples
        free(roots)
        return {root: sums[-1 - root] for root in (WHOLE, TRUNCATED, ARC) if sums[-1 - root]}

    def counts(self):
        cdef const End *end
        cdef Frame frame
        cdef int32_t place
        cdef dict found = {}
        self.sort_ends()
        for end in self.ends[:self.end_count]:
            if end.samples:
                frames, place = [], end.node
                while place >= 0:
                    frame = self.frames[self.links[place].frame]
                    frames.append((self.table[frame.image], frame.offset))
                    place = self.links[place].parent
                found[place, tuple(reversed(frames))] = end.samples, end.events
        return found

    cdef size_t write(self, unsigned char *out, const uint32_t *images) noexcept:
        """Write the stored form, and return its size. Without `out`, only measure it."""
        cdef const End *last = self.ends + self.end_count
        cdef const End *end
        cdef const Node *node
        cdef uint64_t value, period = 0
        cdef size_t index, size
        cdef int column
        for end in self.ends[:self.end_count]:
            if end.samples:
                period = end.events // end.samples
                break
        for end in self.ends[:self.end_count]:
            if end.events != end.samples * period:
                period = 0
                break
        size = put(out, put(out, 0, self.count), period)
        for node in self.links[:self.count]:
            value = -1 - node.parent if node.parent < 0 else node - self.links - node.parent + 2
            size = put(out, size, value)
        for node in self.links[:self.count]:
            size = put(out, size, images[self.frames[node.frame].image])
        for node in self.links[:self.count]:
            size = put(out, size, self.frames[node.frame].offset)
        for column in range(1 if period else 2):
            end = self.ends
            for index in range(self.count):
                value = 0
                if end != last and <size_t>end.node == index:
                    value = end.events if column else end.samples
                    end += 1
                size = put(out, size, value)
        return size

    def encode(self, dict numbers not None):
        cdef uint32_t *images = <uint32_t *>zeroed(len(self.table), sizeof(uint32_t))
        cdef uint8_t *out = NULL
        cdef size_t index
        try:
            self.sort_ends()
            for index, image in enumerate(self.table):
                images[index] = numbers.setdefault(image, len(numbers))
            out = <uint8_t *>zeroed(self.write(NULL, images), 1)
            return out[:self.write(out, images)]
        finally:
            free(images)
            free(out)

    @staticmethod
    def decode(bytes data not None, list images not None):
        cdef Stacks stacks = Stacks()
        cdef const uint8_t *position = data
        cdef const uint8_t *end = position + len(data)
        cdef const uint8_t *samples_position
        cdef uint64_t count, period, value, events, last = 0
        cdef size_t index
        position = get_varint(get_varint(position, end, &count), end, &period)
        if count > <size_t>len(data):
            raise ValueError("implausible number of frames")
        stacks.reserve(count)
        for index in range(count):
            position = get_varint(position, end, &value)
            if value > index + 2:
                raise ValueError("a frame has no caller")
            stacks.links[index].parent = -1 - value if value < 3 else index + 2 - value
        # Until its offset is read, a node holds its image in place of its frame.
        for index in range(count):
            position = get_varint(position, end, &value)
            if value >= <size_t>len(images):
                raise ValueError("a frame has no image")
            if index and value == last:
                stacks.links[index].frame = stacks.links[index - 1].frame
            else:
                stacks.links[index].frame, last = stacks.number_of(images[value]), value
        for index in range(count):
            position = get_varint(position, end, &value)
            stacks.links[index].frame = stacks.frame_of(stacks.links[index].frame, value)
        samples_position = position
        for index in range(count):
            position = get_varint(position, end, &value)
        for index in range(count):
            samples_position = get_varint(samples_position, end, &value)
            events = value * period
            if not period:
                position = get_varint(position, end, &events)
            if value or events:
                check_innermost(stacks, stacks.links[index].frame)
                stacks.add_counts(index, value, events)
        if position != end:
            raise ValueError("columns differ in length")
        stacks.count = count
        free(stacks.frame_slots)  # Most trees that are decoded are only read.
        stacks.frame_slots, stacks.frame_mask = NULL, 0
        return stacks

    def __eq__(self, other):
        return isinstance(other, Stacks) and self.counts() == other.counts()

    def __repr__(self):
        return f"Stacks({self.counts()})"
