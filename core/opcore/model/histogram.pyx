"""Samples and events by offset: the rows of one series, sorted, and their varint encoding."""

from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memcpy

from opcore.model.stacks cimport Stacks
from opcore.model.varint cimport MAX_VARINT_BYTES, get_varint, put_varint

from opcore.model.paths import by_sampled_offset, copy_stacks

cdef enum:
    MAX_PARTS = 32

ctypedef struct Row:
    uint64_t offset
    uint64_t samples
    uint64_t events


cdef int by_offset(const void *left, const void *right) noexcept nogil:
    cdef uint64_t a = (<const Row *>left).offset, b = (<const Row *>right).offset
    return (a > b) - (a < b)


cdef Row *allocate(size_t count) except NULL:
    cdef Row *rows = <Row *>malloc((count + 1) * sizeof(Row))
    if rows == NULL:
        raise MemoryError
    return rows


cdef int read_column(bytes column, Row *rows, size_t count, int field) except -1:
    """Decode exactly `count` varints into one field of the rows."""
    cdef const uint8_t *position = column
    cdef const uint8_t *end = position + len(column)
    cdef size_t index
    for index in range(count):
        position = get_varint(position, end, <uint64_t *>&rows[index] + field)
    if position != end:
        raise ValueError("columns differ in length")
    return 0


cdef size_t count_varints(bytes column) noexcept:
    cdef const uint8_t *data = column
    cdef size_t index, count = 0
    for index in range(<size_t>len(column)):
        count += data[index] < 0x80
    return count


cdef uint64_t sum_column(bytes column, size_t count) except? 0:
    """Return the sum of a column, which must have exactly `count` varints."""
    cdef const uint8_t *position = column
    cdef const uint8_t *end = position + len(column)
    cdef uint64_t value, total = 0
    cdef size_t index
    for index in range(count):
        position = get_varint(position, end, &value)
        total += value
    if position != end:
        raise ValueError("columns differ in length")
    return total


def packed_parts(list parts):
    return ((tree, by_stack.packed()) for tree, by_stack in parts)


