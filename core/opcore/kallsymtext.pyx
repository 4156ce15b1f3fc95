"""Parses the 100,000 lines of kallsyms, which in Python costs more than a whole report."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, strlen

import os

cdef enum:
    BATCH = 1024

cdef frozenset LANDMARKS = frozenset(
    (b"_text", b"_stext", b"_etext", b"__cpuidle_text_start", b"__cpuidle_text_end")
)

ctypedef struct Word:
    const char *text
    size_t size


cdef inline bint starts_with(Word word, const char *prefix) noexcept:
    return word.size >= strlen(prefix) and memcmp(word.text, prefix, strlen(prefix)) == 0


cdef inline bint ends_with(Word word, const char *suffix) noexcept:
    cdef size_t size = strlen(suffix)
    return word.size >= size and memcmp(word.text + word.size - size, suffix, size) == 0


cdef inline bint equals(Word word, const char *text) noexcept:
    return word.size == strlen(text) and starts_with(word, text)


cdef bint is_function(Word kind, Word name) noexcept:
    """Whether a symbol is a function. Padding and section borders only end the one before."""
    return kind.size == 1 and kind.text[0] in b"tTwW" and not (
        starts_with(name, "__cfi_") or starts_with(name, "__pfx_")
        or starts_with(name, "$") or starts_with(name, ".L")
        or ends_with(name, "_text_start") or ends_with(name, "_text_end")
    )


cdef bint is_generated_alias(Word name) noexcept:
    return (
        equals(name, "init_module") or equals(name, "cleanup_module") or starts_with(name, "__pi_")
        # A system call with no arguments has one entry point for 32-bit and 64-bit programs.
        or starts_with(name, "__ia32_")
    )


cdef size_t name_rank(Word name) noexcept:
    """Return a rank. Of several names for one address, the one with the lowest is shown."""
    cdef size_t underscores = 0
    while underscores < name.size and name.text[underscores] == c'_':
        underscores += 1
    return underscores + (<size_t>is_generated_alias(name) << 30)


cdef inline bint may_be_folded(Word kind, Word name) noexcept:
    """Whether gcc may have merged this function with another. It does so only to local ones."""
    return kind.text[0] == c't' and not is_generated_alias(name)


@cython.final
cdef class TableBuilder:
    """Fills a SymbolTable from symbols in address order. Each function ends at the next symbol."""

    cdef object table
    cdef uint64_t base
    cdef readonly uint64_t address
    cdef bytes name
    cdef bint name_may_be_folded
    # If the address has several names: whether each may be a folded function.
    cdef dict shared_names
    # The batch that has not been added to the table yet.
    cdef list names, other_names
    cdef uint32_t names_size
    cdef uint64_t starts[BATCH]
    cdef uint32_t sizes[BATCH]
    cdef uint32_t name_ends[BATCH]

    def __init__(self, table, base):
        self.table, self.base, self.address, self.name, self.names = table, base, base, b"", []
        self.names_size = len(table.names)
        self.other_names = []

    def add(self, address, bytes kind not None, bytes name not None):
        self.take(address, Word(kind, len(kind)), Word(name, len(name)))

    def finish(self, end):
        self.end_function(min(end, 2**64 - 1))
        self.flush()

    cdef int take(self, uint64_t address, Word kind, Word name) except -1:
        if address > self.address:
            self.end_function(address)
        if address != self.address or not is_function(kind, name):
            return 0
        if self.name:
            if self.shared_names is None:
                self.shared_names = {self.name: self.name_may_be_folded}
            self.shared_names[name.text[:name.size]] = may_be_folded(kind, name)
            if name_rank(name) >= name_rank(Word(self.name, len(self.name))):
                return 0
        self.name, self.name_may_be_folded = name.text[:name.size], may_be_folded(kind, name)
        return 0

    cdef int end_function(self, uint64_t end) except -1:
        cdef size_t count = len(self.names)
        if self.name:
            if self.shared_names is not None:
                self.note_other_names()
            self.names.append(self.name)
            self.names_size += len(self.name)
            self.starts[count], self.name_ends[count] = self.address - self.base, self.names_size
            self.sizes[count] = min(end - self.address, <uint64_t>0xFFFFFFFFU)
            if count + 1 == BATCH:
                self.flush()
        self.address, self.name = end, b""
        return 0

    cdef int note_other_names(self) except -1:
        folded = [name for name, is_local in self.shared_names.items() if is_local]
        if len(folded) < 2:
            folded = []
        aliases = sorted(self.shared_names.keys() - {self.name, *folded})
        self.other_names.append((self.address - self.base, aliases, sorted(folded)))
        self.shared_names = None
        return 0

    cdef int flush(self) except -1:
        cdef size_t count = len(self.names)
        self.table.starts.frombytes((<char *>self.starts)[:8 * count])
        self.table.sizes.frombytes((<char *>self.sizes)[:4 * count])
        self.table.name_ends.frombytes((<char *>self.name_ends)[:4 * count])
        self.table.names += b"".join(self.names)
        for start, aliases, folded in self.other_names:
            self.table.set_other_names(start, aliases, folded)
        self.names, self.other_names = [], []
        return 0


cdef inline Word next_word(const char **at, const char *end) noexcept:
    cdef const char *start = at[0]
    while start < end and <unsigned char>start[0] <= c' ':
        start += 1
    cdef const char *stop = start
    while stop < end and <unsigned char>stop[0] > c' ':
        stop += 1
    at[0] = stop
    return Word(start, stop - start)


cdef inline uint64_t address_in(Word digits) noexcept:
    """Return the value of a hexadecimal word, or 0 if it is not one."""
    cdef uint64_t address = 0
    cdef char digit
    for digit in digits.text[:digits.size]:
        digit |= 0x20
        if address >> 60 or not (c'0' <= digit <= c'9' or c'a' <= digit <= c'f'):
            return 0
        address = address << 4 | (digit - c'0' if digit <= c'9' else digit - c'a' + 10)
    return address


def read_lines(lines, text, landmarks, outside, bint with_text):
    """Fill the three collections of a `Kallsyms` from the lines of its file."""
    cdef TableBuilder builder = None
    cdef const char *at
    cdef const char *end
    cdef Word kind, name, owner
    cdef uint64_t address
    cdef bytes line
    for line in lines:
        at = line
        end = at + len(line)
        if not with_text and not ends_with(Word(at, end - at), "]\n"):
            continue
        address = address_in(next_word(&at, end))
        kind = next_word(&at, end)
        name = next_word(&at, end)
        owner = next_word(&at, end)
        if address == 0 or name.size == 0:
            continue
        if owner.size:
            outside[os.fsdecode(owner.text[:owner.size].strip(b"[]"))].append(
                (address, kind.text[:kind.size], name.text[:name.size])
            )
            continue
        if ends_with(name, "text") or starts_with(name, "__cpuidle_"):
            if name.text[:name.size] in LANDMARKS:
                landmarks[name.text[:name.size]] = address
        if equals(name, "_stext"):
            if builder is not None:
                builder.flush()
            builder = TableBuilder(text, address)
        elif builder is not None and equals(name, "_etext"):
            builder.finish(max(address, builder.address))
            builder = None
        elif builder is not None:
            builder.take(address, kind, name)
    if builder is not None:
        builder.flush()
