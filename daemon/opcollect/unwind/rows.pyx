"""Collects the rule for each stretch of code, and packs them into a table.

Rules come in layers, one for each source. Settling a layer puts it under or over the earlier ones.
"""

from libc.stdlib cimport calloc, free, malloc, qsort
from libc.string cimport memcmp, memset

from opcollect.support cimport mix, reserve
from opcollect.unwind.rules cimport *

cdef enum:
    # Five times those of the largest libraries. It keeps a table within 32 MB.
    MAX_RANGES = 4000000


cdef int by_start(const void *left, const void *right) noexcept nogil:
    cdef const Range *a = <const Range *>left
    cdef const Range *b = <const Range *>right
    return (a.start > b.start) - (a.start < b.start)


cdef inline size_t append(Range *ranges, size_t count, Range new) noexcept:
    """Add a range to an array that has room, or extend its last one. Return the new count."""
    cdef Range *last = &ranges[count - 1] if count else NULL
    if (
        last != NULL and last.end == new.start
        and last.rule == new.rule and last.is_erased == new.is_erased
    ):
        last.end = new.end
        return count
    ranges[count] = new
    return count + 1


cdef size_t put_in_order(Range *ranges, size_t count) noexcept:
    """Sort ranges and return their new count. Where two overlap, the earlier holds."""
    cdef size_t index, done = 0
    cdef Range this
    qsort(ranges, count, sizeof(Range), by_start)
    for index in range(count):
        this = ranges[index]
        if done:
            this.start = max(this.start, ranges[done - 1].end)
        if this.start < this.end:
            done = append(ranges, done, this)
    return done


cdef size_t overlay(
    Range *merged, const Range *upper, size_t upper_count, const Range *lower, size_t lower_count
) noexcept:
    """Merge two ordered layers, of which the lower shows only through the gaps of the upper."""
    cdef const Range *upper_end = upper + upper_count
    cdef const Range *lower_end = lower + lower_count
    cdef uint32_t position = 0
    cdef size_t count = 0
    cdef Range this
    while upper < upper_end or lower < lower_end:
        if lower < lower_end and lower.end <= position:
            lower += 1
            continue
        if lower == lower_end or (upper < upper_end and upper.start <= max(lower.start, position)):
            this = upper[0]
            upper += 1
        else:
            this = lower[0]
            this.start = max(this.start, position)
            if upper < upper_end:
                this.end = min(this.end, upper.start)
        position = this.end
        if not this.is_erased:
            count = append(merged, count, this)
    return count


cdef size_t add_row(
    uint32_t *starts, uint16_t *rules, size_t count, uint32_t start, uint16_t rule
) noexcept:
    if count and rules[count - 1] == rule:
        return count
    starts[count], rules[count] = start, rule
    return count + 1


cdef inline bint is_described(const Rule *rule) noexcept:
    return rule != NULL and rule.kind != NO_RULE and rule.kind != DEAD_END


