"""Relates an image's addresses to those of one of its files.

They differ for a library that was prelinked after its debug file was split off; for the kernel,
whose addresses count from _stext; and for a module, whose sections the kernel laid out.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opcore.elf.file import SHF_EXECINSTR, ElfFile, Section, parsing
from opcore.elf.functions import symbol_entries
from opcore.elf.symbols import read_symbols
from opcore.model.images import KERNEL_IMAGE, Image
from opcore.symboltable import Symbol, SymbolTable

_STT_FUNC = 2
_SECTION_FACT = "section:"
_MODULE_ALIASES = (b"init_module", b"cleanup_module")


class Location(NamedTuple):
    """An address of a file. In a relocatable one, it counts from the section of this index."""

    section: int | None
    address: int


class _Entry(NamedTuple):
    name: bytes
    kind: int
    section: int
    value: int
    size: int


class LinkedPlacement:
    """A linked file, whose addresses are the image's plus a constant."""

    def __init__(self, shift: int) -> None:
        self._shift = shift

    def locate(self, elf_address: int) -> Location | None:
        address = elf_address + self._shift
        return Location(None, address) if 0 <= address < 1 << 64 else None

    def code(self, elf: ElfFile, symbol: Symbol) -> bytes | None:
        for segment in elf.code_segments():
            if 0 <= (inside := symbol.start + self._shift - segment.elf_address) < segment.size:
                size = min(symbol.end - symbol.start, segment.size - inside)
                return elf.read(segment.file_offset + inside, size)
        return None

    def symbols(self, elf: ElfFile) -> SymbolTable:
        """Return the file's functions, at the image's addresses."""
        found = read_symbols(elf, with_checksums=False)
        return found.moved_down(self._shift) if self._shift else found


class ModulePlacement:
    """A module's file, each of whose sections has its own offset in the image."""

    def __init__(self, sections: dict[int, tuple[int, Section]]) -> None:
        self._sections = sections

    def locate(self, elf_address: int) -> Location | None:
        for index, (offset, section) in self._sections.items():
            if 0 <= elf_address - offset < section.size:
                return Location(index, elf_address - offset)
        return None

    def code(self, elf: ElfFile, symbol: Symbol) -> bytes | None:
        """Return the code unrelocated: calls and references out of the section are blank."""
        location = self.locate(symbol.start)
        if location is None or location.section is None:
            return None
        _, section = self._sections[location.section]
        size = min(symbol.end - symbol.start, section.size - location.address)
        return elf.read(section.file_offset + location.address, size)

    def symbols(self, elf: ElfFile) -> SymbolTable:
        functions = sorted(
            (self._sections[section][0] + value, name in _MODULE_ALIASES, name, size)
            for name, kind, section, value, size in _entries(elf)
            if kind == _STT_FUNC and size and section in self._sections
            if value < self._sections[section][1].size and not name.startswith(b"__pfx_")
        )
        table = SymbolTable()
        for start, _, name, size in functions:
            if not table or table.starts[-1] != start:
                table.append(start, size, name)
        return table


Placement = LinkedPlacement | ModulePlacement


def placement_of(elf: ElfFile, image: Image, table: SymbolTable) -> Placement:
    """Return how a file's addresses map to the image's. Raises DamagedElf.

    `table` is the image's own, whose facts say how it was laid out.
    """
    if elf.type == "ET_REL":
        return ModulePlacement(_module_sections(elf, table))
    text = elf.section(".text")
    if image.path == KERNEL_IMAGE:
        start = next((entry.value for entry in _entries(elf) if entry.name == b"_stext"), None)
        # With no symbol table: x86-64 and arm64 put _stext first in .text.
        return LinkedPlacement(start or (text.elf_address if text else 0))
    sampled_text = table.facts.get("text_address")
    return LinkedPlacement(
        text.elf_address - sampled_text if text and isinstance(sampled_text, int) else 0
    )


def _module_sections(elf: ElfFile, table: SymbolTable) -> dict[int, tuple[int, Section]]:
    code = [
        (index, section)
        for index, section in enumerate(elf.sections)
        if section.flags & SHF_EXECINSTR and section.size
    ]
    names = [section.name for _, section in code]
    if any(fact.startswith(_SECTION_FACT) for fact in table.facts):
        return {
            index: (offset, section)
            for index, section in code
            if isinstance(offset := table.facts.get(_SECTION_FACT + section.name), int)
            if names.count(section.name) == 1
        }
    # The first section that stays loaded comes first. Where the rest go depends on the kernel.
    staying = [entry for entry in code if not entry[1].name.startswith((".init", ".exit"))]
    if staying and not any(name.startswith(".exit") for name in names[: code.index(staying[0])]):
        return {staying[0][0]: (0, staying[0][1])}
    return {}


def _entries(elf: ElfFile) -> Iterator[_Entry]:
    for table in (section for section in elf.sections if section.type == "SHT_SYMTAB"):
        with parsing():
            names = elf.contents(elf.sections[table.link]) + b"\0"
        for name_at, info, _, section, value, size in symbol_entries(elf, table):
            name = names[name_at : names.find(b"\0", name_at)]
            yield _Entry(name, info & 15, section, value, size)
