"""Reads sections that may be compressed, a piece at a time."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import zstandard

from opcore.elf.file import DamagedElf, ElfFile, Section

SHF_COMPRESSED = 0x800
ZLIB, ZSTD = 1, 2
# Real code and debug data never compress this well, so more means a file that is out to do harm.
MAX_EXPANSION = 1000

_PIECE_BYTES = 1 << 20
# GNU's older form, in a section named .zdebug_*: a magic word, and the size.
_GNU_HEADER = struct.Struct(">4sQ")


class Compression(NamedTuple):
    """How a section is compressed. `size` is that of its content once decompressed."""

    method: int
    size: int
    header_size: int


def compression_of(elf: ElfFile, section: Section) -> Compression | None:
    """Return how a section is compressed, or None if it is not. Raises DamagedElf."""
    if section.type == "SHT_NOBITS":
        return None
    if section.flags & SHF_COMPRESSED:
        header = elf.layout("II4x", "I4xQ8x")
        method, size = header.unpack(elf.read(section.file_offset, header.size))
        return Compression(method, size, header.size)
    if section.name.startswith(".zdebug") and section.size >= _GNU_HEADER.size:
        magic, size = _GNU_HEADER.unpack(elf.read(section.file_offset, _GNU_HEADER.size))
        if magic == b"ZLIB":
            return Compression(ZLIB, size, _GNU_HEADER.size)
    return None


def file_pieces(
    elf: ElfFile, file_offset: int, size: int, step: int = _PIECE_BYTES
) -> Iterator[bytes]:
    """Yield a range of the file in pieces, so that a large one takes little memory."""
    for done in range(0, size, step):
        yield elf.read(file_offset + done, min(step, size - done))


def section_pieces(elf: ElfFile, section: Section) -> Iterator[bytes]:
    """Yield a section's content, decompressed. Raises DamagedElf."""
    if (compression := compression_of(elf, section)) is None:
        yield from file_pieces(elf, section.file_offset, section.size)
        return
    if compression.size > section.size * MAX_EXPANSION:
        raise DamagedElf(f"{section.name} states an impossible size")
    size = 0
    try:
        for piece in _decompress(elf, section, compression):
            if (size := size + len(piece)) > compression.size:
                break
            yield piece
    except (zlib.error, zstandard.ZstdError) as error:
        raise DamagedElf(f"{section.name} cannot be decompressed: {error}") from error
    if size != compression.size:
        raise DamagedElf(f"{section.name} does not decompress to the size that it states")


def _decompress(elf: ElfFile, section: Section, compression: Compression) -> Iterator[bytes]:
    method, _, skipped = compression
    start, size = section.file_offset + skipped, section.size - skipped
    if method == ZSTD:
        # lld writes a section as several frames.
        data = elf.read(start, size)
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        yield from iter(lambda: reader.read(_PIECE_BYTES), b"")
    elif method == ZLIB:
        pieces = file_pieces(elf, start, size, _PIECE_BYTES // 64)
        yield from map(zlib.decompressobj().decompress, pieces)
    else:
        raise DamagedElf(f"{section.name} is compressed by the unknown method {method}")
