"""The tree that stacks make once their frames have names."""

cimport cython
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport Node, PrefixTree, zeroed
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

    def graft(self, Stacks stacks not None, look_up, truncated_root, dict new_parents=None):
        cdef int32_t *places = <int32_t *>zeroed(stacks.count, sizeof(int32_t))
        cdef list chains = [None] * stacks.frame_count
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
                if new_parents and index in new_parents:
                    above = places[index] = new_parents[index](above)
                frame = stacks.frames[stored.frame]
                is_replaced = (
                    stored.parent >= 0
                    and is_symbolic[stacks.frames[stacks.links[stored.parent].frame].image]
                    and not is_symbolic[frame.image]
                )
                if not is_replaced:
                    if chains[stored.frame] is None:
                        chains[stored.frame] = look_up(stacks.table[frame.image], frame.offset)
                    places[index] = self.follow(above, chains[stored.frame])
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
