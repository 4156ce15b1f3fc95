"""Reads a file's machine code by its ELF addresses."""

from opcollect.unwind.decoding import Decoded, decode
from opcollect.unwind.rules import Architecture
from opcore.elf.file import SHF_EXECINSTR, ElfFile
from opcore.elf.plt import PLT_SECTIONS

_MAX_SEGMENTS = 16
_MAX_SECTIONS = 64
# Ranges in a hostile file can overlap without end, so reading stops after so much.
_MAX_READ_BYTES = 256 << 20
_MAX_DECODED_BYTES = 16 << 10
_MAX_DECODED_BYTES_IN_ALL = 512 << 10


class Code:
    """A file's code. What is not within one segment, or is beyond the bounds, reads as empty."""

    def __init__(self, elf: ElfFile, architecture: Architecture) -> None:
        self.elf, self.architecture = elf, architecture
        # Those that a damaged file does not hold are passed over, so that no read can fail.
        self._segments = [
            segment
            for segment in elf.code_segments()[:_MAX_SEGMENTS]
            if segment.file_offset + segment.size <= elf.size
        ]
        self._readable, self._decodable = _MAX_READ_BYTES, _MAX_DECODED_BYTES_IN_ALL

    def ranges(self) -> list[tuple[int, int]]:
        """Return where functions can be. Parts of a PLT look like functions, and are none."""
        places = [
            (section.elf_address, section.size)
            for section in self.elf.sections
            if section.flags & SHF_EXECINSTR and section.name not in PLT_SECTIONS
        ] or [(segment.elf_address, segment.size) for segment in self._segments]
        return [
            (start, start + size)
            for start, size in places[:_MAX_SECTIONS]
            if start + size < 1 << 64
        ]

    def read(self, start: int, end: int) -> bytes:
        for file_offset, size, elf_address in self._segments:
            if elf_address <= start < end <= min(elf_address + size, start + self._readable):
                self._readable -= end - start
                return self.elf.read(file_offset + start - elf_address, end - start)
        return b""

    def before(self, end: int, size: int) -> bytes:
        """Return so many bytes up to an address, or fewer at the start of a segment."""
        starts = (s.elf_address for s in self._segments if end - size < s.elf_address < end)
        return self.read(next(starts, end - size), end)

    def instructions(self, start: int, end: int) -> list[Decoded]:
        """Decode a small function, up to its first unknown instruction."""
        if end - start > min(self._decodable, _MAX_DECODED_BYTES):
            return []
        self._decodable -= end - start
        return decode(self.architecture, self.read(start, end), start)
