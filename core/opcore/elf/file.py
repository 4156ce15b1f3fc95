"""An ELF file that may be damaged or hostile: bounded reads, and one kind of error."""

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from elftools.common.utils import struct_parse
from elftools.elf.elffile import ELFFile

from opcore.digest import sha256_hex
from opcore.elf.notes import build_id_in
from opcore.symboltable import Segment

CONTENT_PREFIX = "sha256:"
SHF_EXECINSTR = 4

_PF_X = 1
_MAX_NOTE_BYTES = 64 * 1024
_MAX_HEADERS = 200_000


class DamagedElf(Exception):
    """The file is not ELF, or contradicts itself."""


class Section(NamedTuple):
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
    """Turn whatever a parser raises on bad input into DamagedElf."""
    try:
        yield
    except DamagedElf:
        raise
    except Exception as error:  # pyelftools lets a dozen built-in kinds escape.
        raise DamagedElf(str(error) or type(error).__name__) from error


class ElfFile:
    """Reads with read(), never mmap(), so a file that shrinks cannot raise SIGBUS."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.size = stream.seek(0, os.SEEK_END)
        with parsing():
            self._elf = ELFFile(stream)
        self.is_64_bit: bool = self._elf.elfclass == 64
        self.byte_order = "<" if self._elf.little_endian else ">"
        self.machine = str(self._elf["e_machine"])
        self.type = str(self._elf["e_type"])

    def read(self, file_offset: int, size: int) -> bytes:
        if file_offset + size > self.size:
            raise DamagedElf("a section or segment lies beyond the end of the file")
        self.stream.seek(file_offset)
        return self.stream.read(size)

    def contents(self, section: Section) -> bytes:
        return b"" if section.type == "SHT_NOBITS" else self.read(section.file_offset, section.size)

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    @cached_property
    def sections(self) -> list[Section]:
        """The headers alone. pyelftools' own section objects parse tables as they are made."""
        elf = self._elf
        with parsing():
            headers = [
                struct_parse(
                    elf.structs.Elf_Shdr, self.stream, elf["e_shoff"] + index * elf["e_shentsize"]
                )
                for index in range(min(elf.num_sections(), _MAX_HEADERS))
            ]
            if not headers:
                return []
            names_header = headers[elf.get_shstrndx()]
            names = self.read(names_header["sh_offset"], names_header["sh_size"]) + b"\0"
            fields = "type flags addr offset size link info addralign entsize"
            return [
                Section(
                    os.fsdecode(names[header["sh_name"] : names.find(b"\0", header["sh_name"])]),
                    *(header[f"sh_{field}"] for field in fields.split()),
                )
                for header in headers
            ]

    def segments(self, kind: str, flags: int = 0) -> list[Segment]:
        """The segments of one type, such as PT_LOAD, that have all the given flags."""
        return [
            Segment(header["p_offset"], header["p_filesz"], header["p_vaddr"])
            for header in self._program_headers
            if header["p_type"] == kind and header["p_flags"] & flags == flags
        ]

    def code_segments(self) -> list[Segment]:
        return self.segments("PT_LOAD", _PF_X)

    def build_id(self) -> str | None:
        """From the note segments, or the note sections of a module or a debug file."""
        for header in self._program_headers:
            if header["p_type"] == "PT_NOTE" and (
                found := self._note(header["p_offset"], header["p_filesz"], header["p_align"])
            ):
                return found
        for section in self.sections:
            if section.type == "SHT_NOTE" and (
                found := self._note(section.file_offset, section.size, section.alignment)
            ):
                return found
        return None

    @cached_property
    def _program_headers(self) -> list[dict[str, Any]]:
        elf = self._elf
        with parsing():
            return [
                struct_parse(
                    elf.structs.Elf_Phdr, self.stream, elf["e_phoff"] + index * elf["e_phentsize"]
                )
                for index in range(min(elf.num_segments(), _MAX_HEADERS))
            ]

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
