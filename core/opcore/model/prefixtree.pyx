"""A prefix tree of frame numbers, small enough for stacks that are deep and seldom alike.

Such stacks make long chains, in which each node directly follows its parent. Those nodes are found
by looking there, so the hash index holds only the others: about one node for each stack.
"""

from libc.stdint cimport INT32_MAX, uint64_t
from libc.stdlib cimport calloc, free, realloc

import os

# Random, since users choose the addresses.
cdef uint64_t seed = int.from_bytes(os.urandom(8), "little")


cdef size_t hash_of(unsigned long long first, unsigned long long second) noexcept:
    cdef uint64_t state = (seed ^ first) * <uint64_t>0x9E3779B97F4A7C15ULL
    state ^= state >> 32 ^ second
    return state * <uint64_t>0x9E3779B97F4A7C15ULL >> 32


cdef void *grown(void *items, size_t *capacity, size_t count, size_t size) except NULL:
    """Reallocate an array for `count` items or more. It grows by a quarter, to waste little."""
    cdef size_t wanted = max(count, capacity[0] + capacity[0] // 4 + 4)
    cdef void *moved = realloc(items, wanted * size) if count < INT32_MAX else NULL
    if moved == NULL:
        raise MemoryError
    capacity[0] = wanted
    return moved


cdef void *zeroed(size_t count, size_t size) except NULL:
    cdef void *items = calloc(count + 1, size)
    if items == NULL:
        raise MemoryError
    return items


cdef inline uint32_t *slot_of(PrefixTree self, int32_t parent, uint32_t frame) noexcept:
    cdef size_t index = hash_of(<uint32_t>parent, frame) & self.mask
    cdef const Node *node
    while self.slots[index]:
        node = &self.links[self.slots[index] - 1]
        if node.parent == parent and node.frame == frame:
            break
        index = (index + 1) & self.mask
    return &self.slots[index]


cdef class PrefixTree:
    def __dealloc__(self):
        free(self.links)
        free(self.slots)

    cdef int reserve(self, size_t count) except -1:
        if count > self.capacity:
            self.links = <Node *>grown(self.links, &self.capacity, count, sizeof(Node))
        return 0

    cdef int index_all(self) except -1:
        """Bring the index up to date. It is left at most half full."""
        cdef uint32_t *slots
        cdef const Node *node
        while self.indexed < self.count or self.slots == NULL:
            if 2 * self.used_slots >= self.mask:
                slots = <uint32_t *>zeroed(max(2 * self.mask + 2, 16), sizeof(uint32_t))
                free(self.slots)
                self.slots, self.mask = slots, max(2 * self.mask + 1, 15)
                self.indexed = self.used_slots = 0
                continue
            node = &self.links[self.indexed]
            if node.parent + 1 != <Py_ssize_t>self.indexed:
                slot_of(self, node.parent, node.frame)[0] = self.indexed + 1
                self.used_slots += 1
            self.indexed += 1
        return 0

    cdef int32_t intern(self, int32_t parent, uint32_t frame) except -1:
        """Return the index of that node, which is added if it is new."""
        cdef Py_ssize_t after = parent + 1
        cdef uint32_t found
        if 0 <= after < <Py_ssize_t>self.count:
            if self.links[after].parent == parent and self.links[after].frame == frame:
                return after
        if after != <Py_ssize_t>self.count:
            self.index_all()
            found = slot_of(self, parent, frame)[0]
            if found:
                return found - 1
        self.reserve(self.count + 1)
        self.links[self.count] = Node(parent, frame)
        self.count += 1
        return self.count - 1

    def __len__(self):
        return self.count
