"""Checksums of a file's code and DWARF, which tell apart two builds that share a build ID.

They cover only what strip, objcopy, dwz and patchelf leave as it is. A CRC is enough, because the
file's owner gains nothing from a collision, and it costs little more than the reading.
"""

import contextlib
import itertools
import struct
import zlib
from collections.abc import Iterable

from opcore.elf.compression import compression_of, file_pieces, section_pieces
from opcore.elf.file import SHF_ALLOC, SHF_EXECINSTR, DamagedElf, ElfFile, Section, parsing
from opcore.symboltable import Facts

# The ELF address and the size of some code.
Range = tuple[int, int]

_RANGE = struct.Struct("<QQ")
_ELF_HEADER_BYTES = 64
_MAX_RANGES = 1024
_MAX_LINE_BYTES = 1024**3
# These sections are most of a large file, and only inlined functions depend on them.
_MAX_PREFIX_BYTES = 16 * 1024**2


def checksums(elf: ElfFile) -> Facts:
    """Return the facts for a kept symbol table. A part that is absent or damaged gives none."""
    facts: Facts = {}
    with contextlib.suppress(DamagedElf), parsing():
        if 0 < len(ranges := code_ranges(elf)) <= _MAX_RANGES:
            packed = b"".join(itertools.starmap(_RANGE.pack, ranges))
            facts |= {"code_ranges": packed, "code_crc": code_crc(elf, ranges)}
    with contextlib.suppress(DamagedElf):
        facts |= dwarf_checksums(elf)
    return facts


def code_ranges(elf: ElfFile) -> list[Range]:
    """Return the sections of code, which a debug file lists too, or else the code segments."""
    if elf.sections:
        flags = SHF_ALLOC | SHF_EXECINSTR
        code = (section for section in elf.sections if section.flags & flags == flags)
        return sorted((section.elf_address, section.size) for section in code if section.size)
    ranges = []
    for file_offset, size, elf_address in elf.code_segments():
        # The file's header says where the sections are, so it differs from that of the original.
        if size > (skipped := max(_ELF_HEADER_BYTES - file_offset, 0)):
            ranges.append((elf_address + skipped, size - skipped))
    return ranges


def recorded_ranges(facts: Facts) -> list[Range]:
    """Return the ranges that the fact `code_crc` covers."""
    packed = facts.get("code_ranges")
    if not isinstance(packed, bytes) or len(packed) % _RANGE.size:
        return []
    return list(_RANGE.iter_unpack(packed))


def code_crc(elf: ElfFile, ranges: list[Range]) -> int:
    """Return the CRC of what a loader would put at these addresses. Raises DamagedElf."""
    if sum(size for _, size in ranges) > elf.size:
        raise DamagedElf("its code is larger than the file")
    crc = 0
    for elf_address, size in ranges:
        segment = elf.loaded_from(elf_address)
        if size > segment.size:
            raise DamagedElf(f"the code at {elf_address:#x} runs past the end of its segment")
        crc = _crc(file_pieces(elf, segment.file_offset, size), crc)
    return crc


def dwarf_checksums(elf: ElfFile) -> Facts:
    """Return checksums of the line table, the entries and their strings. Raises DamagedElf."""
    lines = dwarf_section(elf, "line")
    if lines is None or _size(elf, lines) > _MAX_LINE_BYTES:
        return {}
    crc = _crc(section_pieces(elf, lines))
    if file_names := dwarf_section(elf, "line_str"):
        crc = _crc(section_pieces(elf, file_names), crc, _MAX_LINE_BYTES)
    facts: Facts = {"line_crc": crc}
    if elf.section(".gnu_debugaltlink") or dwarf_section(elf, "sup"):
        return facts  # dwz has moved strings and entries to another file.
    if strings := dwarf_section(elf, "str"):
        facts["str_crc"] = _crc(section_pieces(elf, strings), 0, _MAX_PREFIX_BYTES)
    if entries := dwarf_section(elf, "info"):
        facts["info_crc"] = _crc(section_pieces(elf, entries), 0, _MAX_PREFIX_BYTES)
        abbreviations = dwarf_section(elf, "abbrev")
        facts["info_size"] = sum(_size(elf, s) for s in (entries, abbreviations) if s)
    return facts


def dwarf_differs(ours: Facts, theirs: Facts) -> bool:
    """Whether two sets of DWARF checksums cannot be of one build."""
    keys = ["line_crc", "str_crc"]
    # dwz rewrites the entries even of a single file, but only if that makes them smaller.
    if ours.get("info_size") == theirs.get("info_size"):
        keys.append("info_crc")
    return any(ours[key] != theirs[key] for key in keys if key in ours and key in theirs)


def dwarf_section(elf: ElfFile, name: str) -> Section | None:
    """Return .debug_NAME or .zdebug_NAME, if the file has content for it."""
    section = elf.section(f".debug_{name}") or elf.section(f".zdebug_{name}")
    return section if section and section.size and section.type != "SHT_NOBITS" else None


def _size(elf: ElfFile, section: Section) -> int:
    return (compression_of(elf, section) or section).size


def _crc(pieces: Iterable[bytes], crc: int = 0, limit: int = 1 << 62) -> int:
    for piece in pieces:
        crc = zlib.crc32(piece[:limit], crc)
        if (limit := limit - len(piece)) <= 0:
            break
    return crc