cdef class Histogram:
    # Stored rows stay in their columns, at a tenth of the size: a report holds a month of them.
    cdef tuple columns
    cdef Row *rows
    cdef size_t count
    cdef readonly uint64_t samples
    cdef readonly uint64_t events
    cdef Stacks own_stacks
    # Further samples, or None: pairs of a shared tree and counts by its stacks. It is far quicker
    # to add many at once.
    cdef list parts
    cdef public dict names

    def __init__(self, rows=()):
        listed = list(rows)
        cdef Row *filled = allocate(len(listed))
        self.take(filled, 0)
        for index, (offset, samples, events) in enumerate(listed):
            filled[index] = Row(offset, samples, events)
        self.take(filled, len(listed))

    def __dealloc__(self):
        free(self.rows)

    cdef void take(self, Row *rows, size_t count) noexcept:
        """Take ownership of these rows, sort them if need be, and sum those of one offset."""
        cdef size_t index, distinct = 0
        if rows != self.rows:
            free(self.rows)
        for index in range(1, count):
            if rows[index].offset < rows[index - 1].offset:
                qsort(rows, count, sizeof(Row), by_offset)
                break
        self.samples = self.events = 0
        for index in range(count):
            self.samples += rows[index].samples
            self.events += rows[index].events
            if distinct and rows[distinct - 1].offset == rows[index].offset:
                rows[distinct - 1].samples += rows[index].samples
                rows[distinct - 1].events += rows[index].events
            else:
                rows[distinct] = rows[index]
                distinct += 1
        self.rows = rows
        self.count = distinct
        self.columns = None

    @staticmethod
    def from_packed(bytes packed not None):
        cdef Histogram histogram = Histogram.__new__(Histogram)
        cdef size_t count = len(packed) // sizeof(Row)
        cdef Row *rows = allocate(count)
        memcpy(rows, <const char *>packed, count * sizeof(Row))
        histogram.take(rows, count)
        return histogram

    @staticmethod
    def decode(bytes offsets not None, bytes samples not None, bytes events, uint64_t period):
        cdef Histogram histogram = Histogram.__new__(Histogram)
        cdef size_t count = count_varints(offsets)
        sum_column(offsets, count)
        histogram.samples = sum_column(samples, count)
        histogram.events = (
            histogram.samples * period if events is None else sum_column(events, count)
        )
        histogram.columns, histogram.count = (offsets, samples, events, period), count
        return histogram

    @staticmethod
    def sharing(Stacks tree not None, Histogram by_stack not None):
        cdef Histogram histogram = Histogram.__new__(Histogram)
        histogram.parts = [(tree, by_stack)]
        histogram.samples, histogram.events = by_stack.samples, by_stack.events
        return histogram

    cdef bint is_shared(self) noexcept:
        return (
            self.parts is not None and len(self.parts) == 1
            and self.count == 0 and self.own_stacks is None
        )

    @property
    def shared(self):
        return self.parts[0] if self.is_shared() else None

    @property
    def stack_tree(self):
        return self.parts[0][0] if self.is_shared() else self.stacks

    @property
    def stacks(self):
        if not self.is_shared():
            self.unshare()
            return self.own_stacks
        stacks = Stacks()
        copy_stacks(packed_parts(self.parts), stacks)
        return stacks

    @stacks.setter
    def stacks(self, Stacks stacks):
        self.unshare()
        self.own_stacks = stacks

    cdef int unshare(self) except -1:
        """Move the samples that lie in a shared tree into its own rows and stacks."""
        if self.parts is None:
            return 0
        parts, self.parts = self.parts, None
        if self.own_stacks is None:
            self.own_stacks = Stacks()
        sums = copy_stacks(packed_parts(parts), self.own_stacks)
        self.add(Histogram.from_packed(by_sampled_offset(self.own_stacks, sums, are_nodes=True)))
        return 0

    cdef int add_part(self, Stacks tree, Histogram by_stack) except -1:
        if self.parts is not None and len(self.parts) == MAX_PARTS:
            self.unshare()
        self.samples += by_stack.samples
        self.events += by_stack.events
        self.parts = self.parts or []
        if self.parts and self.parts[len(self.parts) - 1][0] is tree:
            # Another histogram may have the same counts, so they are not changed in place.
            both = Histogram()
            both.add(self.parts.pop()[1])
            both.add(by_stack)
            by_stack = both
        self.parts.append((tree, by_stack))
        return 0

    def packed(self):
        self = self.with_rows()
        return (<char *>self.rows)[:self.count * sizeof(Row)] if self.count else b""

    def in_stored_form(self):
        if self.is_shared():
            return Histogram.sharing(self.parts[0][0], self.parts[0][1].in_stored_form())
        offsets, samples, events, period = self.encode()
        cdef Histogram copy = Histogram.decode(offsets, samples, events, period or 0)
        copy.own_stacks = self.own_stacks
        return copy

    cdef int expand(self) except -1:
        if self.columns is None:
            return 0
        offsets, samples, events, stored_period = self.columns
        cdef uint64_t period = stored_period
        cdef size_t index
        self.rows = allocate(self.count)
        read_column(offsets, self.rows, self.count, 0)
        read_column(samples, self.rows, self.count, 1)
        if events is None:
            for index in range(self.count):
                self.rows[index].events = self.rows[index].samples * period
        else:
            read_column(events, self.rows, self.count, 2)
        for index in range(1, self.count):
            self.rows[index].offset += self.rows[index - 1].offset
        self.take(self.rows, self.count)
        return 0

    cdef Histogram with_rows(self):
        """Return itself if its rows are decoded, and otherwise a decoded copy of its counts."""
        if self.is_shared():
            return Histogram.from_packed(by_sampled_offset(*next(packed_parts(self.parts))))
        self.unshare()
        if self.columns is None:
            return self
        cdef Histogram copy = Histogram.__new__(Histogram)
        copy.columns, copy.count = self.columns, self.count
        copy.expand()
        return copy

    def encode(self):
        self = self.with_rows()
        cdef uint64_t period = self.events // self.samples if self.samples else 0
        cdef size_t index
        for index in range(self.count):
            if self.rows[index].events != self.rows[index].samples * period:
                return self.column(0), self.column(1), self.column(2), None
        return self.column(0), self.column(1), None, period

    cdef bytes column(self, int field):
        cdef uint8_t *start = <uint8_t *>malloc(self.count * MAX_VARINT_BYTES + 1)
        cdef uint8_t *out = start
        cdef uint64_t value
        cdef size_t index
        if start == NULL:
            raise MemoryError
        for index in range(self.count):
            value = (<uint64_t *>&self.rows[index])[field]
            if field == 0 and index:
                value -= self.rows[index - 1].offset
            out = put_varint(out, value)
        try:
            return start[:out - start]
        finally:
            free(start)

    def add(self, Histogram other not None, *, bint with_stacks=True):
        if with_stacks and other.is_shared():
            self.add_part(other.parts[0][0], other.parts[0][1])
            return
        self.unshare()
        if with_stacks and other.stacks is not None:
            if self.own_stacks is None:
                self.own_stacks = Stacks()
            self.own_stacks.add(other.own_stacks)
        self.expand()
        other = other.with_rows()
        cdef size_t total = self.count + other.count, mine = 0, theirs = 0, index
        cdef Row *rows = allocate(total)
        for index in range(total):
            if theirs == other.count or (
                mine < self.count and self.rows[mine].offset <= other.rows[theirs].offset
            ):
                rows[index] = self.rows[mine]
                mine += 1
            else:
                rows[index] = other.rows[theirs]
                theirs += 1
        self.take(rows, total)

    def grouped(self, bytes starts not None, bytes numbers not None):
        cdef size_t runs = len(starts) // sizeof(uint64_t), run = 0, index, count = 0
        self = self.with_rows()
        if len(starts) != len(numbers) or (self.count and not runs):
            raise ValueError("each run needs a start and a number")
        cdef const uint64_t *run_starts = <const uint64_t *><const char *>starts
        cdef const uint64_t *run_numbers = <const uint64_t *><const char *>numbers
        cdef Histogram result = Histogram.__new__(Histogram)
        cdef Row *rows = allocate(min(self.count, runs))
        for index in range(self.count):
            while run + 1 < runs and run_starts[run + 1] <= self.rows[index].offset:
                run += 1
            if not count or rows[count - 1].offset != run_numbers[run]:
                rows[count] = Row(run_numbers[run], 0, 0)
                count += 1
            rows[count - 1].samples += self.rows[index].samples
            rows[count - 1].events += self.rows[index].events
        result.take(rows, count)
        return result

    def items(self):
        self = self.with_rows()
        cdef size_t index
        return [
            (self.rows[index].offset, self.rows[index].samples, self.rows[index].events)
            for index in range(self.count)
        ]

    def __len__(self):
        return self.count if self.parts is None else self.with_rows().count

    def __eq__(self, other):
        return (
            isinstance(other, Histogram)
            and self.items() == other.items() and self.stacks == other.stacks
        )

    def __repr__(self):
        return f"Histogram({self.items()})"