cdef class Rows:
    def __cinit__(self, int architecture, code_segments):
        cdef Rule no_rule
        self.machine = machine_of(architecture)
        for file_offset, size, elf_address in list(code_segments)[:MAX_SEGMENTS]:
            if file_offset + size < 1 << 32:
                self.segments[self.segment_count] = Segment(file_offset, size, elf_address)
                self.segment_count += 1
        self.slots = <uint16_t *>calloc(RULE_SLOTS, sizeof(uint16_t))
        if self.slots == NULL:
            raise MemoryError
        memset(&no_rule, 0, sizeof(Rule))
        self.number_of(&no_rule)

    def __dealloc__(self):
        free(self.ranges)
        free(self.rules)
        free(self.slots)
        free(self.functions)

    cdef const Segment *segment_of(self, uint64_t start, uint64_t end) noexcept:
        cdef size_t index
        cdef const Segment *segment
        for index in range(self.segment_count):
            segment = &self.segments[index]
            if segment.elf_address <= start < end and end - segment.elf_address <= segment.size:
                return segment
        return NULL

    cdef int number_of(self, const Rule *rule) except -1:
        """Intern a rule and return its number. Once there are too many, return 0: no rule."""
        cdef uint64_t state = 0
        cdef size_t index
        for index in range(sizeof(Rule) // 4):
            state = mix(state, (<const uint32_t *>rule)[index])
        index = state % RULE_SLOTS
        while self.slots[index]:
            if memcmp(&self.rules[self.slots[index] - 1], rule, sizeof(Rule)) == 0:
                return self.slots[index] - 1
            index = (index + 1) % RULE_SLOTS
        if self.rule_count == MAX_RULES:
            return 0
        if not reserve(&self.rules, &self.rule_capacity, self.rule_count + 1, sizeof(Rule)):
            raise MemoryError
        self.rules[self.rule_count] = rule[0]
        self.rule_count += 1
        self.slots[index] = self.rule_count
        return self.rule_count - 1

    cdef int add_numbered(self, uint64_t start, uint64_t end, int number) except -1:
        """Add a rule for ELF addresses. Ignore those outside code, as of a dropped function."""
        cdef const Segment *segment = self.segment_of(start, end)
        if segment == NULL or self.count >= MAX_RANGES:
            return 0
        cdef uint64_t bias = segment.elf_address - segment.file_offset
        if not reserve(&self.ranges, &self.capacity, self.count + 1, sizeof(Range)):
            raise MemoryError
        self.count = self.settled + append(
            self.ranges + self.settled, self.count - self.settled,
            Range(start - bias, end - bias, max(number, 0), number == ERASED),
        )
        return 0

    cdef int add(self, uint64_t start, uint64_t end, const Rule *rule) except -1:
        if self.segment_of(start, end) == NULL:
            return 0
        return self.add_numbered(start, end, self.number_of(rule))

    cdef int add_function(self, uint64_t start) except -1:
        if self.function_count < MAX_RANGES:
            if not reserve(&self.functions, &self.function_capacity, self.function_count + 1, 8):
                raise MemoryError
            self.functions[self.function_count] = start
            self.function_count += 1
        return 0

    cdef size_t first_ending_after(self, uint64_t file_offset) noexcept:
        cdef size_t low = 0, high = self.settled, middle
        while low < high:
            middle = (low + high) // 2
            if self.ranges[middle].end <= file_offset:
                low = middle + 1
            else:
                high = middle
        return low

    cdef const Rule *rule_at(self, uint64_t elf_address) noexcept:
        """Return the settled rule for an address, or NULL in a gap. Adding a rule may move it."""
        cdef const Segment *segment = self.segment_of(elf_address, elf_address + 1)
        if segment == NULL:
            return NULL
        cdef uint64_t file_offset = elf_address - segment.elf_address + segment.file_offset
        cdef size_t index = self.first_ending_after(file_offset)
        if index == self.settled or self.ranges[index].start > file_offset:
            return NULL
        return &self.rules[self.ranges[index].rule]

    def infer(self, uint64_t start, uint64_t end, RuleKind kind, cfa=None, dict saved=None):
        cdef Rule rule = identity_rule(self.machine)
        cdef size_t column
        rule.kind = kind
        if cfa is not None:
            rule.cfa = register_plus(self.machine, cfa[0], cfa[1])
        for number, offset in (saved or {}).items():
            place = register_plus(self.machine, number, 0).base
            for column in range(COLUMNS):
                if self.machine.columns[column] == place:
                    rule.columns[column] = Location(offset, 0, FROM_CFA, True)
        self.add(start, end, &rule)

    cpdef forbid(self, uint64_t start, uint64_t end):
        cdef Rule rule = identity_rule(self.machine)
        rule.kind = DEAD_END
        self.add(start, end, &rule)

    def erase(self, uint64_t start, uint64_t end):
        self.add_numbered(start, end, ERASED)

    def settle(self, *, bint replaces=False):
        cdef size_t count = self.count - self.settled
        if count == 0:
            return
        cdef Range *added = self.ranges + self.settled
        count = put_in_order(added, count)
        if self.settled == 0 and not replaces:
            self.settled = self.count = count
            return
        # Each range of the upper layer can split one of the lower.
        cdef size_t capacity = self.settled + count + (count if replaces else self.settled)
        cdef Range *merged = <Range *>malloc(capacity * sizeof(Range))
        if merged == NULL:
            raise MemoryError
        if replaces:
            count = overlay(merged, added, count, self.ranges, self.settled)
        else:
            count = overlay(merged, self.ranges, self.settled, added, count)
        free(self.ranges)
        self.ranges, self.capacity = merged, capacity
        self.settled = self.count = min(count, <size_t>MAX_RANGES)

    def gaps(self, uint64_t start, uint64_t end, uint64_t min_bytes=1):
        cdef const Segment *segment = self.segment_of(start, end)
        found = []
        if segment == NULL:
            return found
        cdef uint64_t bias = segment.elf_address - segment.file_offset, edge
        cdef size_t index = self.first_ending_after(start - bias)
        while start < end:
            edge = min(end, self.ranges[index].start + bias) if index < self.settled else end
            if edge > start and edge - start >= min_bytes:
                found.append((start, edge))
            if index == self.settled:
                break
            start = self.ranges[index].end + bias
            index += 1
        return found

    def function_boundaries(self):
        cdef const Rule *rule
        cdef uint64_t start
        found = []
        for start in self.functions[:self.function_count]:
            rule = self.rule_at(start - 1)
            if is_described(rule):
                if rule.kind == ORDINARY:
                    found.append(start)
            elif not is_described(self.rule_at(start)):
                found.append(start)
        return found

    def make_leaf_only(self, uint64_t elf_address):
        cdef const Rule *found = self.rule_at(elf_address)
        cdef Rule rule = found[0] if is_described(found) else identity_rule(self.machine)
        rule.kind = LEAF_ONLY
        self.add(elf_address, elf_address + 1, &rule)

    def pack(self):
        self.settle()
        cdef uint32_t *starts = <uint32_t *>malloc((2 * self.count + 1) * 6)
        cdef uint16_t *rules = <uint16_t *>(starts + 2 * self.count + 1)
        cdef Range this, last = Range(0, 0, 0, False)
        cdef size_t index, count = 0
        cdef TableHeader header
        if starts == NULL:
            raise MemoryError
        for index in range(self.count):
            this = self.ranges[index]
            if count and this.start > last.end:
                count = add_row(starts, rules, count, last.end, 0)
            count = add_row(starts, rules, count, this.start, this.rule)
            last = this
        count = add_row(starts, rules, count, last.end, 0)
        header = TableHeader(<uint32_t>self.machine.architecture, self.rule_count, count)
        try:
            return b"".join([
                (<char *>&header)[:sizeof(header)],
                (<char *>self.rules)[:self.rule_count * sizeof(Rule)],
                (<char *>starts)[:4 * count],
                (<char *>rules)[:2 * count],
            ])
        finally:
            free(starts)

    def __len__(self):
        return self.count
