"""Decompresses debug sections into a temporary copy of their file, where libdw should not.

Before elfutils 0.189, and in some builds since, libdw cannot read zstd. And it inflates every
section into memory, while of a plain file it touches only the pages that it needs.
"""

import shutil
import struct
from typing import BinaryIO

from opanalysis.symbols.files.scratch import Scratch
from opcore.elf.compression import SHF_COMPRESSED, ZLIB, compression_of, section_pieces
from opcore.elf.file import ElfFile

MAX_BYTES_IN_MEMORY = 32 * 1024**2

_SHT_NOBITS = 8
_UNNEEDED = (".debug_loc", ".debug_mac", ".debug_frame", ".debug_pub", ".debug_names")


def readable_copy(path: str, scratch: Scratch) -> str:
    """Return the path, or that of a decompressed copy if needed. Raises DamagedElf or OSError."""
    with open(path, "rb") as source:
        elf = ElfFile(source)
        packed = {
            index: compression
            for index, section in enumerate(elf.sections)
            if section.flags & SHF_COMPRESSED and (compression := compression_of(elf, section))
        }
        is_small = sum(one.size for one in packed.values()) <= MAX_BYTES_IN_MEMORY
        if is_small and all(one.method == ZLIB for one in packed.values()):
            return path
        with scratch.create("inflated") as copy:
            source.seek(0)
            shutil.copyfileobj(source, copy)
            for index, compression in packed.items():
                _append_inflated(elf, index, compression.size, copy)
            return copy.name


def _append_inflated(elf: ElfFile, index: int, size: int, copy: BinaryIO) -> None:
    section = elf.sections[index]
    is_needed = not section.name.startswith(_UNNEEDED)
    start = copy.seek(-copy.seek(0, 2) % 16, 2)
    if is_needed:
        copy.writelines(section_pieces(elf, section))

    # The place of the section headers; then a header's type, flags, address, offset and size.
    table, fields = (
        struct.Struct(elf.byte_order + layout)
        for layout in (("40xQ10xH", "IQQQQ") if elf.is_64_bit else ("32xI10xH", "IIIII"))
    )
    headers_at, header_size = table.unpack(elf.read(0, table.size))
    fields_at = headers_at + index * header_size + 4
    kind = fields.unpack(elf.read(fields_at, fields.size))[0] if is_needed else _SHT_NOBITS
    copy.seek(fields_at)
    copy.write(fields.pack(kind, section.flags & ~SHF_COMPRESSED, section.elf_address, start, size))
