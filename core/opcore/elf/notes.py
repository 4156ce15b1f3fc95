"""Finds the build ID in raw ELF notes, from a file or from the kernel's sysfs."""

import struct

_NT_GNU_BUILD_ID = 3
# A shorter ID is too likely to be shared by two builds, and a longer one is not a hash.
_PLAUSIBLE_LENGTHS = range(8, 65)


def build_id_in(notes: bytes, byte_order: str = "=", alignment: int = 4) -> str | None:
    """Return the GNU build ID in hex, or None if none can be trusted to name one build."""
    header = struct.Struct(f"{byte_order}III")
    position = 0
    while position + header.size <= len(notes):
        name_size, value_size, kind = header.unpack_from(notes, position)
        name_at = position + header.size
        value_at = -(-(name_at + name_size) // alignment) * alignment
        position = -(-(value_at + value_size) // alignment) * alignment
        if kind == _NT_GNU_BUILD_ID and notes[name_at : name_at + name_size] == b"GNU\0":
            value = notes[value_at : value_at + value_size]
            if len(value) == value_size and value_size in _PLAUSIBLE_LENGTHS and any(value):
                return value.hex()
    return None
