"""Derives rules from instructions: finds the functions in some code, and has each proven."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, qsort
from libc.string cimport memcmp, memcpy

from opcollect.support cimport reserve
from opcollect.unwind.decoding cimport abi_of
from opcollect.unwind.frames cimport FrameState, enter
from opcollect.unwind.instructions cimport *
from opcollect.unwind.proof cimport Prover
from opcollect.unwind.region cimport *
from opcollect.unwind.rows cimport Rows

cdef extern from "<elf.h>":
    ctypedef struct Elf64_Sym:
        uint8_t st_info
        uint16_t st_shndx
        uint64_t st_value
        uint64_t st_size

    ctypedef struct Elf64_Rela:
        uint64_t r_info
        int64_t r_addend

    enum:
        STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, R_X86_64_RELATIVE, R_AARCH64_RELATIVE

cdef enum:
    MAX_SEEDS = 1000000
    FUNCTION_ALIGNMENT = 16
    # Real code takes one to three steps a byte. A step takes some tens of nanoseconds at most.
    STEPS_PER_BYTE = 24
    MAX_STEPS = 150000000

MAX_CODE_BYTES = 8 << 20

ctypedef struct Seed:
    uint64_t start
    uint64_t size
    Evidence evidence


cdef int by_start(const void *left, const void *right) noexcept nogil:
    cdef uint64_t a = (<const Seed *>left).start, b = (<const Seed *>right).start
    return (a > b) - (a < b)


cdef inline uint32_t end_of_run(const Region *region, uint32_t position) noexcept nogil:
    """Return where the bytes with this one's rule end."""
    cdef const uint16_t *numbers = region.rule_numbers
    while position + 8 < region.size:
        if memcmp(numbers + position, numbers + position + 1, 16):
            break
        position += 8
    position += 1
    while position < region.size and numbers[position] == numbers[position - 1]:
        position += 1
    return position


cdef uint32_t next_guess(Region *region, uint32_t position) noexcept nogil:
    """Return the next place after this one where execution does not simply arrive from above."""
    cdef Instruction this
    while is_open(region, position) and region.budget > 0:
        decode_at(region, position, &this)
        position += this.length
        if this.flow == UNKNOWN:  # It may be data, after which code is aligned.
            return position + (-(region.elf_address + position) & (FUNCTION_ALIGNMENT - 1))
        if is_call(&this):
            position = after_padding(region, position, False)
            if (region.elf_address + position) % FUNCTION_ALIGNMENT == 0:
                break
        elif this.flow != NEXT and this.flow != BRANCH:
            break
    return position


cdef uint32_t next_code(Region *region, uint32_t position, uint32_t end) noexcept nogil:
    """Skip padding, and code that has its rules. No function starts with two zero bytes."""
    cdef uint32_t start = position, before = end
    while position < end and position != before:
        before = position
        while position < end and region.rule_numbers[position]:
            position = end_of_run(region, position)
        while position + 1 < end and region.code[position] == 0 and region.code[position + 1] == 0:
            if region.abi.alignment > 1:
                break
            position += 1 + (position + 2 == end or region.code[position + 2] != 0)
        position += -(region.elf_address + position) & (region.abi.alignment - 1)
        position = after_padding(region, position, False)
    region.budget -= (position - start) // 16
    return position


