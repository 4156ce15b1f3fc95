"""MiniDebugInfo: a small ELF file of symbols, compressed with xz into .gnu_debugdata."""

import io
from typing import TYPE_CHECKING

from opcore.elf.file import DamagedElf, ElfFile

try:
    import lzma
except ImportError:  # Python was built without liblzma's headers.
    if not TYPE_CHECKING:
        lzma = None

_MAX_BYTES = 256 * 1024**2
# Symbol tables shrink about tenfold. The allowance is for the padding of a very small one.
_MAX_RATIO, _ALLOWANCE_BYTES = 100, 4 * 1024**2


def embedded_file(elf: ElfFile) -> ElfFile | None:
    section = elf.section(".gnu_debugdata")
    if not section or not (packed := elf.contents(section)):
        return None
    if lzma is None:
        raise DamagedElf("this Python has no lzma module to unpack it")
    limit = min(_MAX_BYTES, _MAX_RATIO * len(packed) + _ALLOWANCE_BYTES)
    unpacker = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_MAX_BYTES)
    try:
        data = unpacker.decompress(packed, limit)
    except lzma.LZMAError as error:
        raise DamagedElf(str(error)) from error
    if not unpacker.eof:
        raise DamagedElf(f"it is cut short, or unpacks to more than {limit:,} bytes")
    return ElfFile(io.BytesIO(data))
