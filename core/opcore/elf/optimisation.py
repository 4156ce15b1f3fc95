"""Finds the functions that were compiled without optimisation, for the fact `unoptimised`.

GCC records its flags, but only with -g, and clang does not. So on x86-64 the code itself decides
where the flags do not: unoptimised code keeps every variable on the stack.
"""

import contextlib
import itertools
import re
import struct
from collections.abc import Iterator

from opcore.elf.checksums import dwarf_section
from opcore.elf.compression import section_pieces
from opcore.elf.file import DamagedElf, ElfFile, parsing
from opcore.symboltable import SymbolTable

_MAX_STRING_PIECES = 16
_MAX_FUNCTION_BYTES = 1 << 20
_PIECE_BYTES = 1 << 20
_PRODUCER = re.compile(
    rb"(?:GNU (?:C|Fortran|GIMPLE)|clang version|flang|Intel\(R\))[^\0]{1,4000}(?=\0)"
)
# push %rbp; mov %rsp,%rbp
_FRAME = b"\x55\x48\x89\xe5"
_ENDBR64 = b"\xf3\x0f\x1e\xfa"
# Optimised code runs out of registers before it uses the stack, and pushes them all to do so.
_SAVES_MANY = re.compile(rb"(?:\x41[\x54-\x57]|\x53){3}")
# Loads of %rax, %eax or %xmm0 from the frame, and the no-ops with which optimisers align loops.
_LOADS = b"\x8b\x45", b"\x8b\x85", b"\x0f\x10\x45", b"\x0f\x10\x85", b"\x63\x45", b"\x63\x4d"
_ALIGNMENT = re.compile(rb"\x0f\x1f(?:\x00|\x40\x00|\x44\x00\x00|[\x80\x84]\x00\x00\x00\x00)")
_MIN_LOADS, _MAX_BYTES_A_LOAD = 3, 30


def unoptimised_functions(elf: ElfFile, table: SymbolTable) -> bytes:
    """Return the address of each such function, as 8-byte numbers. Damage gives none."""
    with contextlib.suppress(DamagedElf), parsing():
        verdicts = set(_optimised_by_flags(elf))
        if verdicts == {False} and elf.machine != "EM_X86_64":
            starts = list(table.starts)
        elif verdicts != {True} and elf.machine == "EM_X86_64":
            framed = _with_frame_pointer(elf, table)
            starts = [at for at, code in framed if verdicts == {False} or _uses_only_stack(code)]
        else:
            starts = []
        return struct.pack(f"<{len(starts)}Q", *starts)
    return b""


def _optimised_by_flags(elf: ElfFile) -> Iterator[bool | None]:
    """Yield whether each compiler run optimised, or None where its flags are not recorded."""
    for section in filter(None, (dwarf_section(elf, "str"), elf.section(".GCC.command.line"))):
        for piece in itertools.islice(section_pieces(elf, section), _MAX_STRING_PIECES):
            # Searching for the expression alone would take longer than the rest of the reading.
            if b"GNU " in piece or b"lang" in piece or b"Intel(R)" in piece:
                for producer in set(_PRODUCER.findall(piece)):
                    levels = re.findall(rb" -O(\w*)", producer)
                    if levels or (producer.startswith(b"GNU") and b" -" in producer):
                        yield levels[-1:] not in ([], [b"0"])
                    else:
                        yield None


def _with_frame_pointer(elf: ElfFile, table: SymbolTable) -> Iterator[tuple[int, bytes]]:
    """Yield the address of each function that begins by making a frame, and the rest of it."""
    for file_offset, size, elf_address in table.segments:
        for done in range(0, size, _PIECE_BYTES):
            piece = elf.read(file_offset + done, min(_PIECE_BYTES + len(_FRAME) - 1, size - done))
            for match in re.finditer(_FRAME, piece):
                at = done + match.start()
                index = table.index_at(elf_address + at)
                if index is None or elf_address + at - table.starts[index] > len(_ENDBR64):
                    continue
                end = min(table.starts[index] + table.sizes[index] - elf_address, size)
                code = piece[match.end() : end - done]
                if end - done > len(piece) and end - at <= _MAX_FUNCTION_BYTES:
                    code = elf.read(file_offset + at, end - at)[len(_FRAME) :]
                yield table.starts[index], code


def _uses_only_stack(code: bytes) -> bool:
    if _SAVES_MANY.match(code):
        return False
    loads = sum(map(code.count, _LOADS))
    return loads >= max(_MIN_LOADS, len(code) / _MAX_BYTES_A_LOAD) and not _ALIGNMENT.search(code)
