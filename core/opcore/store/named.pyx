"""The tree that stacks make once their frames have names. It is here since it reads `Stacks` in C."""

cimport cython
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free, malloc

from opcore.store.stacks cimport ARC_ROOT, TRUNCATED_ROOT, WHOLE_ROOT, Node, Stacks


@cython.final
cdef class NamedTree:
    cdef Stacks nodes  # The offset of each is its frame's number.
    cdef bint folds
    cdef readonly list parents
    cdef readonly list frame_numbers
    cdef readonly set recursive

    def __cinit__(self, *, bint folds=False):
        self.nodes, self.folds = Stacks(), folds
        self.parents, self.frame_numbers, self.recursive = [], [], set()

    cdef int check(self, Py_ssize_t node) except -1:
        if not WHOLE_ROOT <= node < <Py_ssize_t>self.nodes.count:
            raise IndexError("there is no such node")
        return 0

    cdef int32_t child(self, int32_t parent, number) except -1:
        cdef size_t count = self.nodes.count
        cdef int32_t node = self.nodes.child(parent, 0, number)
        if self.nodes.count > count:
            self.parents.append(parent)
            self.frame_numbers.append(number)
        return node

    cdef int32_t start_of(self, int32_t node, tuple chain) except -2:
        """Where the chain starts, if the way to this node ends with it. Otherwise -1."""
        cdef int32_t start = -1
        for number in reversed(chain):
            if node < 0 or self.nodes.items[node].offset != <uint64_t>number:
                return -1
            start, node = node, self.nodes.items[node].parent
        return start

    cdef int32_t follow(self, int32_t node, tuple chain) except -2:
        cdef int32_t start
        if self.folds and node >= 0:
            # Only a repetition is left out, so that each frame keeps all the stacks that have it.
            start = self.start_of(node, chain)
            if start >= 0:
                self.recursive.add(start)
                return node
            if self.nodes.items[node].offset == <uint64_t>chain[0]:
                self.recursive.add(node)
                chain = chain[1:]
        for number in chain:
            node = self.child(node, number)
        return node

    def descend(self, Py_ssize_t node, tuple chain not None):
        self.check(node)
        return self.follow(node, chain)

    def graft(self, Stacks stacks not None, list known not None, look_up, truncated_root):
        cdef int32_t *places = <int32_t *>malloc((stacks.count + 1) * sizeof(int32_t))
        cdef int32_t above
        cdef size_t index
        cdef Node stored
        cdef list ends = []
        if places == NULL:
            raise MemoryError
        try:
            for index in range(stacks.count):
                stored = stacks.items[index]
                above = places[index] = places[stored.parent] if stored.parent >= 0 else stored.parent
                if above == ARC_ROOT:
                    continue
                if above == TRUNCATED_ROOT:
                    above = self.child(WHOLE_ROOT, truncated_root())
                offset = stored.offset
                chain = (<dict?>known[stored.image]).get(offset)
                places[index] = self.follow(above, chain or look_up(stacks.images[stored.image], offset))
                if stored.samples:
                    ends.append((above, places[index], offset, stored.samples, stored.events))
        finally:
            free(places)
        return ends
