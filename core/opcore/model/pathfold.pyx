"""Folds a function over the path to each node of a tree, as a finite automaton."""

cimport cython
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free

from opcore.model.prefixtree cimport Node, PrefixTree, grown


@cython.final
cdef class PathFold:
    cdef PrefixTree tree
    cdef object step, class_of
    cdef list states
    cdef dict state_numbers, class_numbers
    # The number of each frame's class, or None until it is needed.
    cdef list classes
    # A node of this is a state and a class, and `targets` has the state that they lead to.
    cdef PrefixTree transitions
    cdef list targets
    cdef int32_t *of_node
    cdef size_t count, capacity

    def __cinit__(self, PrefixTree tree not None, start, step, class_of):
        self.tree, self.step, self.class_of = tree, step, class_of
        self.states, self.state_numbers = [start], {start: 0}
        self.classes, self.class_numbers = [], {}
        self.transitions, self.targets = PrefixTree(), []

    def __dealloc__(self):
        free(self.of_node)

    cdef int32_t follow(self, int32_t state, uint32_t frame) except -1:
        while len(self.classes) <= frame:
            self.classes.append(None)
        if self.classes[frame] is None:
            known = self.class_numbers
            self.classes[frame] = known.setdefault(self.class_of(frame), len(known))
        # States are negative here, since a parent from 0 up would be a node.
        cdef Py_ssize_t transition = self.transitions.intern(-2 - state, self.classes[frame])
        if transition == len(self.targets):
            self.targets.append(None)
        if self.targets[transition] is None:
            target = self.step(self.states[state], frame)
            if self.state_numbers.setdefault(target, len(self.states)) == len(self.states):
                self.states.append(target)
            self.targets[transition] = self.state_numbers[target]
        return self.targets[transition]

    cdef int catch_up(self) except -1:
        cdef Node node
        cdef int32_t above
        if self.tree.count > self.capacity:
            self.of_node = <int32_t *>grown(
                self.of_node, &self.capacity, self.tree.count, sizeof(int32_t)
            )
        while self.count < self.tree.count:
            node = self.tree.links[self.count]
            above = self.of_node[node.parent] if node.parent >= 0 else 0
            self.of_node[self.count] = self.follow(above, node.frame)
            self.count += 1
        return 0

    def __getitem__(self, Py_ssize_t node):
        if not 0 <= node < <Py_ssize_t>self.tree.count:
            raise IndexError("there is no such node")
        self.catch_up()
        return self.states[self.of_node[node]]

    def scatter(self, code_of, places, bytearray codes not None):
        cdef size_t node
        self.catch_up()
        cdef bytes of_state = bytes([code_of(state) for state in self.states])
        cdef bytes packed = bytes(places)
        if len(packed) != self.count * sizeof(int32_t):
            raise ValueError("each node needs a place")
        cdef const int32_t *place = <const int32_t *><const char *>packed
        cdef const char *code = of_state
        cdef char *target = codes
        cdef Py_ssize_t size = len(codes)
        for node in range(self.count):
            if not 0 <= place[node] < size:
                raise IndexError("there is no such place")
            target[place[node]] = code[self.of_node[node]]
