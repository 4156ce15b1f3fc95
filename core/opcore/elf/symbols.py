"""Builds a SymbolTable from an ELF file's symbol tables."""

import struct
from collections.abc import Iterator

from opcore.elf.file import SHF_EXECINSTR, ElfFile, Section, parsing
from opcore.symboltable import SymbolTable

_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
_BINDING_RANK = {1: 0, 2: 0}  # Global and weak names come before local ones.

# start, size (0 if unknown), end of its section, rank among aliases, name
_Candidate = tuple[int, int, int, int, bytes]


def read_symbols(elf: ElfFile) -> SymbolTable:
    """The functions of .symtab and .dynsym. Raises DamagedElf."""
    with parsing():
        best: dict[int, _Candidate] = {}
        for section in elf.sections:
            if section.type in ("SHT_SYMTAB", "SHT_DYNSYM"):
                for candidate in _functions(elf, section):
                    rival = best.setdefault(candidate[0], candidate)
                    if rival is not candidate and _preference(candidate) < _preference(rival):
                        best[candidate[0]] = candidate
        table = _tabulate(elf, sorted(best.values()))
        table.facts = _facts(elf)
        return table


def _facts(elf: ElfFile) -> dict[str, str | int | bytes]:
    facts: dict[str, str | int | bytes] = {
        "machine": elf.machine,
        "has_symtab": int(any(section.type == "SHT_SYMTAB" for section in elf.sections)),
    }
    if text := elf.section(".text"):
        facts["text_address"] = text.elf_address
    if link := elf.section(".gnu_debuglink"):
        data = elf.contents(link)
        name = data.partition(b"\0")[0]
        checksum_at = (len(name) + 4) & ~3
        if name and checksum_at + 4 <= len(data):
            facts["debuglink"] = name
            facts["debuglink_crc"] = struct.unpack_from(f"{elf.byte_order}I", data, checksum_at)[0]
    return facts


def _preference(candidate: _Candidate) -> tuple[bool, int, int, int, bytes]:
    """Of several names for one address, take the one that a programmer would have written."""
    _, size, _, rank, name = candidate
    return size == 0, rank, len(name) - len(name.lstrip(b"_")), len(name), name


def _functions(elf: ElfFile, table: Section) -> Iterator[_Candidate]:
    # Decoded from raw bytes: pyelftools takes thirty times as long on a large table.
    layout = struct.Struct(elf.byte_order + ("IBxHQQ" if elf.is_64_bit else "IIIBxH"))
    data = elf.contents(table)
    entries = layout.iter_unpack(data[: len(data) - len(data) % layout.size])
    if not elf.is_64_bit:
        entries = ((name, info, index, start, size) for name, start, size, info, index in entries)
    names = elf.contents(elf.sections[table.link]) + b"\0"
    code_ends = {
        index: section.elf_address + section.size
        for index, section in enumerate(elf.sections)
        if section.flags & SHF_EXECINSTR
    }
    for name_at, info, index, start, size in entries:
        if index in code_ends and info & 15 in (_STT_FUNC, _STT_GNU_IFUNC, _STT_NOTYPE):
            name = names[name_at : names.find(b"\0", name_at)].partition(b"@")[0]
            # $x, $d and .L names mark places for the assembler, not functions.
            if name and not name.startswith((b"$", b".L")):
                yield start, size, code_ends[index], _BINDING_RANK.get(info >> 4, 1), name


def _tabulate(elf: ElfFile, candidates: list[_Candidate]) -> SymbolTable:
    table = SymbolTable(elf.code_segments())
    covered_until = 0
    for index, (start, size, section_end, _, name) in enumerate(candidates):
        if size:
            covered_until = max(covered_until, start + size)
        elif start < covered_until:
            continue  # A label inside a function.
        else:
            following = candidates[index + 1][0] if index + 1 < len(candidates) else section_end
            size = min(following, section_end) - start
        if size > 0:
            table.append(start, size, name)
    return table
