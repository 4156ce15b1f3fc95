"""Reads an ELF file that may be damaged or hostile, with bounded reads and one kind of error."""

import contextlib
import io
import os
import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, BinaryIO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.structs import ELFStructs

from opcore.digest import sha256_hex
from opcore.elf.notes import build_id_in
from opcore.symboltable import Segment

CONTENT_PREFIX = "sha256:"
SHF_ALLOC = 2
SHF_EXECINSTR = 4

_PF_X = 1
# In place of a number that does not fit the file's header, and so is in the first section's.
_EXTENDED = 0xFFFF
_MAX_NOTE_BYTES = 64 * 1024
_MAX_CACHED_HEADERS = 128
_MAX_HEADERS = 200_000
_MAX_SECTION_NAME_BYTES = 1024
_RECORDS_PER_READ = 2048
_PARSING_ERRORS = (
    ELFError,
    LookupError,
    ValueError,
    ArithmeticError,
    struct.error,
    OSError,
    MemoryError,
)


class DamagedElf(Exception):
    """The file is not ELF, or contradicts itself."""


class Section(NamedTuple):
    """A section's header. `type` is a name such as SHT_SYMTAB, or a number if it has none."""

    name: str
    type: str | int
    flags: int
    elf_address: int
    file_offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Turn what an impossible index, length or number raises into DamagedElf."""
    try:
        yield
    except _PARSING_ERRORS as error:
        raise DamagedElf(str(error) or type(error).__name__) from error


@lru_cache(maxsize=8)
def _structs(is_64_bit: bool, byte_order: str, machine: str | None = None) -> Any:
    """Return pyelftools' header layouts. Its ELFFile imports DWARF, at 3 MB for each inspector."""
    structs = ELFStructs(little_endian=byte_order == "<", elfclass=64 if is_64_bit else 32)
    structs.create_basic_structs()
    if machine:
        structs.create_advanced_structs(e_machine=machine)
    return structs


def _parse(layout: Any, table: bytes, count: int) -> list[Any]:
    stream = io.BytesIO(table)
    return [struct_parse(layout, stream) for _ in range(count)]


# A report opens each file several times, and pyelftools takes milliseconds over its headers.
_parse_once = lru_cache(maxsize=8)(_parse)


