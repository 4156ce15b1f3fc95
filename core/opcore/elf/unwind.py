"""Finds the unwind information, and reads the bounds of functions from .eh_frame.

That section survives stripping.
"""

import struct
from collections.abc import Container, Iterable, Iterator

from opcore.elf.compression import compression_of, section_pieces
from opcore.elf.file import DamagedElf, ElfFile
from opcore.symboltable import Segment

# A pointer's encoding (DW_EH_PE_*) has its format in the low four bits, and its base above them.
_FORMATS = {0x02: "H", 0x03: "I", 0x04: "Q", 0x0A: "h", 0x0B: "i", 0x0C: "q"}
_ABSOLUTE, _PC_RELATIVE = 0x00, 0x10
# Version 1, then the encodings that every linker uses for the address of .eh_frame, the number of
# entries, and the entries.
_USUAL_INDEX = b"\x01\x1b\x03\x3b"
_INDEX_HEADER_BYTES = 12
# The length of a record, and for an FDE the distance back to its CIE.
_RECORD_HEADER_BYTES = 8
_MAX_CIE_BYTES = 128
_MAX_DEBUG_FRAME_BYTES = 128 << 20


def eh_frame_segment(elf: ElfFile) -> Segment | None:
    """Return where .eh_frame is. Without section headers, it is taken to end with its segment."""
    if section := elf.section(".eh_frame"):
        is_here = section.type != "SHT_NOBITS"
        return Segment(section.file_offset, section.size, section.elf_address) if is_here else None
    if index := _index_of(elf):
        (distance,) = struct.unpack(f"{elf.byte_order}i", elf.read(index.file_offset + 4, 4))
        return elf.loaded_from(index.elf_address + len(_USUAL_INDEX) + distance)
    return None


def debug_frame(elf: ElfFile) -> bytes:
    """Return the content of .debug_frame, or nothing if the file has none. Raises DamagedElf."""
    section = elf.section(".debug_frame") or elf.section(".zdebug_frame")
    if section is None or section.type == "SHT_NOBITS":
        return b""
    if (compression_of(elf, section) or section).size > _MAX_DEBUG_FRAME_BYTES:
        raise DamagedElf(f"{section.name} is too large")
    return b"".join(section_pieces(elf, section))


def _index_of(elf: ElfFile) -> Segment | None:
    index = next((s for s in elf.segments("PT_GNU_EH_FRAME") if s.size), None)
    is_usual = index and elf.read(index.file_offset, len(_USUAL_INDEX)) == _USUAL_INDEX
    return index if is_usual else None


def unwind_ranges(elf: ElfFile, known: Container[int]) -> Iterator[tuple[int, int]]:
    """Yield the start and size of each function that does not start at a known address."""
    place = eh_frame_segment(elf)
    positions: Iterable[int] | None = None
    if place and (index := _index_of(elf)):
        # The index spares decoding what is known.
        data = elf.read(index.file_offset, index.size)
        (count,) = struct.unpack_from(f"{elf.byte_order}I", data, _INDEX_HEADER_BYTES - 4)
        base, shift = index.elf_address, index.elf_address - place.elf_address
        entries = memoryview(data)[_INDEX_HEADER_BYTES:][: 8 * count]
        positions = (
            record + shift
            for start, record in struct.iter_unpack(f"{elf.byte_order}ii", entries)
            if base + start not in known
        )
    if place:
        table = _Table(elf, place)
        for position in positions or table.walk():
            start, size = table.bounds(position)
            if size > 0 and start not in known:
                yield start, size


class _Table:
    """Decodes .eh_frame: an FDE for each function, and CIEs that say how FDEs are encoded."""

    def __init__(self, elf: ElfFile, place: Segment) -> None:
        self._elf = elf
        self._address = place.elf_address
        self._data = elf.read(place.file_offset, place.size)
        self._header = struct.Struct(f"{elf.byte_order}II")
        self._encodings: dict[int, tuple[struct.Struct, bool]] = {}

    def walk(self) -> Iterator[int]:
        """Yield the position of each FDE."""
        position = 0
        while position + _RECORD_HEADER_BYTES <= len(self._data):
            length, cie_distance = self._header.unpack_from(self._data, position)
            if length and cie_distance:
                yield position
            position += 4 + length

    def bounds(self, position: int) -> tuple[int, int]:
        cie = position + 4 - self._header.unpack_from(self._data, position)[1]
        if cie not in self._encodings:
            self._encodings[cie] = self._read_cie(cie)
        layout, is_relative = self._encodings[cie]
        position += _RECORD_HEADER_BYTES
        start, size = layout.unpack_from(self._data, position)
        return (start + self._address + position if is_relative else start), size

    def _read_cie(self, position: int) -> tuple[struct.Struct, bool]:
        """Return the layout of an FDE's start and size, and whether the start is relative."""
        if position < 0 or self._header.unpack_from(self._data, position)[1]:
            raise DamagedElf("an entry of its unwind table has no CIE")
        body = self._data[position + _RECORD_HEADER_BYTES : position + _MAX_CIE_BYTES]
        augmentation, _, rest = body[1:].partition(b"\0")
        encoding = _ABSOLUTE
        if augmentation.startswith(b"z"):
            at = 0
            # Two alignments, the return register and the augmentation's length, as LEB128.
            for _ in range(4):
                while rest[at] & 0x80:
                    at += 1
                at += 1
            for letter in augmentation:
                if letter == ord("R"):
                    encoding = rest[at]
                    break
                if letter == ord("P"):
                    at += 1 + struct.calcsize(self._format(rest[at]))
                elif letter == ord("L"):
                    at += 1
        if encoding & 0xF0 not in (_ABSOLUTE, _PC_RELATIVE):
            raise DamagedElf(f"its unwind table has the unknown encoding {encoding:#x}")
        layout = struct.Struct(self._elf.byte_order + 2 * self._format(encoding))
        return layout, encoding & 0xF0 == _PC_RELATIVE

    def _format(self, encoding: int) -> str:
        if encoding & 0x0F == _ABSOLUTE:
            return "Q" if self._elf.is_64_bit else "I"
        if encoding & 0x0F not in _FORMATS:
            raise DamagedElf(f"its unwind table has the unknown encoding {encoding:#x}")
        return _FORMATS[encoding & 0x0F]
