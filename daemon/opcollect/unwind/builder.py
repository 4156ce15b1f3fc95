"""Makes the unwind table of one ELF file. It runs in the inspector."""

import contextlib

from opcollect.unwind import arm64, go, x86
from opcollect.unwind.cfi import read_frames
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture
from opcore.elf.file import DamagedElf, ElfFile, parsing
from opcore.elf.unwind import eh_frame_segment

_ARCHITECTURES = {
    "EM_X86_64": (Architecture.X86_64, x86.infer_rules),
    "EM_AARCH64": (Architecture.ARM64, arm64.infer_rules),
}


def build_table(elf: ElfFile) -> bytes:
    """Return the table, which is empty if nothing is known of the frames. Raises DamagedElf."""
    if elf.machine not in _ARCHITECTURES or not elf.is_64_bit or elf.byte_order != "<":
        return b""
    architecture, infer_rules = _ARCHITECTURES[elf.machine]
    with parsing():
        rows = Rows(architecture, elf.code_segments())
        if place := eh_frame_segment(elf):
            read_frames(elf.read(place.file_offset, place.size), place.elf_address, rows)
    go.infer_rules(elf, rows)
    with contextlib.suppress(DamagedElf), parsing():
        infer_rules(elf, rows)
    return rows.pack() if rows else b""
