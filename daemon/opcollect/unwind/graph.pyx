"""Finds the basic blocks that can be reached from an entry, as far as code has no rule yet."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memset

from opcollect.support cimport reserve
from opcollect.unwind.instructions cimport *
from opcollect.unwind.region cimport *


cdef int ascending(const void *left, const void *right) noexcept nogil:
    cdef uint32_t a = (<const uint32_t *>left)[0], b = (<const uint32_t *>right)[0]
    return (a > b) - (a < b)


cdef inline uint64_t callee_of(Region *region, uint32_t end, const Instruction *call) noexcept:
    return region.elf_address + end - call.length + call.distance


cdef class Graph:
    def __cinit__(self):
        self.non_returning = set()

    def __dealloc__(self):
        free(self.starts)
        free(self.blocks)

    cdef int64_t continuation(self, uint32_t end, const Instruction *instruction) noexcept:
        """Return where the function may go on after a call or an indirect jump, or -1.

        In cold code it does not, since many functions' fatal calls lie side by side there.
        """
        cdef uint32_t position = after_padding(self.region, end, is_call(instruction))
        if not self.low < position < self.high:
            return -1
        if self.region.marks[position] & (BOUNDARY | NOT_RETURNED_TO) or (
            instruction.flow == CALL
            and callee_of(self.region, end, instruction) in self.non_returning
        ):
            return -1
        return position

    cdef int learn_from_call(self, uint32_t end, const Instruction *instruction) except -1:
        """Note that the callee does not return, if this call is the end of a function."""
        if instruction.flow == CALL:
            if self.region.marks[after_padding(self.region, end, False)] & BOUNDARY:
                self.non_returning.add(callee_of(self.region, end, instruction))
        return 0

    cdef int add_start(self, int64_t position) except -1:
        if is_open(self.region, position) and not self.region.seen[position] & STARTS_BLOCK:
            if not reserve(&self.starts, &self.start_capacity, self.count + 1, sizeof(uint32_t)):
                raise MemoryError
            self.region.seen[position] |= STARTS_BLOCK
            self.first_seen = min(self.first_seen, <uint32_t>position)
            self.last_seen = max(self.last_seen, <uint32_t>position)
            self.starts[self.count] = position
            self.count += 1
        return 0

    cdef int discover(self, uint32_t entry) except -1:
        """Make the blocks, in the order of their addresses. Return False if there are too many."""
        cdef Region *region = self.region
        cdef Instruction this
        cdef size_t done = 0
        cdef uint32_t position
        self.first_seen = self.last_seen = entry
        self.count = 0
        self.add_start(entry)
        while done < self.count:
            if self.count > MAX_BLOCKS or region.budget <= 0:
                return False
            position = self.starts[done]
            done += 1
            while is_open(region, position):
                if region.seen[position] & LENGTH:
                    self.add_start(position)
                    break
                decode_at(region, position, &this)
                region.seen[position] |= this.length
                self.last_seen = max(self.last_seen, position)
                if this.flow == JUMP or this.flow == BRANCH:
                    self.add_start(position + this.distance)
                if this.flow == BRANCH:
                    self.add_start(position + this.length)
                elif is_call(&this) or this.flow == INDIRECT_JUMP:
                    self.add_start(self.continuation(position + this.length, &this))
                if this.flow != NEXT:
                    break
                if this.effect_count == 0 and this.clobbered == 0:
                    region.seen[position] |= IS_INERT
                position += this.length
                if position == self.high:
                    self.add_start(position)
                    break
        qsort(self.starts, self.count, sizeof(uint32_t), ascending)
        if not reserve(&self.blocks, &self.block_capacity, self.count, sizeof(Block)):
            raise MemoryError
        return True

    cdef void reset(self) noexcept:
        cdef size_t index
        self.region.budget -= self.count
        for index in range(self.count):
            memset(&self.blocks[index], 0, sizeof(Block) - sizeof(FrameState))
            self.blocks[index].start = self.starts[index]

    cdef int32_t block_at(self, int64_t position) noexcept:
        cdef size_t low = 0, high = self.count, middle
        while low < high:
            middle = (low + high) // 2
            if self.starts[middle] < position:
                low = middle + 1
            else:
                high = middle
        return <int32_t>low if low < self.count and self.starts[low] == position else NO_BLOCK

    cdef void clear(self) noexcept:
        memset(self.region.seen + self.first_seen, 0, self.last_seen - self.first_seen + 1)
        self.region.budget -= (self.last_seen - self.first_seen) // 1024
