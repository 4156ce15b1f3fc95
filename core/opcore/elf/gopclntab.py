"""Reads the functions in .gopclntab, which Go's runtime needs and so stripping leaves in place.

Its names lack the `.abi0` that .symtab adds to assembly, and some releases put `[...]` for a
generic's types. A program whose code is split into sections with gaps between them gets no names.
"""

import itertools
import struct
from typing import NamedTuple

from opcore.elf.file import DamagedElf, ElfFile, parsing
from opcore.elf.gomodule import GoModule, go_module

# The flags of a function, since Go 1.17: it has no caller, or it sets the stack pointer freely.
TOP_FRAME, WRITES_SP = 1, 2

_MAX_FUNCTIONS = 2_000_000
_MAX_RANGES = 8_000_000
_MAX_NAME_BYTES = 8192
# Only a function and its wrapper for the other calling convention may share a name.
_MAX_NAME_SHARING = 4
_MAX_VARINT_BITS = 35

# For each stretch of a function: its end, from the function's start, and the size of the frame.
FrameSizes = tuple[tuple[int, int], ...]


class GoFunction(NamedTuple):
    """A function of Go or of Go's assembly. `frame_sizes` is its pcsp table."""

    start: int
    size: int
    name: bytes
    flags: int
    frame_sizes: FrameSizes


def go_functions(elf: ElfFile) -> list[GoFunction]:
    """Return the functions in order, or none if this is no Go program. Raises DamagedElf."""
    with parsing():
        module = go_module(elf)
        return _functions(elf, module) if module else []


def _functions(elf: ElfFile, module: GoModule) -> list[GoFunction]:
    entry = "Q" if module.version == 116 and elf.is_64_bit else "I"
    # A `_func` has its entry, name, pcsp table and flags, among others. Go 1.20 added a line.
    record = struct.Struct(f"{elf.byte_order}{entry}I8xI{21 if module.version == 120 else 17}xB")
    if module.function_count > _MAX_FUNCTIONS:
        raise DamagedElf("it has too many functions")
    # Pairs of an entry and the place of its record, and then the end of the last function.
    index = struct.unpack_from(
        f"{elf.byte_order}{2 * module.function_count + 1}{entry}", module.functions
    )
    _check_bounds(elf, module, module.base + index[0], module.base + index[-1])
    found = []
    known: dict[int, FrameSizes] = {0: ()}
    name_budget, range_budget = _MAX_NAME_SHARING * len(module.names), _MAX_RANGES
    for (start, end), position in zip(itertools.pairwise(index[::2]), index[1::2], strict=True):
        own_start, name_at, table_at, flags = record.unpack_from(module.functions, position)
        if own_start != start or end < start:
            raise DamagedElf("its functions are out of order")
        if table_at not in known:
            known[table_at] = _frame_sizes(module, table_at, range_budget)
        sizes = known[table_at]
        name = module.names[name_at : module.names.index(0, name_at)]
        name_budget -= len(name)
        range_budget -= len(sizes)
        # Only this table tells a size. C functions have none, and unlisted ones may follow them.
        size = sizes[-1][0] if sizes else 0
        if name_budget < 0 or range_budget < 0 or size > end - start:
            raise DamagedElf("its functions, or their names, overlap")
        if size:
            found.append(
                GoFunction(module.base + start, size, name[:_MAX_NAME_BYTES], flags, sizes)
            )
    return found


def _check_bounds(elf: ElfFile, module: GoModule, start: int, end: int) -> None:
    """Refuse a table whose code was split into sections, between which its offsets do not count."""
    is_code = any(
        s.elf_address <= start <= end <= s.elf_address + s.size for s in elf.code_segments()
    )
    if not is_code or (start, end) != (module.start, module.end):
        raise DamagedElf("its functions are not where the Go runtime expects them")


def _frame_sizes(module: GoModule, position: int, limit: int) -> FrameSizes:
    """Decode pairs of varints: a signed change of the value, and how far that value holds."""
    found: list[tuple[int, int]] = []
    end, value = 0, -1
    while len(found) <= limit:
        change, position = _varint(module.values, position)
        if not change and found:
            break
        length, position = _varint(module.values, position)
        value += ~(change >> 1) if change & 1 else change >> 1
        end += length * module.quantum
        found.append((end, value))
    return tuple(found)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, _MAX_VARINT_BITS, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DamagedElf("a number in it is too long")
