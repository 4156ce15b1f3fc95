"""Writes what `--keep` asks to be kept of a binary."""

from typing import BinaryIO

import zstandard

from opcore.elf.checksums import dwarf_section
from opcore.elf.file import DamagedElf, ElfFile
from opcore.elf.symbols import read_symbols
from opcore.store import kept


def keep(file: BinaryIO, what: str, limit: int, symbols: BinaryIO, binary: BinaryIO) -> str | None:
    """Write what is to be kept, compressed. Return why a part is missing, if one is."""
    if what == "none":
        return None
    try:
        elf = ElfFile(file)
        table = read_symbols(elf).to_bytes()
    except DamagedElf as error:
        return f"no symbols are kept, because it is not a sound ELF file: {error}"
    if len(table) > limit:
        return "no symbols are kept, because they exceed keep_limit"
    symbols.write(kept.compress(table))
    if what == "binaries" or (what == "debug" and dwarf_section(elf, "info")):
        if what == "debug" and elf.size > kept.MAX_DEBUG_BYTES:
            return "only its symbols are kept, because a file so large needs --keep binaries"
        if elf.size > limit:
            return "only its symbols are kept, because it exceeds keep_limit"
        file.seek(0)
        zstandard.ZstdCompressor().copy_stream(file, binary, size=elf.size)
    return None
