"""The tree that stacks make once their frames have names."""

cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport Node, PrefixTree, grown, zeroed
from opcore.model.stacks cimport ARC_ROOT, TRUNCATED_ROOT, WHOLE_ROOT, End, Frame, Stacks

from opcore.model.frames import SymbolicFunction


@cython.final
cdef class Column:
    cdef PrefixTree tree
    cdef bint is_parents

    def __cinit__(self, PrefixTree tree not None, bint is_parents):
        self.tree, self.is_parents = tree, is_parents

    def __len__(self):
        return self.tree.count

    def __getitem__(self, Py_ssize_t node):
        if not 0 <= node < <Py_ssize_t>self.tree.count:
            raise IndexError("there is no such node")
        if self.is_parents:
            return self.tree.links[node].parent
        return self.tree.links[node].frame

    def __iter__(self):
        cdef size_t node
        for node in range(self.tree.count):
            if self.is_parents:
                yield self.tree.links[node].parent
            else:
                yield self.tree.links[node].frame


@cython.final
cdef class Chains:
    # This numbers the frames, and has no stacks.
    cdef Stacks frames
    cdef list chains
    # For each frame, the one number in its chain, or -1. That spares most frames a Python object.
    cdef int32_t *alone
    cdef size_t capacity

    def __cinit__(self):
        self.frames, self.chains = Stacks(), []

    def __dealloc__(self):
        free(self.alone)

    cdef Py_ssize_t index_of(self, uint32_t image, uint64_t offset, look_up) except -1:
        cdef size_t index = self.frames.frame_of(image, offset), next = len(self.chains)
        cdef tuple chain
        cdef Frame frame
        while next <= index:
            frame = self.frames.frames[next]
            chain = look_up(self.frames.table[frame.image], frame.offset)
            if next >= self.capacity:
                self.alone = <int32_t *>grown(self.alone, &self.capacity, next + 1, sizeof(int32_t))
            self.alone[next] = chain[0] if len(chain) == 1 else -1
            self.chains.append(chain)
            next += 1
        return index


@cython.final
cdef class NamedTree(PrefixTree):
    cdef bint folds
    cdef readonly set recursive

    def __cinit__(self, *, bint folds=False):
        self.folds, self.recursive = folds, set()

    @property
    def parents(self):
        return Column(self, True)

    @property
    def frame_numbers(self):
        return Column(self, False)

    cdef int check(self, Py_ssize_t node) except -1:
        if not WHOLE_ROOT <= node < <Py_ssize_t>self.count:
            raise IndexError("there is no such node")
        return 0

    cdef int32_t start_of(self, int32_t node, tuple chain) except -2:
        """Where the chain starts, if the way to this node ends with it. Otherwise -1."""
        cdef int32_t start = -1
        for number in reversed(chain):
            if node < 0 or self.links[node].frame != <uint32_t>number:
                return -1
            start, node = node, self.links[node].parent
        return start

    cdef int32_t follow(self, int32_t node, tuple chain) except -2:
        cdef int32_t start
        if self.folds and node >= 0 and chain:
            # Only a repetition is left out, so that each frame keeps all the stacks that have it.
            start = self.start_of(node, chain)
            if start >= 0:
                self.recursive.add(start)
                return node
            if self.links[node].frame == <uint32_t>chain[0]:
                self.recursive.add(node)
                chain = chain[1:]
        for number in chain:
            node = self.intern(node, number)
        return node

    def descend(self, Py_ssize_t node, tuple chain not None):
        self.check(node)
        return self.follow(node, chain)

    def path(self, Py_ssize_t node):
        cdef list numbers = []
        self.check(node)
        while node >= 0:
            numbers.append(self.links[node].frame)
            node = self.links[node].parent
        return numbers

    def under(self, numbers):
        cdef bytearray found = bytearray(self.count)
        cdef size_t index
        cdef Node node
        for index in range(self.count):
            node = self.links[index]
            found[index] = (node.parent >= 0 and found[node.parent]) or node.frame in numbers
        return found

    def graft(
        self, Stacks stacks not None, look_up, Chains chains not None, truncated_root, new_parents
    ):
        cdef int32_t *places = <int32_t *>zeroed(
            stacks.count + stacks.frame_count + len(stacks.table), sizeof(int32_t)
        )
        # For each stored frame, 1 more than its index in `chains`; for each image, its number.
        cdef int32_t *known = places + stacks.count
        cdef int32_t *images = known + stacks.frame_count
        cdef Py_ssize_t chain
        cdef bint has_new_parents = bool(new_parents)
        cdef bytes symbolic = bytes([type(entry) is SymbolicFunction for entry in stacks.table])
        cdef const char *is_symbolic = symbolic
        cdef list found = []
        cdef int32_t above
        cdef size_t index, next_end = 0
        cdef Node stored
        cdef Frame frame
        cdef bint is_replaced
        cdef End end
        try:
            stacks.sort_ends()
            for index, entry in enumerate(stacks.table):
                images[index] = chains.frames.number_of(entry)
            for index in range(stacks.count):
                stored, end = stacks.links[index], End(index, 0, 0)
                if next_end < stacks.end_count and stacks.ends[next_end].node == end.node:
                    end = stacks.ends[next_end]
                    next_end += 1
                above = places[stored.parent] if stored.parent >= 0 else stored.parent
                places[index] = above
                if above == ARC_ROOT:
                    continue
                if above == TRUNCATED_ROOT:
                    above = self.intern(WHOLE_ROOT, truncated_root())
                if has_new_parents and index in new_parents:
                    above = places[index] = new_parents[index](above)
                frame = stacks.frames[stored.frame]
                is_replaced = (
                    stored.parent >= 0
                    and is_symbolic[stacks.frames[stacks.links[stored.parent].frame].image]
                    and not is_symbolic[frame.image]
                )
                if not is_replaced:
                    if not known[stored.frame]:
                        chain = chains.index_of(images[frame.image], frame.offset, look_up)
                        known[stored.frame] = chain + 1
                    chain = known[stored.frame] - 1
                    if chains.alone[chain] >= 0 and not self.folds:
                        places[index] = self.intern(above, chains.alone[chain])
                    else:
                        places[index] = self.follow(above, chains.chains[chain])
                if end.samples:
                    found.append((above, places[index], frame.offset, end.samples, end.events))
        finally:
            free(places)
        return found

    def copy_under(self, Py_ssize_t top, NamedTree other not None, list numbers not None):
        cdef size_t index, count = other.count
        cdef bytearray packed = bytearray(count * sizeof(int32_t))
        cdef int32_t *places = <int32_t *><char *>packed
        cdef Node node
        self.check(top)
        for index in range(count):
            node = other.links[index]
            places[index] = self.intern(
                top if node.parent < 0 else places[node.parent], numbers[node.frame]
            )
        return memoryview(packed).cast("i")
