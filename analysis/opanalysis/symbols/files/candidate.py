"""An ELF file that may belong to an image: which build it is, and what it holds."""

import contextlib
import enum
import os
import stat
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

if TYPE_CHECKING:
    from opcore.elf.file import ElfFile

_ELF_MAGIC = b"\x7fELF"


class Content(enum.Enum):
    CODE = "code"
    SYMBOLS = "symbol table"
    DWARF = "DWARF"


class Supplement(NamedTuple):
    """The file that dwz moved shared DWARF to. The path may be relative to the debug file."""

    path: str
    build_id: str


class Unusable(Exception):
    """A file cannot be used. The message says why, and follows the file's name and a colon."""


class Missing(Unusable):
    pass


class Damaged(Unusable):
    pass


class OtherBuild(Unusable):
    """A file has the build ID of the one that ran, and is another build all the same."""

    def __init__(self, difference: str) -> None:
        super().__init__(f"it has the build ID of the file that ran, but {difference}")


@contextlib.contextmanager
def open_regular(path: str) -> Iterator[BinaryIO]:
    """Open a regular file. Raises Unusable, also for failed reads.

    Opening a FIFO could block, and opening a device could have side effects.
    """
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Unusable("it is not a regular file")
        file = open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb")  # noqa: SIM115
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise Missing("there is no such file") from None
    except OSError as error:
        raise Unusable(f"it cannot be opened: {error.strerror}") from error
    try:
        with file:
            yield file
    except OSError as error:
        raise Unusable(f"it cannot be read: {error.strerror or error}") from error


class Candidate:
    """An ELF file. `origin` is its name in messages, which is not `path` if it was unpacked.

    Making one, and everything else that reads the file, raises Unusable.
    """

    def __init__(self, path: str, origin: str | None = None) -> None:
        self.path = path
        self.origin = origin or path
        with self.open() as elf:
            self.build_id = elf.build_id()
            self.modified_ns = os.fstat(elf.stream.fileno()).st_mtime_ns
            self.machine = elf.machine
            self.is_relocatable = elf.type == "ET_REL"
            self.contents = frozenset(_contents_of(elf))
            self.supplement = _supplement_of(elf)

    @contextlib.contextmanager
    def open(self) -> Iterator["ElfFile"]:
        with open_regular(self.path) as file:
            if file.read(len(_ELF_MAGIC)) != _ELF_MAGIC:
                raise Unusable("it is not an ELF file")
            # Imported late, since pyelftools takes longer to import than most reports take.
            from opcore.elf.file import DamagedElf, ElfFile

            try:
                yield ElfFile(file)
            except DamagedElf as error:
                raise Damaged(f"it is damaged: {error}") from error

    @cached_property
    def build(self) -> str:
        """The build ID, or else a hash of the content, as in `Image.build`."""
        from opcore.elf.file import build_of

        if self.build_id:
            return self.build_id
        with open_regular(self.path) as file:
            return build_of(file)

    @cached_property
    def crc(self) -> int:
        """The CRC of the whole file, as a debuglink records it."""
        crc = 0
        with open_regular(self.path) as file:
            while piece := file.read(1 << 20):
                crc = zlib.crc32(piece, crc)
        return crc


def _contents_of(elf: "ElfFile") -> Iterator[Content]:
    from opcore.elf.file import SHF_EXECINSTR

    if not elf.sections and elf.code_segments():
        yield Content.CODE
    for section in elf.sections:
        if section.type == "SHT_NOBITS" or not section.size:
            continue
        if section.flags & SHF_EXECINSTR:
            yield Content.CODE
        elif section.type == "SHT_SYMTAB":
            yield Content.SYMBOLS
        elif section.name in (".debug_info", ".zdebug_info"):
            yield Content.DWARF


def _supplement_of(elf: "ElfFile") -> Supplement | None:
    if (link := elf.section(".gnu_debugaltlink")) is None:
        return None
    path, _, build_id = elf.contents(link).partition(b"\0")
    return Supplement(os.fsdecode(path), build_id.hex())