class ElfFile:
    """Reads with read(), never mmap(), so a file that shrinks cannot raise SIGBUS."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.size = stream.seek(0, os.SEEK_END)
        identity = self.read(0, min(self.size, 16))
        if len(identity) < 16 or not identity.startswith(b"\x7fELF"):
            raise DamagedElf("it does not begin as an ELF file does")
        if not {identity[4], identity[5]} <= {1, 2}:
            raise DamagedElf("its word size or byte order is unknown")
        self.is_64_bit = identity[4] == 2
        self.byte_order = "<" if identity[5] == 1 else ">"
        layout = _structs(self.is_64_bit, self.byte_order).Elf_Ehdr
        (self._header,) = self._headers(layout, 0, 1, layout.sizeof())
        self.type, self.machine = str(self._header.e_type), str(self._header.e_machine)
        self.entry = int(self._header.e_entry)
        self._structs = _structs(self.is_64_bit, self.byte_order, self.machine)

    def layout(self, of_32_bit: str, of_64_bit: str) -> struct.Struct:
        """Return whichever of two struct formats fits this file, in its byte order."""
        return struct.Struct(self.byte_order + (of_64_bit if self.is_64_bit else of_32_bit))

    def read(self, file_offset: int, size: int) -> bytes:
        if 0 <= file_offset <= file_offset + size <= self.size:
            with parsing():
                self.stream.seek(file_offset)
                data = self.stream.read(size)
            if len(data) == size:
                return data
        raise DamagedElf("a section or segment lies beyond the end of the file")

    def read_loaded(self, elf_address: int, size: int) -> bytes:
        """Return the bytes that a loader would put at an address."""
        segment = self.loaded_from(elf_address)
        if size > segment.size:
            raise DamagedElf(f"what is at {elf_address:#x} runs past the end of its segment")
        return self.read(segment.file_offset, size)

    def loaded_from(self, elf_address: int) -> Segment:
        """Return the part of a loadable segment from an address to its end."""
        for segment in self.segments("PT_LOAD"):
            if 0 <= (skipped := elf_address - segment.elf_address) < segment.size:
                return Segment(segment.file_offset + skipped, segment.size - skipped, elf_address)
        raise DamagedElf(f"no segment holds the address {elf_address:#x}")

    def contents(self, section: Section) -> bytes:
        return b"" if section.type == "SHT_NOBITS" else self.read(section.file_offset, section.size)

    def batches(self, section: Section, record_size: int) -> Iterator[bytes]:
        """Yield a table's whole records a few at a time, to bound the memory that it takes."""
        size = 0 if section.type == "SHT_NOBITS" else section.size - section.size % record_size
        step = record_size * _RECORDS_PER_READ
        for done in range(0, size, step):
            yield self.read(section.file_offset + done, min(step, size - done))

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    @cached_property
    def sections(self) -> list[Section]:
        at, size, names_index = (self._header[f"e_sh{key}"] for key in ("off", "entsize", "strndx"))
        if not at:
            return []
        (first,) = self._headers(self._structs.Elf_Shdr, at, 1, size)
        headers = self._headers(
            self._structs.Elf_Shdr, at, self._header.e_shnum or first.sh_size, size
        )
        if not headers:
            return []
        fields = ("type", "flags", "addr", "offset", "size", "link", "info", "addralign", "entsize")
        nameless = [Section("", *(header[f"sh_{key}"] for key in fields)) for header in headers]
        with parsing():
            names = self.contents(
                nameless[first.sh_link if names_index == _EXTENDED else names_index]
            )
        starts = (names[h.sh_name : h.sh_name + _MAX_SECTION_NAME_BYTES] for h in headers)
        return [
            section._replace(name=os.fsdecode(start.partition(b"\0")[0]))
            for section, start in zip(nameless, starts, strict=True)
        ]

    def segments(self, kind: str, flags: int = 0) -> list[Segment]:
        """Return the segments of one type, such as PT_LOAD, that have all the given flags."""
        return [
            Segment(header.p_offset, header.p_filesz, header.p_vaddr)
            for header in self._program_headers
            if header.p_type == kind and header.p_flags & flags == flags
        ]

    def code_segments(self) -> list[Segment]:
        return self.segments("PT_LOAD", _PF_X)

    def build_id(self) -> str | None:
        """Return the build ID from the note segments, or a module's or debug file's sections."""
        for header in self._program_headers:
            if header.p_type == "PT_NOTE" and (
                found := self._note(header.p_offset, header.p_filesz, header.p_align)
            ):
                return found
        for section in self.sections:
            if section.type == "SHT_NOTE" and (
                found := self._note(section.file_offset, section.size, section.alignment)
            ):
                return found
        return None

    @cached_property
    def _program_headers(self) -> list[Any]:
        at, count, size = (self._header[f"e_ph{key}"] for key in ("off", "num", "entsize"))
        if count == _EXTENDED and self.sections:
            count = self.sections[0].info
        return self._headers(self._structs.Elf_Phdr, at, count, size)

    def _headers(self, layout: Any, file_offset: int, count: int, size: int) -> list[Any]:
        if not count:
            return []
        if size != layout.sizeof() or count > _MAX_HEADERS:
            raise DamagedElf("its section or program headers have an impossible size")
        table = self.read(file_offset, count * size)
        with parsing():
            return (_parse_once if count <= _MAX_CACHED_HEADERS else _parse)(layout, table, count)

    def _note(self, file_offset: int, size: int, alignment: int) -> str | None:
        if size > _MAX_NOTE_BYTES or file_offset + size > self.size:
            return None
        return build_id_in(
            self.read(file_offset, size), self.byte_order, 8 if alignment == 8 else 4
        )


def build_of(stream: BinaryIO) -> str:
    """Return a file's build ID, or else a hash of its content."""
    with contextlib.suppress(DamagedElf):
        if build_id := ElfFile(stream).build_id():
            return build_id
    stream.seek(0)
    return CONTENT_PREFIX + sha256_hex(iter(lambda: stream.read(1 << 20), b""))