cdef class Analysis:
    cdef Rows rows
    cdef Prover prover
    cdef Region region
    cdef Seed *seeds
    cdef size_t seed_count
    cdef size_t seed_capacity
    cdef bint are_seeds_sorted
    cdef readonly int64_t steps_left

    def __cinit__(self, Rows rows not None):
        self.rows, self.prover, self.steps_left = rows, Prover(rows), MAX_STEPS
        self.region.abi = abi_of(rows.machine.architecture)
        self.prover.region = &self.region

    def __dealloc__(self):
        free(self.seeds)

    cdef int add_seed(self, uint64_t start, uint64_t size, Evidence evidence) except -1:
        if self.seed_count < MAX_SEEDS and start % self.region.abi.alignment == 0:
            if not reserve(&self.seeds, &self.seed_capacity, self.seed_count + 1, sizeof(Seed)):
                raise MemoryError
            self.seeds[self.seed_count] = Seed(start, size, evidence)
            self.seed_count += 1
            self.are_seeds_sorted = False
        return 0

    cdef bint lacks_rule(self, uint64_t address) noexcept:
        return self.rows.segment_of(address, address + 1) and not self.rows.rule_at(address)

    def add_function(self, uint64_t start, uint64_t size=0):
        self.add_seed(start, size, DECLARED)

    def add_symbols(self, bytes table not None):
        cdef Elf64_Sym symbol
        cdef size_t index
        for index in range(len(table) // sizeof(symbol)):
            memcpy(&symbol, <const char *>table + index * sizeof(symbol), sizeof(symbol))
            if symbol.st_info & 15 != STT_FUNC and symbol.st_info & 15 != STT_GNU_IFUNC:
                continue
            if symbol.st_shndx and self.lacks_rule(symbol.st_value):
                self.add_seed(
                    symbol.st_value, symbol.st_size,
                    LOCAL_SYMBOL if symbol.st_info >> 4 == STB_LOCAL else DECLARED,
                )

    def add_relocations(self, bytes table not None):
        cdef Elf64_Rela entry
        cdef size_t index
        for index in range(len(table) // sizeof(entry)):
            memcpy(&entry, <const char *>table + index * sizeof(entry), sizeof(entry))
            if entry.r_info == R_X86_64_RELATIVE or entry.r_info == R_AARCH64_RELATIVE:
                if self.lacks_rule(entry.r_addend):
                    self.add_seed(entry.r_addend, 0, GUESSED)

    cdef size_t first_seed_from(self, uint64_t address) noexcept:
        cdef size_t low = 0, high = self.seed_count, middle
        if self.seed_count and not self.are_seeds_sorted:
            qsort(self.seeds, self.seed_count, sizeof(Seed), by_start)
            self.are_seeds_sorted = True
        while low < high:
            middle = (low + high) // 2
            if self.seeds[middle].start < address:
                low = middle + 1
            else:
                high = middle
        return low

    cdef void bound_function(self, uint32_t entry) noexcept:
        cdef Region *region = &self.region
        cdef uint32_t high = self.prover.graph.high
        # Without symbols the next boundary is far off, and mostly the same as the last time.
        if not self.prover.graph.low <= entry < high:
            high = entry + 1
            while high < region.size and not region.marks[high] & BOUNDARY:
                high += 1
            region.budget -= (high - entry) // 32
        self.prover.graph.low, self.prover.graph.high = entry, high

    cdef int prove_cases(self, uint32_t entry) except -1:
        """Prove the rest of a function as the targets of its indirect jumps.

        No jump table is read. A piece belongs to the function if it can start with the frame that a
        jump has, and from there returns or joins the code that is proven.
        """
        cdef Region *region = &self.region
        cdef Prover prover = self.prover
        cdef uint32_t position = next_code(region, entry, prover.graph.high)
        cdef int index
        while position < prover.graph.high and region.budget > 0:
            for index in range(prover.jump_state_count):
                if region.marks[position] & BOUNDARY:
                    return 0
                if prover.prove(position, &prover.jump_states[index], GUESSED):
                    break
            if is_open(region, position):
                if position >= prover.proven_end and not region.marks[entry] & HAS_SIZE:
                    break
                position = next_guess(region, position)
            position = next_code(region, position, prover.graph.high)
        return 0

    cdef int prove_function(self, uint32_t entry, Evidence evidence) except -1:
        cdef Region *region = &self.region
        cdef FrameState state
        if not is_open(region, entry) or region.marks[entry] & TRIED >= evidence:
            return 0
        region.marks[entry] = region.marks[entry] & ~TRIED | evidence
        self.bound_function(entry)
        enter(region.abi, &state)
        self.prover.jump_state_count = self.prover.proven_end = 0
        if self.prover.prove(entry, &state, evidence):
            self.rows.add_function(region.elf_address + entry)
            if self.prover.jump_state_count:
                self.prove_cases(entry)
        return 0

    cdef int prove_with_callees(self, uint32_t entry, Evidence evidence) except -1:
        cdef list callees = self.prover.callees
        callees.append((entry, <int>evidence))
        while callees and self.region.budget > 0:
            found = callees[:]
            callees.clear()
            for entry, evidence in found:
                if evidence == CALLED:
                    self.region.marks[entry] |= BOUNDARY
                    if self.prover.graph.low < entry < self.prover.graph.high:
                        self.prover.graph.high = entry
            # In this order, the search for each one's end goes over no byte twice.
            for entry, evidence in sorted(found):
                self.prove_function(entry, evidence)
        callees.clear()
        return 0

    cdef int prove_seeds(self) except -1:
        cdef Region *region = &self.region
        cdef size_t first = self.first_seed_from(region.elf_address)
        cdef size_t last = self.first_seed_from(region.elf_address + region.size)
        cdef const Seed *seed
        cdef uint32_t position
        cdef int evidence
        for seed in self.seeds[first:max(first, last)]:
            position = seed.start - region.elf_address
            region.budget -= 1
            if seed.evidence != GUESSED:
                region.marks[position] |= BOUNDARY
            if 0 < seed.size <= region.size - position:
                region.marks[position] |= HAS_SIZE
                region.marks[position + seed.size] |= BOUNDARY
        for evidence in range(<int>DECLARED, <int>UNTRIED, -1):
            for seed in self.seeds[first:max(first, last)]:
                if seed.evidence == evidence and region.budget > 0:
                    self.prove_with_callees(seed.start - region.elf_address, seed.evidence)
        return 0

    cdef int prove_rest(self) except -1:
        cdef Region *region = &self.region
        cdef uint32_t position = next_code(region, 0, region.size)
        while position < region.size and region.budget > 0:
            if region.marks[position] & BOUNDARY:
                # The end of a function has this mark too, and only padding may follow there.
                region.marks[position] &= ~BOUNDARY
                position = next_code(region, position, region.size)
                continue
            if not region.marks[position] & INTERIOR:
                self.prove_with_callees(position, GUESSED)
            position = next_code(region, next_guess(region, position), region.size)
        return 0

    cdef int add_rows(self) except -1:
        cdef const uint16_t *numbers = self.region.rule_numbers
        cdef uint64_t base = self.region.elf_address
        cdef uint32_t start = 0, end
        while start < self.region.size:
            end = end_of_run(&self.region, start)
            if numbers[start]:
                self.rows.add_numbered(base + start, base + end, numbers[start])
            start = end
        return 0

    def derive(self, bytes code not None, uint64_t elf_address, *, bint guesses=True):
        cdef Region *region = &self.region
        if len(code) > MAX_CODE_BYTES:
            raise ValueError("the code is too large to analyse at once")
        region.code, region.size, region.elf_address = code, len(code), elf_address
        cdef int64_t budget = min(self.steps_left, STEPS_PER_BYTE * <int64_t>region.size + 1000)
        # Each array has an entry to spare, for the end of the last function.
        cdef size_t count = region.size + 1
        region.rule_numbers = <uint16_t *>calloc(count, sizeof(uint16_t) + 2)
        if region.rule_numbers == NULL:
            raise MemoryError
        region.marks = <uint8_t *>(region.rule_numbers + count)
        region.seen, region.budget = region.marks + count, budget
        self.prover.graph.low = self.prover.graph.high = 0
        try:
            self.prove_seeds()
            if guesses:
                self.prove_rest()
            self.add_rows()
        finally:
            free(region.rule_numbers)
            self.steps_left -= budget - region.budget + region.size // 8 + 200
