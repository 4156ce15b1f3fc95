"""Inclusive sums over a tree of named frames, in 12 bytes a node and without recursion."""

cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport PrefixTree, grown, zeroed

cdef enum:
    NONE = -1

# A node that merely passes on the counts of one child shares that child's sum.
ctypedef struct Sum:
    int32_t owner
    uint64_t samples
    uint64_t events

# Nodes are counted from 1 here, so that 0 is both the parent of the roots and the end of a list.
ctypedef struct Branch:
    uint32_t first_child
    uint32_t next_sibling
    uint32_t sum

# A distinct pair of frames that a walk has met.
ctypedef struct Pair:
    uint32_t label
    uint64_t samples
    uint64_t events


@cython.final
cdef class Subtrees:
    cdef PrefixTree tree
    cdef size_t count
    cdef Branch *branches
    cdef Sum *sums

    def __cinit__(self, PrefixTree tree not None, list ends not None):
        cdef Py_ssize_t node, parent
        cdef uint32_t own, above, used = 0
        cdef uint64_t samples, events
        self.tree, self.count = tree, tree.count
        self.branches = <Branch *>zeroed(self.count + 1, sizeof(Branch))
        # One for each end, and one for each fork, of which there are fewer.
        self.sums = <Sum *>zeroed(2 * len(ends) + 1, sizeof(Sum))
        for node, samples, events in ends:
            if not 0 <= node < <Py_ssize_t>self.count:
                raise IndexError("there is no such node")
            if samples:
                if not self.branches[node + 1].sum:
                    self.branches[node + 1].sum = used = used + 1
                    self.sums[used].owner = node + 1
                self.sums[self.branches[node + 1].sum].samples += samples
                self.sums[self.branches[node + 1].sum].events += events
        for node in range(self.count, 0, -1):
            own, parent = self.branches[node].sum, tree.links[node - 1].parent + 1
            if not own:
                continue
            self.branches[node].next_sibling = self.branches[parent].first_child
            self.branches[parent].first_child = node
            above = self.branches[parent].sum
            if not above:
                self.branches[parent].sum = own
                continue
            if self.sums[above].owner != parent:
                self.branches[parent].sum = used = used + 1
                self.sums[used] = Sum(parent, self.sums[above].samples, self.sums[above].events)
                above = used
            self.sums[above].samples += self.sums[own].samples
            self.sums[above].events += self.sums[own].events

    def __dealloc__(self):
        free(self.branches)
        free(self.sums)

    cdef tuple part(self, uint32_t node):
        cdef const Sum *total = &self.sums[self.branches[node].sum]
        return node - 1, total.samples, total.events

    def children(self, Py_ssize_t node):
        cdef list found = []
        if not NONE <= node < <Py_ssize_t>self.count:
            raise IndexError("there is no such node")
        cdef uint32_t child = self.branches[node + 1].first_child
        while child:
            found.append(self.part(child))
            child = self.branches[child].next_sibling
        return found

    def outermost(self, numbers):
        cdef list found = []
        cdef uint32_t node = self.branches[0].first_child
        while node:
            if self.tree.links[node - 1].frame in numbers:
                found.append(self.part(node))
            elif self.branches[node].first_child:
                node = self.branches[node].first_child
                continue
            while node and not self.branches[node].next_sibling:
                node = self.tree.links[node - 1].parent + 1
            node = self.branches[node].next_sibling
        return found

    def totals(self, label_of, bytes inlined=None):
        cdef PrefixTree met = PrefixTree()  # Its nodes are the distinct pairs.
        cdef dict labels = {}
        cdef Pair *pairs = NULL
        cdef uint32_t *depths = NULL  # For each label, how many nodes on the path have it.
        cdef uint32_t *path = NULL  # The label of each node on the path.
        cdef size_t pair_capacity = 0, label_capacity = 0, path_capacity = 0, length = 0, known
        cdef uint32_t frame, label, node = self.branches[0].first_child
        cdef int32_t other, index
        try:
            while node:
                frame, other = self.tree.links[node - 1].frame, self.tree.links[node - 1].parent
                if inlined is not None:
                    other = node - 1
                    while (
                        inlined[self.tree.links[other].frame] and self.tree.links[other].parent >= 0
                    ):
                        other = self.tree.links[other].parent
                other = NONE if other < 0 else <int32_t>self.tree.links[other].frame
                known = met.count
                index = met.intern(-3 - other, frame)  # Below -1, a parent is just a key.
                if met.count > known:
                    if known == pair_capacity:
                        pairs = <Pair *>grown(pairs, &pair_capacity, known + 1, sizeof(Pair))
                    known = len(labels)
                    if known == label_capacity:
                        depths = <uint32_t *>grown(
                            depths, &label_capacity, known + 1, sizeof(uint32_t)
                        )
                    depths[known] = 0
                    pairs[index] = Pair(labels.setdefault(label_of(other, frame), known), 0, 0)
                label = pairs[index].label
                if depths[label] == 0:
                    pairs[index].samples += self.sums[self.branches[node].sum].samples
                    pairs[index].events += self.sums[self.branches[node].sum].events
                if self.branches[node].first_child:
                    if length == path_capacity:
                        path = <uint32_t *>grown(path, &path_capacity, length + 1, sizeof(uint32_t))
                    path[length] = label
                    length += 1
                    depths[label] += 1
                    node = self.branches[node].first_child
                    continue
                while length and not self.branches[node].next_sibling:
                    length -= 1
                    depths[path[length]] -= 1
                    node = self.tree.links[node - 1].parent + 1
                node = self.branches[node].next_sibling
            listed, found = list(labels), []
            for index in range(met.count):
                if pairs[index].samples:
                    found.append((
                        listed[pairs[index].label], -3 - met.links[index].parent,
                        met.links[index].frame, pairs[index].samples, pairs[index].events,
                    ))
            return found
        finally:
            free(pairs)
            free(depths)
            free(path)
