"""Builds a SymbolTable from everything in an ELF file that names or bounds a function."""

import contextlib
import itertools
import struct
from array import array
from collections.abc import Iterable, Iterator, Mapping

from opcore.elf.checksums import checksums
from opcore.elf.cpython import interpreter_code
from opcore.elf.dynamic import add_dynamic_symbols
from opcore.elf.entrypoints import add_entry_points
from opcore.elf.file import DamagedElf, ElfFile, parsing
from opcore.elf.functions import Functions
from opcore.elf.gopclntab import go_functions
from opcore.elf.minidebuginfo import embedded_file
from opcore.elf.optimisation import unoptimised_functions
from opcore.elf.plt import plt_stubs
from opcore.elf.unwind import unwind_ranges
from opcore.symboltable import Facts, Segment, SymbolTable

_BEYOND_ANY_ADDRESS = 1 << 64
_MAX_SIZE = 0xFFFFFFFF
_MAX_FILES = 0xFFFF
_MAX_DEBUGLINK_BYTES = 4096


def read_symbols(elf: ElfFile, *, with_checksums: bool = True) -> SymbolTable:
    """Return the functions, the PLT stubs, and nameless code that only the unwind table bounds.

    Of a relocatable file, such as a kernel module, it takes the functions of .text.

    Raises DamagedElf. Damage that costs only some of the names is noted in the fact `problem`.
    """
    with parsing():
        table = SymbolTable(elf.code_segments(), read_facts(elf, with_checksums=with_checksums))
        functions = Functions()
        unwound: dict[int, int] = {}
        functions.add_file(elf)
        if elf.type != "ET_REL":
            if not elf.sections:
                with _optional(table, "dynamic segment"):
                    add_dynamic_symbols(elf, functions)
            with _optional(table, ".gnu_debugdata"):
                if embedded := embedded_file(elf):
                    functions.add_file(embedded)
            if not table.facts["has_symtab"]:
                with _optional(table, ".gopclntab"):
                    for function in go_functions(elf):
                        functions.add_unless_known(function.start, function.size, function.name)
        other_names = functions.choose_names(elf)
        if elf.type != "ET_REL":
            with _optional(table, "PLT"):
                for stub in plt_stubs(elf, functions.indirect):
                    functions.add_stub(*stub)
            with _optional(table, ".eh_frame"):
                unwound = dict(_within(table.segments, unwind_ranges(elf, functions.sized)))
        _fill(table, functions, unwound)
        table.defer_other_names(other_names)
        add_entry_points(elf, table)
        if with_checksums and (unoptimised := unoptimised_functions(elf, table)):
            table.facts["unoptimised"] = unoptimised
        if interpreter := interpreter_code(functions, table.names):
            table.facts["interpreter"] = interpreter
        return table


@contextlib.contextmanager
def _optional(table: SymbolTable, part: str) -> Iterator[None]:
    try:
        with parsing():
            yield
    except DamagedElf as error:
        table.facts.setdefault("problem", f"its {part} is unreadable: {error}")


def read_facts(elf: ElfFile, *, with_checksums: bool = True) -> Facts:
    """Return what finds and proves the file's copies and debug files. Raises DamagedElf."""
    facts: Facts = {
        "machine": elf.machine,
        "has_symtab": int(any(section.type == "SHT_SYMTAB" for section in elf.sections)),
    }
    if text := elf.section(".text"):
        facts["text_address"] = text.elf_address
    if (link := elf.section(".gnu_debuglink")) and link.size <= _MAX_DEBUGLINK_BYTES:
        data = elf.contents(link)
        name = data.partition(b"\0")[0]
        checksum_at = (len(name) + 4) & ~3
        if name and checksum_at + 4 <= len(data):
            facts["debuglink"] = name
            facts["debuglink_crc"] = struct.unpack_from(f"{elf.byte_order}I", data, checksum_at)[0]
    return facts | checksums(elf) if with_checksums and elf.type != "ET_REL" else facts


def _within(code: list[Segment], ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield the ranges that lie in code. Linkers leave entries for code that they discard."""
    for start, size in ranges:
        for _, segment_size, segment_start in code:
            if segment_start <= start <= segment_start + segment_size - size:
                yield start, size
                break


def _fill(table: SymbolTable, functions: Functions, unwound: Mapping[int, int]) -> None:
    sized, labels = functions.sized, functions.labels
    order = [*sized, *(s for s in labels if s not in sized and s not in unwound), *unwound]
    order.sort()
    # SymbolTable.append(), spelt out: the calls would double the time of this loop.
    starts, sizes, names, name_ends = table.starts, table.sizes, table.names, table.name_ends
    sized_end = unwound_end = 0
    static_files: dict[int, int] = {}
    for start, following in itertools.pairwise(itertools.chain(order, [_BEYOND_ANY_ADDRESS])):
        if start in sized:
            size, name, _, file = sized[start]
            if file:
                static_files[len(starts)] = file
            if start + size > sized_end:
                sized_end = start + size
        elif start < sized_end:
            continue  # A place inside a function.
        else:
            if start in unwound:
                unwound_end = start + unwound[start]
            size, name = unwound_end - start, b""
            if start in labels:
                room, name, _, _ = labels[start]
                size = min(room, following - start, size if size > 0 else room)
        starts.append(start)
        sizes.append(size if size < _MAX_SIZE else _MAX_SIZE)
        names += name
        name_ends.append(len(names))
    _fill_files(table, functions.files, static_files)


def _fill_files(table: SymbolTable, files: list[bytes], static_files: Mapping[int, int]) -> None:
    """Store the source files. `static_files` maps a symbol's index to an index in `files`."""
    numbers = {b"": 0}
    indexes = array("H", bytes(2 * len(table)))
    for index, file in static_files.items():
        if (number := numbers.setdefault(files[file], len(numbers))) <= _MAX_FILES:
            indexes[index] = number
    if len(numbers) > 1:
        table.files, table.file_indexes = list(numbers), indexes
