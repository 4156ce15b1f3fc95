"""Collects the functions that ELF symbol tables name, and picks one name for each address."""

import itertools
from collections.abc import Iterator, Mapping

from opcore.elf.file import SHF_EXECINSTR, DamagedElf, ElfFile, Section

_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
_STB_GLOBAL, _STB_WEAK = 1, 2
_CODE_INFOS = frozenset(
    info for info in range(256) if info & 15 in (_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC)
)
# Linkers let names share their tails, but not to this extent.
_MAX_NAME_SHARING = 64

# A symbol's size, name and st_info.
_Function = tuple[int, bytes, int]


class Functions:
    """Functions by their start.

    `labels` have no size of their own, and hold the distance to the end of their section instead.
    `indirect` maps the resolver of each indirect function to the name that it resolves.
    """

    def __init__(self) -> None:
        self.sized: dict[int, _Function] = {}
        self.labels: dict[int, _Function] = {}
        self.indirect: dict[int, bytes] = {}

    def add_file(self, elf: ElfFile) -> None:
        """Take .symtab and .dynsym. A relocatable file's sections overlap, so only .text counts."""
        code = {
            index: section.elf_address + section.size
            for index, section in enumerate(elf.sections)
            if section.flags & SHF_EXECINSTR and (elf.type != "ET_REL" or section.name == ".text")
        }
        for section in elf.sections:
            if section.type in ("SHT_SYMTAB", "SHT_DYNSYM"):
                self.add_table(elf, section, elf.contents(elf.sections[section.link]), code)

    def add_table(
        self, elf: ElfFile, table: Section, names: bytes, code: Mapping[int, int]
    ) -> None:
        """`code` maps the index of each section of code to its end.

        This loop sets the time for a large binary, so it calls as little as it can.
        """
        # A version, as in memcpy@GLIBC_2.14, is no part of the name.
        names = names.replace(b"@", b"\0") + b"\0"
        budget = _MAX_NAME_SHARING * len(names)
        for name_at, info, index, start, size in symbol_entries(elf, table):
            if index not in code or info not in _CODE_INFOS:
                continue
            name_end = names.find(0, name_at)
            name = names[name_at:name_end]
            budget -= name_end - name_at
            if name_end < 0 or budget < 0:
                raise DamagedElf("the names of its symbols lie outside their table, or overlap")
            found, section_end = self.sized, code[index]
            if not size:
                found, size, name = self.labels, section_end - start, _label(name)
            if not name or start >= section_end:
                continue
            function = size, name, info
            if found.setdefault(start, function) != function:
                found[start] = min(found[start], function, key=_preference)
            if info & 15 == _STT_GNU_IFUNC:
                self.indirect[start] = min(name, self.indirect.get(start, name), key=_plainness)

    def add_stub(self, start: int, size: int, name: bytes) -> None:
        if not name and start in self.labels:
            # lld moves an indirect function's symbol to its stub once the address is taken.
            name = self.labels[start][1].removesuffix(b"@plt") + b"@plt"
        if name or start not in self.sized:
            self.sized[start] = size, name, _STT_FUNC


def symbol_entries(elf: ElfFile, table: Section) -> Iterator[tuple[int, ...]]:
    """Each symbol's st_name, st_info, st_shndx, st_value and st_size."""
    layout = elf.layout("IIIBxH", "IBxHQQ")
    entries = itertools.chain.from_iterable(
        map(layout.iter_unpack, elf.batches(table, layout.size))
    )
    if elf.is_64_bit:
        return entries
    return ((name, info, index, start, size) for name, start, size, info, index in entries)


def _label(name: bytes) -> bytes:
    """What a symbol without a size calls the code after it, if anything."""
    # $x, $d and .L names mark places for the assembler, not functions.
    if name.startswith((b"$", b".L")) or name == b"_PROCEDURE_LINKAGE_TABLE_":
        return b""
    if name.endswith((b"$plt", b"$pltgot")):  # mold's names for its stubs.
        return name.rpartition(b"$")[0] + b"@plt"
    return name


def _preference(function: _Function) -> tuple[bool, tuple[int, int, bytes]]:
    """Of several names for one address, take the one that a programmer would have written."""
    _, name, info = function
    return info >> 4 not in (_STB_GLOBAL, _STB_WEAK), _plainness(name)


def _plainness(name: bytes) -> tuple[int, int, bytes]:
    return len(name) - len(name.lstrip(b"_")), len(name), name
