"""An ELF file that may be damaged or hostile: bounded reads, and one kind of error."""

import contextlib
import os
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from opcore.digest import sha256_hex
from opcore.elf.notes import build_id_in
from opcore.symboltable import Segment

CONTENT_PREFIX = "sha256:"
SHF_ALLOC = 2
SHF_EXECINSTR = 4

_FILE_TYPES = {1: "ET_REL", 2: "ET_EXEC", 3: "ET_DYN", 4: "ET_CORE"}
_MACHINES = {
    3: "EM_386",
    8: "EM_MIPS",
    20: "EM_PPC",
    21: "EM_PPC64",
    22: "EM_S390",
    40: "EM_ARM",
    62: "EM_X86_64",
    183: "EM_AARCH64",
    243: "EM_RISCV",
    247: "EM_BPF",
    258: "EM_LOONGARCH",
}
_SECTION_TYPES = {
    0: "SHT_NULL",
    1: "SHT_PROGBITS",
    2: "SHT_SYMTAB",
    3: "SHT_STRTAB",
    4: "SHT_RELA",
    6: "SHT_DYNAMIC",
    7: "SHT_NOTE",
    8: "SHT_NOBITS",
    9: "SHT_REL",
    11: "SHT_DYNSYM",
}
_SEGMENT_TYPES = {1: "PT_LOAD", 2: "PT_DYNAMIC", 4: "PT_NOTE", 0x6474E550: "PT_GNU_EH_FRAME"}

_PF_X = 1
# In place of a number that does not fit the file's header, and so is in the first section's.
_EXTENDED = 0xFFFF
_MAX_NOTE_BYTES = 64 * 1024
_MAX_HEADERS = 200_000
_MAX_SECTION_NAME_BYTES = 1024
_RECORDS_PER_READ = 2048


class DamagedElf(Exception):
    """The file is not ELF, or contradicts itself."""


class Section(NamedTuple):
    """`type` is a name such as SHT_SYMTAB, or the number of a type that nothing here reads."""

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


class _ProgramHeader(NamedTuple):
    type: str | None
    flags: int
    segment: Segment
    alignment: int


class _HeaderTable(NamedTuple):
    file_offset: int
    entry_size: int
    entries: int


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Turn what an impossible index, length or number raises into DamagedElf."""
    try:
        yield
    except (LookupError, ValueError, ArithmeticError, struct.error, OSError, MemoryError) as error:
        raise DamagedElf(str(error) or type(error).__name__) from error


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
        header = self.layout("16xHH8xII6x5H", "16xHH12xQQ6x5H")
        kind, machine, segments_at, sections_at, *rest = header.unpack(self.read(0, header.size))
        self.type = _FILE_TYPES.get(kind, str(kind))
        self.machine = _MACHINES.get(machine, str(machine))
        self._segment_table = _HeaderTable(segments_at, *rest[0:2])
        self._section_table = _HeaderTable(sections_at, *rest[2:4])
        self._names_index: int = rest[4]

    def layout(self, of_32_bit: str, of_64_bit: str) -> struct.Struct:
        """Whichever of two struct formats fits this file, in its byte order."""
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
        """The bytes that a loader would put at an address."""
        segment = self.loaded_from(elf_address)
        if size > segment.size:
            raise DamagedElf(f"what is at {elf_address:#x} runs past the end of its segment")
        return self.read(segment.file_offset, size)

    def loaded_from(self, elf_address: int) -> Segment:
        """The part of a loadable segment from an address to its end."""
        for segment in self.segments("PT_LOAD"):
            if 0 <= (skipped := elf_address - segment.elf_address) < segment.size:
                return Segment(segment.file_offset + skipped, segment.size - skipped, elf_address)
        raise DamagedElf(f"no segment holds the address {elf_address:#x}")

    def contents(self, section: Section) -> bytes:
        return b"" if section.type == "SHT_NOBITS" else self.read(section.file_offset, section.size)

    def batches(self, section: Section, record_size: int) -> Iterator[bytes]:
        """A table's whole records, a few at a time, so that a large one takes little memory."""
        size = 0 if section.type == "SHT_NOBITS" else section.size - section.size % record_size
        step = record_size * _RECORDS_PER_READ
        for done in range(0, size, step):
            yield self.read(section.file_offset + done, min(step, size - done))

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    @cached_property
    def sections(self) -> list[Section]:
        table = self._section_table
        if not table.file_offset:
            return []
        layout = self.layout("10I", "IIQQQQIIQQ")
        with parsing():
            first = Section("", *self._headers(table._replace(entries=1), layout)[0][1:])
            headers = self._headers(table._replace(entries=table.entries or first.size), layout)
            if not headers:
                return []
            index = first.link if self._names_index == _EXTENDED else self._names_index
            names = self.contents(Section("", *headers[index][1:]))
        return [
            Section(
                os.fsdecode(names[at : at + _MAX_SECTION_NAME_BYTES].partition(b"\0")[0]),
                _SECTION_TYPES.get(kind, kind),
                *rest,
            )
            for at, kind, *rest in headers
        ]

    def segments(self, kind: str, flags: int = 0) -> list[Segment]:
        """The segments of one type, such as PT_LOAD, that have all the given flags."""
        return [
            header.segment
            for header in self._program_headers
            if header.type == kind and header.flags & flags == flags
        ]

    def code_segments(self) -> list[Segment]:
        return self.segments("PT_LOAD", _PF_X)

    def build_id(self) -> str | None:
        """From the note segments, or the note sections of a module or a debug file."""
        for kind, _, segment, alignment in self._program_headers:
            if kind == "PT_NOTE" and (
                found := self._note(segment.file_offset, segment.size, alignment)
            ):
                return found
        for section in self.sections:
            if section.type == "SHT_NOTE" and (
                found := self._note(section.file_offset, section.size, section.alignment)
            ):
                return found
        return None

    @cached_property
    def _program_headers(self) -> list[_ProgramHeader]:
        table = self._segment_table
        if table.entries == _EXTENDED and self.sections:
            table = table._replace(entries=self.sections[0].info)
        headers = self._headers(table, self.layout("III4xI4xII", "IIQQ8xQ8xQ"))
        if not self.is_64_bit:
            headers = [(kind, flags, *place, align) for kind, *place, flags, align in headers]
        return [
            _ProgramHeader(_SEGMENT_TYPES.get(kind), flags, Segment(at, size, address), alignment)
            for kind, flags, at, address, size, alignment in headers
        ]

    def _headers(self, table: _HeaderTable, layout: struct.Struct) -> list[tuple[Any, ...]]:
        if not table.entries:
            return []
        if table.entry_size != layout.size or table.entries > _MAX_HEADERS:
            raise DamagedElf("its section or program headers have an impossible size")
        return list(layout.iter_unpack(self.read(table.file_offset, table.entries * layout.size)))

    def _note(self, file_offset: int, size: int, alignment: int) -> str | None:
        if size > _MAX_NOTE_BYTES or file_offset + size > self.size:
            return None
        return build_id_in(
            self.read(file_offset, size), self.byte_order, 8 if alignment == 8 else 4
        )


def build_of(stream: BinaryIO) -> str:
    """What identifies a build: its build ID, else a hash of its content."""
    with contextlib.suppress(DamagedElf):
        if build_id := ElfFile(stream).build_id():
            return build_id
    stream.seek(0)
    return CONTENT_PREFIX + sha256_hex(iter(lambda: stream.read(1 << 20), b""))
