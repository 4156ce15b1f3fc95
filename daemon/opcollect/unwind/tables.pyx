"""The unwind tables that the drain has at hand, within a bound on their memory.

An inspector made them from a stranger's file, so each is checked as it comes in. After that a
hostile one can give wrong stacks for that file, and nothing worse.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from opcollect.unwind.rules cimport COLUMNS, FROM_CFA, FROM_NOWHERE, TableHeader

import contextlib
import threading

NO_TABLE = HAS_NO_TABLE
MAX_TABLES = TABLE_SLOTS
MAX_TABLE_BYTES = 32 * 1024**2


cdef Table validated(content) except *:
    """Return a table that points into `content`, whose bytes must never move."""
    cdef Py_buffer view
    PyObject_GetBuffer(content, &view, PyBUF_SIMPLE)
    cdef const TableHeader *header = <const TableHeader *>view.buf
    PyBuffer_Release(&view)
    cdef size_t size = len(content), index, column
    cdef Table table
    if size < sizeof(TableHeader) or size != (
        sizeof(TableHeader) + sizeof(Rule) * header.rule_count + 6 * <size_t>header.row_count
    ):
        raise ValueError("its parts do not add up to its size")
    table.architecture, table.row_count = header.architecture, header.row_count
    table.rules = <const Rule *>(header + 1)
    table.starts = <const uint32_t *>(table.rules + header.rule_count)
    table.rule_numbers = <const uint16_t *>(table.starts + header.row_count)
    for index in range(header.row_count):
        if table.rule_numbers[index] >= header.rule_count:
            raise ValueError("a row has no rule")
    for index in range(header.rule_count):
        if table.rules[index].cfa.base > FROM_NOWHERE or table.rules[index].cfa.base == FROM_CFA:
            raise ValueError("a rule names no register")
        if table.rules[index].cfa_index > FROM_NOWHERE:
            raise ValueError("a rule names no register")
        for column in range(COLUMNS):
            if table.rules[index].columns[column].base > FROM_NOWHERE:
                raise ValueError("a rule names no register")
    return table


@cython.final
cdef class Tables:
    def __cinit__(self, Lock lock, size_t max_bytes=56 * 1024**2):
        self.lock, self.max_bytes, self.contents = lock, max_bytes, {}
        self.changing, self.removed = threading.Lock(), {}

    def __dealloc__(self):
        free(self.slots)
        free(self.cache)

    cdef void remove(self, Table *table) except *:
        table.rules = NULL
        self.removed[table.number] = self.contents.pop(table.number)
        self.size -= len(self.removed[table.number])

    cdef void free_removed(self) except *:
        """Free the tables that were removed. It can be slow, so it is done without the lock."""
        for number in self.removed if self.kernel is not None else ():
            self.kernel.remove(number)
        self.removed.clear()

    cdef uint32_t largest_owner(self, uint32_t asker, size_t size) except? 0:
        """Return who has the most bytes and slots, once the asker's next table is added."""
        cdef size_t slot_bytes = self.max_bytes // TABLE_SLOTS
        cdef const Table *table
        shares = {}
        for number, content in self.contents.items():
            table = &self.slots[<size_t>number % TABLE_SLOTS]
            shares[table.owner] = shares.get(table.owner, 0) + max(len(content), slot_bytes)
        if asker in shares:
            shares[asker] += size
        return max(shares, key=shares.get)

    cdef Table *make_room(self, uint32_t asker, size_t size) except NULL:
        """Return a free slot, after evicting the largest owner's least recently used tables."""
        cdef uint32_t owner
        cdef Table *oldest
        cdef Table *table
        if self.cache == NULL:
            self.cache = <Cached *>calloc(CACHE_SLOTS, sizeof(Cached))
        if self.slots == NULL and self.cache != NULL:
            self.slots = <Table *>calloc(TABLE_SLOTS, sizeof(Table))
        if self.slots == NULL:
            raise MemoryError
        while self.contents and (
            self.size + size > self.max_bytes or len(self.contents) == TABLE_SLOTS
        ):
            oldest, owner = NULL, self.largest_owner(asker, size)
            for table in self.slots[:TABLE_SLOTS]:
                if table.rules != NULL and table.owner == owner and (
                    oldest == NULL or table.used_at < oldest.used_at
                ):
                    oldest = table
            self.remove(oldest)
        table = self.slots
        while table.rules != NULL:
            table += 1
        return table

    def put(self, bytes content not None, uint32_t owner=0):
        cdef object number
        memory, array = content, None
        with self.changing:
            if self.kernel is not None and content:
                with contextlib.suppress(OSError):  # Its stacks are then walked by the drain.
                    memory, array = self.kernel.share(content)
            number = self.insert(memory, owner)
            self.free_removed()
            if array is not None:
                self.kernel.insert(number, array)
        return number

    cdef uint32_t insert(self, content, uint32_t owner) except 0:
        cdef Table table = validated(content)
        cdef Table *slot
        with self.lock:
            slot = self.make_room(owner, len(content))
            table.owner = owner
            # Mappings and the cache may still refer to the slot's earlier numbers.
            table.number = (slot.number or slot - self.slots) + TABLE_SLOTS
            if table.number < TABLE_SLOTS:
                table.number += TABLE_SLOTS
                memset(self.cache, 0, CACHE_SLOTS * sizeof(Cached))
            self.clock += 1
            table.used_at = self.clock
            self.contents[table.number] = content
            self.size += len(content)
            slot[0] = table
        return table.number

    def clear(self):
        with self.changing:
            with self.lock:
                for number in list(self.contents):
                    self.remove(&self.slots[<size_t>number % TABLE_SLOTS])
            self.free_removed()

    def share_with(self, kernel):
        self.kernel = kernel
        self.clear()

    def __contains__(self, number):
        return number in self.contents
