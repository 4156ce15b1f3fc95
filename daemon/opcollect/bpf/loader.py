"""Loads the programs of a BPF object, with maps and constants in place of their symbols."""

import functools
import importlib.resources
import io
import struct
from collections.abc import Mapping

from opcollect.bpf.syscall import Object, load_program
from opcore.elf.file import ElfFile
from opcore.elf.functions import symbol_entries

_MAP_DESCRIPTOR = 1 << 4  # As the source register of a 64-bit load.


@functools.cache
def _object(name: str) -> ElfFile:
    content = importlib.resources.files(__package__).joinpath(f"{name}.bpf.o").read_bytes()
    return ElfFile(io.BytesIO(content))


def section(object_name: str, name: str) -> bytes:
    elf = _object(object_name)
    return next(elf.contents(one) for one in elf.sections if one.name == f".{name}")


def load(
    object_name: str, name: str, symbols: Mapping[str, Object | int], *, with_log: bool = False
) -> Object:
    """Load the program in an object's section of this name. Raises OSError."""
    elf, code = _object(object_name), bytearray(section(object_name, name))
    table = next(one for one in elf.sections if one.type == "SHT_SYMTAB")
    strings = elf.contents(elf.sections[table.link])
    names = [strings[at:].partition(b"\0")[0].decode() for at, *_ in symbol_entries(elf, table)]
    for position, _, symbol in struct.iter_unpack("<QII", section(object_name, f"rel.{name}")):
        value = symbols[names[symbol]]
        if isinstance(value, Object):
            code[position + 1] |= _MAP_DESCRIPTOR
            value = value.descriptor
        struct.pack_into("<I", code, position + 4, value & 0xFFFF_FFFF)
        struct.pack_into("<I", code, position + 12, value >> 32)
    return load_program(name, bytes(code), section(object_name, "license"), with_log=with_log)
