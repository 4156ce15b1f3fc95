"""Recognises CPython in an ELF file by its symbols, whatever its name. The inspector runs it."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opcollect.interpreter import layouts
from opcollect.interpreter.layouts import Layout
from opcore.elf.file import ElfFile, parsing
from opcore.elf.functions import symbol_entries
from opcore.elf.unwind import unwind_ranges

MAX_LOOP_PARTS = 3
# The second is the loop before 3.6.
_LOOPS = "_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"
# Py_Version is new in 3.11. Each of these came with its version.
_NEW_IN = {10: "Py_NewRef", 9: "PyCMethod_New", 8: "Py_BytesMain"}
_ALSO_NEW_IN_8 = "PyConfig_Read"  # A program that embeds the interpreter may lack its main.
# A build with Py_TRACE_REFS has it, and a larger header in each object.
_TRACES_REFERENCES = "_Py_ForgetReference"
_WANTED = (
    *(*_LOOPS, *_NEW_IN.values(), _ALSO_NEW_IN_8, _TRACES_REFERENCES),
    *("_PyRuntime", "PyCode_Type", "Py_Version"),
)
_CONDITIONAL_JUMP = re.compile(rb"\x0f[\x80-\x8f](....)", re.DOTALL)
_FEWEST_JUMPS = 8
_LARGEST_LOOP_BYTES = 1 << 20

# An address and a size.
_Range = tuple[int, int]


class Interpreter(NamedTuple):
    """A file's CPython. `runtime` and `code_type` are counted as the offsets of its code are.

    `loop` has the file offset and size of each part of the function that runs bytecode.
    """

    runtime: int
    code_type: int
    loop: tuple[_Range, ...]
    layout: Layout


def find_interpreter(elf: ElfFile, *, is_hurried: bool = False) -> Interpreter | None:
    """Return the interpreter that a file holds, if any. Raises DamagedElf.

    If it `is_hurried`, the loop has only its main part.
    """
    with parsing():
        symbols = _defined_symbols(elf)
        loop = next(filter(None, map(symbols.get, _LOOPS)), None)
        if loop is None or not elf.is_64_bit or elf.type == "ET_REL":
            return None
        shift = elf.loaded_from(loop[0]).file_offset - loop[0]
        cold = [] if is_hurried else _cold_parts(elf, *loop)
        parts = tuple((start + shift, size) for start, size in (loop, *cold))
        if not symbols.keys() >= {"_PyRuntime", "PyCode_Type"}:
            return Interpreter(0, 0, parts, Layout())
        runtime, code_type = symbols["_PyRuntime"][0], symbols["PyCode_Type"][0]
        return Interpreter(runtime + shift, code_type + shift, parts, _layout(elf, symbols))


def _defined_symbols(elf: ElfFile) -> dict[str, _Range]:
    """Return those of _WANTED from the first table that defines the loop."""
    for kind in ("SHT_DYNSYM", "SHT_SYMTAB"):
        for table in [section for section in elf.sections if section.type == kind][:1]:
            strings = elf.contents(elf.sections[table.link])
            if b"PyEval_EvalFrame" not in strings:
                continue
            names = {at: name for name in _WANTED for at in _places_of(name, strings)}
            found = {
                names[name_at]: (address, size)
                for name_at, _, _, section, address, size in symbol_entries(elf, table)
                if name_at in names and section
            }
            if not found.keys().isdisjoint(_LOOPS):
                return found
    return {}


def _places_of(name: str, strings: bytes) -> Iterator[int]:
    """Yield each place at which a symbol's name may begin. It may be the tail of another."""
    at = -1
    while (at := strings.find(name.encode() + b"\0", at + 1)) >= 0:
        yield at


def _layout(elf: ElfFile, symbols: dict[str, _Range]) -> Layout:
    if "Py_Version" in symbols:
        version = int.from_bytes(elf.read_loaded(symbols["Py_Version"][0], 4), "little")
        minor = version >> 16 & 0xFF if layouts.is_released(version) else 0
    else:
        oldest = 8 * (_ALSO_NEW_IN_8 in symbols)
        minor = next((minor for minor, name in _NEW_IN.items() if name in symbols), oldest)
    if minor > max(layouts.FIXED_LAYOUTS):
        content = elf.read_loaded(symbols["_PyRuntime"][0], layouts.DEBUG_OFFSETS_BYTES)
        return layouts.from_debug_offsets(content)
    return Layout() if _TRACES_REFERENCES in symbols else layouts.FIXED_LAYOUTS.get(minor, Layout())


@dataclass
class _Outside:
    addresses: range

    def __contains__(self, address: object) -> bool:
        return address not in self.addresses


def _cold_parts(elf: ElfFile, start: int, size: int) -> list[_Range]:
    """Return the parts that the compiler has moved out of a function. Stripping leaves no names.

    Each is a function of the unwind data into which the main part has many conditional jumps.
    """
    if elf.machine != "EM_X86_64" or size > _LARGEST_LOOP_BYTES:
        return []
    jumps = _CONDITIONAL_JUMP.finditer(elf.read_loaded(start, size))
    reached = {start + jump.end() + struct.unpack("<i", jump[1])[0] for jump in jumps}
    targets = sorted(
        target
        for code in elf.code_segments()
        for target in reached
        if 0 <= target - code.elf_address < code.size and not 0 <= target - start < size
    )
    parts = []
    for _ in range(MAX_LOOP_PARTS - 1):
        if len(targets) < _FEWEST_JUMPS:
            break
        middle = targets[len(targets) // 2]
        before = _Outside(range(middle - 4 * size, middle + 1))
        first, length = max(unwind_ranges(elf, before), default=(0, 0))
        others = [target for target in targets if not 0 <= target - first < length]
        if len(targets) - len(others) >= _FEWEST_JUMPS:
            parts.append((first, length))
        targets = others
    return parts
