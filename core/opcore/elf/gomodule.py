"""Finds the parts of a Go program's .gopclntab, and the address that its code is counted from.

The table's header does not say how long its parts are, and since Go 1.26 not where the code
begins. The runtime's `moduledata` says both. It has no symbol in a stripped program, so it is found
by its pointer to the header.
"""

import itertools
import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opcore.elf.file import DamagedElf, ElfFile
from opcore.symboltable import Segment

# The first release of Go that has each format, by its magic number.
_FORMATS = {0xFFFFFFFA: 116, 0xFFFFFFF0: 118, 0xFFFFFFF1: 120}
_TABLE_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
_GO_SECTIONS = (*_TABLE_SECTIONS, ".go.buildinfo", ".note.go.buildid")
_GO_NOTE_NAME = b"Go\0\0"
_MAX_NOTE_BYTES = 4096
_HEADER_BYTES = 8
_PF_W = 2
_RELATIVE = {"EM_X86_64": 8, "EM_AARCH64": 1027}
_CHUNK_BYTES = 1 << 20
_MAX_MATCH_BYTES = 32
_MAX_CANDIDATES = 8
_MAX_PART_BYTES = 256 << 20

# The words of `moduledata` that hold the lengths of three slices, and three addresses.
_NAMES_LENGTH, _VALUES_LENGTH, _FUNCTIONS_LENGTH = 2, 11, 14
_MIN_PC, _MAX_PC, _TEXT = 20, 21, 22


class GoModule(NamedTuple):
    """The parts of a table, which Go calls funcnametab, pctab and pclntable.

    `version` is 116, 118 or 120. Instructions are multiples of `quantum` bytes. The
    functions lie from `start` to `end`, and their entries count from `base`.
    """

    version: int
    quantum: int
    function_count: int
    base: int
    start: int
    end: int
    names: bytes
    values: bytes
    functions: bytes


def go_module(elf: ElfFile) -> GoModule | None:
    """Return None for a file that is not Go, or older than Go 1.16. Raises DamagedElf."""
    if not _is_go(elf):
        return None
    headers = list(itertools.islice(_headers(elf), _MAX_CANDIDATES))
    for header in headers:
        if module := _module_of(elf, header):
            return module
    if headers:
        raise DamagedElf("the Go runtime's description of it was not found")
    return None


def _is_go(elf: ElfFile) -> bool:
    if elf.sections:
        return any(section.name in _GO_SECTIONS for section in elf.sections)
    notes = elf.segments("PT_NOTE")[:_MAX_CANDIDATES]
    return any(
        _GO_NOTE_NAME in elf.read(note.file_offset, min(note.size, _MAX_NOTE_BYTES))
        for note in notes
    )


def _headers(elf: ElfFile) -> Iterator[int]:
    """Yield the addresses of what looks like a header. A C linker may merge its section away."""
    magic = b"|".join(re.escape(struct.pack(f"{elf.byte_order}I", one)) for one in _FORMATS)
    pattern = b"(?:%b)\0\0[\1\2\4]%c" % (magic, 8 if elf.is_64_bit else 4)
    places = [
        Segment(section.file_offset, min(section.size, _HEADER_BYTES), section.elf_address)
        for section in elf.sections
        if section.name in _TABLE_SECTIONS and section.type != "SHT_NOBITS"
    ]
    return (address for address, _ in _search(elf, places or elf.segments("PT_LOAD"), pattern))


def _module_of(elf: ElfFile, header: int) -> GoModule | None:
    magic, quantum = struct.unpack(f"{elf.byte_order}I2xBx", elf.read_loaded(header, _HEADER_BYTES))
    version, word = _FORMATS.get(magic), elf.layout("I", "Q")
    if version is None:
        return None
    count, *words = _words(elf, header + _HEADER_BYTES, 7 if version == 116 else 8)
    names, _, _, values, functions = (header + offset for offset in words[-5:])
    for module in itertools.islice(_pointers_to(elf, header), _MAX_CANDIDATES):
        if _pointer_at(elf, module + word.size) != names:
            continue
        lengths = _words(elf, module, _TEXT + 1)
        start, end, text = (
            _pointer_at(elf, module + index * word.size) for index in (_MIN_PC, _MAX_PC, _TEXT)
        )
        parts = (names, _NAMES_LENGTH), (values, _VALUES_LENGTH), (functions, _FUNCTIONS_LENGTH)
        if any(lengths[index] > _MAX_PART_BYTES for _, index in parts):
            raise DamagedElf("it is too large")
        contents = (elf.read_loaded(address, lengths[index]) for address, index in parts)
        base = 0 if version == 116 else text
        return GoModule(version, quantum, count, base, start, end, *contents)
    return None


def _words(elf: ElfFile, elf_address: int, count: int) -> tuple[int, ...]:
    layout = elf.layout(f"{count}I", f"{count}Q")
    return layout.unpack(elf.read_loaded(elf_address, layout.size))


def _pointers_to(elf: ElfFile, target: int) -> Iterator[int]:
    """Yield the addresses of the writable words that point to an address."""
    pointer = re.escape(elf.layout("I", "Q").pack(target))
    yield from (address for address, _ in _search(elf, elf.segments("PT_LOAD", _PF_W), pointer))
    for relocation in _relative_relocations(elf, None, target):
        yield relocation[0]


def _pointer_at(elf: ElfFile, elf_address: int) -> int:
    """Return a pointer. Some linkers leave it zero, and give it in a relocation alone."""
    (stored,) = _words(elf, elf_address, 1)
    return stored or next((one[2] for one in _relative_relocations(elf, elf_address, None)), 0)


def _relative_relocations(
    elf: ElfFile, place: int | None, addend: int | None
) -> Iterator[tuple[int, ...]]:
    """Yield those that have the given fields. There are too many to decode them all."""
    if elf.machine not in _RELATIVE or not elf.is_64_bit:
        return
    word = struct.Struct(f"{elf.byte_order}Q")
    fields = place, _RELATIVE[elf.machine], addend
    pattern = b"".join(b".{8}" if one is None else re.escape(word.pack(one)) for one in fields)
    tables = [Segment(s.file_offset, s.size, 0) for s in elf.sections if s.type == "SHT_RELA"]
    for position, entry in _search(elf, tables, pattern):
        if position % len(entry) == 0:
            yield struct.unpack(f"{elf.byte_order}3Q", entry)


def _search(elf: ElfFile, places: Iterable[Segment], pattern: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each match with its address. However the places overlap, a file's worth is read."""
    compiled, budget = re.compile(pattern, re.DOTALL), elf.size
    for place in places:
        if (budget := budget - place.size) < 0:
            return
        for done in range(0, place.size, _CHUNK_BYTES):
            size = min(_CHUNK_BYTES + _MAX_MATCH_BYTES, place.size - done)
            for match in compiled.finditer(elf.read(place.file_offset + done, size)):
                if match.start() < _CHUNK_BYTES:
                    yield place.elf_address + done + match.start(), match[0]
