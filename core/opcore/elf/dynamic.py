"""Finds the exported functions of a file without section headers, as the loader would."""

import struct
from collections.abc import Mapping

from opcore.elf.file import ElfFile, Section
from opcore.elf.functions import Functions

_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 4, 5, 6, 10, 11
_DT_GNU_HASH = 0x6FFFFEF5
# Symbols still refer to their sections. Index 0 means undefined, and linked files have a few dozen.
_DEFINED = range(1, 256)


def add_dynamic_symbols(elf: ElfFile, functions: Functions) -> None:
    code_end = max((s.elf_address + s.size for s in elf.code_segments()), default=0)
    for segment in elf.segments("PT_DYNAMIC")[:1]:
        data = elf.read(segment.file_offset, segment.size)
        tags: dict[int, int] = dict(elf.layout("II", "QQ").iter_unpack(data))
        start = elf.loaded_from(tags[_DT_SYMTAB])
        size = _symbol_count(elf, tags) * tags[_DT_SYMENT]
        table = Section("", "SHT_DYNSYM", 0, start.elf_address, start.file_offset, size, 0, 0, 0, 0)
        names = elf.read_loaded(tags[_DT_STRTAB], tags[_DT_STRSZ])
        functions.add_table(elf, table, names, dict.fromkeys(_DEFINED, code_end))


def _symbol_count(elf: ElfFile, tags: Mapping[int, int]) -> int:
    """Return the number of dynamic symbols, which only the hash tables give."""

    def words(elf_address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{elf.byte_order}{count}I", elf.read_loaded(elf_address, 4 * count))

    if _DT_HASH in tags:
        return words(tags[_DT_HASH], 2)[1]
    buckets, first_hashed, filter_words, _ = words(tags[_DT_GNU_HASH], 4)
    buckets_at = tags[_DT_GNU_HASH] + 16 + filter_words * (8 if elf.is_64_bit else 4)
    last = max(words(buckets_at, buckets), default=0)
    if last < first_hashed:
        return first_hashed
    # The last bucket's chain ends at the last symbol, with its lowest bit set.
    while not words(buckets_at + 4 * (buckets + last - first_hashed), 1)[0] & 1:
        last += 1
    return last + 1
