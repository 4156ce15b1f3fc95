"""Finds the ENTRY points of a Fortran procedure that gfortran compiled.

The shared body becomes `master.N.name_`. The procedure, and then each entry in order, becomes a
thunk that calls it with the entry's number as the first argument. No symbol ties them together.

So the thunks are found by their code, on x86-64 and arm64. That fails if the compiler has
specialised the body for one entry.
"""

import contextlib
import re
import struct

from opcore.elf.file import DamagedElf, ElfFile
from opcore.symboltable import Symbol, SymbolTable

_MASTER = re.compile(r"master\.\d+\.([a-z]\w*)_(?:\..*)?", re.ASCII)
_MAX_THUNK_BYTES = 2048
_MAX_ENTRIES = 255
# How many symbols may lie between a body and its procedure, such as contained procedures.
_MAX_DISTANCE = 64
_MAX_MASTERS = 4096


def add_entry_points(elf: ElfFile, table: SymbolTable) -> None:
    """Give each shared body the names of its procedure and its entries, as aliases."""
    for _, master in zip(range(_MAX_MASTERS), table.with_name_containing(b"master."), strict=False):
        if not (match := _MASTER.fullmatch(master.name)):
            continue
        if (index := _procedure_near(table, master, match[1])) is None:
            continue
        names = [table[index].name]
        with contextlib.suppress(DamagedElf):  # A debug file has no code.
            for number in range(1, min(_MAX_ENTRIES, len(table) - index)):
                if not _is_entry(elf, table[index + number], number, master.start):
                    break
                names.append(table[index + number].name)
        table.set_other_names(master.start, [n.encode(errors="surrogateescape") for n in names], [])


def _procedure_near(table: SymbolTable, master: Symbol, name: str) -> int | None:
    """Return the index of the closest external or module procedure of this name."""
    center = table.index_at(master.start) or 0
    nearby = range(max(center - _MAX_DISTANCE, 0), min(center + _MAX_DISTANCE, len(table)))
    for index in sorted(nearby, key=lambda index: abs(index - center)):
        if (found := table[index].name) == f"{name}_" or found.endswith(f"_MOD_{name}"):
            return index
    return None


def _is_entry(elf: ElfFile, thunk: Symbol, number: int, master: int) -> bool:
    """Whether the code passes this number, and branches to the body."""
    if not thunk.name or thunk.end - thunk.start > _MAX_THUNK_BYTES:
        return False
    code, distance = elf.read_loaded(thunk.start, thunk.end - thunk.start), master - thunk.start
    if elf.machine == "EM_X86_64":
        # mov $number, %edi; then call or jmp with 32 bits, or jmp with 8.
        return struct.pack("<BI", 0xBF, number) in code and any(
            branch.end(1) + int.from_bytes(branch[1], "little", signed=True) == distance
            for pattern in (rb"(?s)[\xe8\xe9](?=(....))", rb"(?s)\xeb(?=(.))")
            for branch in re.finditer(pattern, code)
        )
    if elf.machine == "EM_AARCH64":
        # mov x0, #number; then b or bl.
        words = struct.unpack_from(f"<{len(code) // 4}I", code)
        return 0xD2800000 | number << 5 in words and any(
            word & 0x7FFFFFFF == 0x14000000 | (distance // 4 - at) & 0x3FFFFFF
            for at, word in enumerate(words)
        )
    return False
