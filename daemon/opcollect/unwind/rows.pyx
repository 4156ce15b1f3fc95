"""Collects the rule for each stretch of code, and packs them into a table."""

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
    if a.start != b.start:
        return 1 if a.start > b.start else -1
    return <int>a.is_inferred - <int>b.is_inferred


cdef size_t add_row(
    uint32_t *starts, uint16_t *rules, size_t count, uint32_t start, uint16_t rule
) noexcept:
    if count and rules[count - 1] == rule:
        return count
    starts[count], rules[count] = start, rule
    return count + 1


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

    cdef int add(self, uint64_t start, uint64_t end, const Rule *rule, bint is_inferred) except -1:
        """Add a rule for ELF addresses. Ignore those outside code, as of a dropped function."""
        cdef const Segment *segment = self.segment_of(start, end)
        if segment == NULL or self.count == MAX_RANGES:
            return 0
        cdef uint64_t bias = segment.elf_address - segment.file_offset
        cdef Range new = Range(start - bias, end - bias, self.number_of(rule), is_inferred)
        cdef Range *last = &self.ranges[self.count - 1] if self.count else NULL
        if (
            last != NULL and last.end == new.start
            and last.rule == new.rule and last.is_inferred == new.is_inferred
        ):
            last.end = new.end
            return 0
        if not reserve(&self.ranges, &self.capacity, self.count + 1, sizeof(Range)):
            raise MemoryError
        self.ranges[self.count] = new
        self.count += 1
        return 0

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
        self.add(start, end, &rule, True)

    def pack(self):
        cdef uint32_t *starts = <uint32_t *>malloc((2 * self.count + 1) * 6)
        cdef uint16_t *rules = <uint16_t *>(starts + 2 * self.count + 1)
        cdef Range this, last = Range(0, 0, 0, False)
        cdef size_t index, count = 0
        cdef TableHeader header
        if starts == NULL:
            raise MemoryError
        if self.count:
            qsort(self.ranges, self.count, sizeof(Range), by_start)
        for index in range(self.count):
            this = self.ranges[index]
            # Where two overlap, the file's own word comes first, and then the earlier.
            if this.start < last.end and (this.is_inferred or not last.is_inferred):
                if this.end <= last.end or this.is_inferred:
                    continue
                this.start = last.end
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
