"""Decompresses debug sections into a temporary copy of their file, where libdw should not.

Before elfutils 0.189, and in some builds since, libdw cannot read zstd. And it inflates every
section into memory, while of a plain file it touches only the pages that it needs.
"""

import shutil
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import zstandard

from opanalysis.symbols.files.scratch import MAX_EXPANSION, Scratch
from opcore.elf.file import DamagedElf, ElfFile, Section, parsing

MAX_BYTES_IN_MEMORY = 32 * 1024**2

_SHF_COMPRESSED = 0x800
_SHT_NOBITS = 8
_ZLIB, _ZSTD = 1, 2
_PIECE_BYTES = 1 << 20
_UNNEEDED = (".debug_loc", ".debug_mac", ".debug_frame", ".debug_pub", ".debug_names")


def readable_copy(path: str, scratch: Scratch) -> str:
    """The path itself if it will do. Raises DamagedElf or OSError."""
    with open(path, "rb") as source:
        elf = ElfFile(source)
        with parsing():
            packed = {
                index: _compression_header(elf).unpack(
                    elf.read(section.file_offset, _compression_header(elf).size)
                )
                for index, section in enumerate(elf.sections)
                if section.flags & _SHF_COMPRESSED and section.type != "SHT_NOBITS"
            }
        is_small = sum(size for _, size in packed.values()) <= MAX_BYTES_IN_MEMORY
        if is_small and all(method == _ZLIB for method, _ in packed.values()):
            return path
        with scratch.create("inflated") as copy:
            source.seek(0)
            shutil.copyfileobj(source, copy)
            for index, (method, size) in packed.items():
                _append_inflated(elf, index, method, size, copy)
            return copy.name


def _compression_header(elf: ElfFile) -> struct.Struct:
    """The method, and the size once inflated."""
    return struct.Struct(elf.byte_order + ("I4xQ8x" if elf.is_64_bit else "II4x"))


def _append_inflated(elf: ElfFile, index: int, method: int, size: int, copy: BinaryIO) -> None:
    section = elf.sections[index]
    is_needed = not section.name.startswith(_UNNEEDED)
    start = copy.seek(-copy.seek(0, 2) % 16, 2)
    if is_needed:
        if size > section.size * MAX_EXPANSION:
            raise DamagedElf(f"{section.name} states an impossible size")
        try:
            for piece in _inflate(elf, section, method):
                copy.write(piece)
                if copy.tell() - start > size:
                    break
        except (zlib.error, zstandard.ZstdError) as error:
            raise DamagedElf(f"{section.name} cannot be decompressed: {error}") from error
        if copy.tell() - start != size:
            raise DamagedElf(f"{section.name} does not decompress to the size that it states")

    # The place of the section headers; then a header's type, flags, address, offset and size.
    table, fields = (
        struct.Struct(elf.byte_order + layout)
        for layout in (("40xQ10xH", "IQQQQ") if elf.is_64_bit else ("32xI10xH", "IIIII"))
    )
    headers_at, header_size = table.unpack(elf.read(0, table.size))
    fields_at = headers_at + index * header_size + 4
    kind = fields.unpack(elf.read(fields_at, fields.size))[0] if is_needed else _SHT_NOBITS
    copy.seek(fields_at)
    copy.write(
        fields.pack(kind, section.flags & ~_SHF_COMPRESSED, section.elf_address, start, size)
    )


def _inflate(elf: ElfFile, section: Section, method: int) -> Iterator[bytes]:
    data = memoryview(elf.contents(section))[_compression_header(elf).size :]
    if method == _ZSTD:
        # lld writes a section as several frames.
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        yield from iter(lambda: reader.read(_PIECE_BYTES), b"")
    elif method == _ZLIB:
        inflater = zlib.decompressobj()
        step = _PIECE_BYTES // 64
        for position in range(0, len(data), step):
            yield inflater.decompress(data[position : position + step])
    else:
        raise DamagedElf(f"{section.name} is compressed by the unknown method {method}")
