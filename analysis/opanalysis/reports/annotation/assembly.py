"""A function's samples by instruction.

The code is the file's, so it lacks whatever the kernel patches at run time.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

from opanalysis.reports.annotation.counts import Counts
from opanalysis.reports.annotation.disassembly import Instruction, disassemble
from opanalysis.reports.annotation.functions import SampledFunction
from opanalysis.reports.annotation.source import Opener
from opanalysis.symbols.demangle import demangle
from opanalysis.symbols.namer import Namer
from opcore.elf.file import DamagedElf, ElfFile
from opcore.elf.relocations import relocation_targets
from opcore.symboltable import Symbol


def describe_assembly(
    function: SampledFunction,
    code: bytes,
    binary: str | None,
    open_source: Opener | None,
    totals: Mapping[str, int],
) -> list[dict[str, Any]]:
    """Return a row for each instruction. With `open_source`, it has its source line too."""
    namer, symbol = function.namer, function.symbol
    assert symbol
    assert namer
    assert namer.machine
    relocated = _relocated(binary, symbol, code) if binary else {}
    described = []
    for instruction in disassemble(namer.machine, code, symbol.start, function.at):
        counts, text, target = Counts(), instruction.text, _target(namer, instruction)
        addresses = range(instruction.elf_address, instruction.elf_address + len(instruction.code))
        for address in addresses:
            if address in function.at:
                counts.add(function.at[address])
            if address in relocated and instruction.target is not None:
                # The operand in the file is a mere placeholder.
                text, target = text.rpartition(" ")[0] + " ...", relocated[address]
        row = {
            "address": f"{instruction.elf_address:#x}",
            "bytes": instruction.code.hex(),
            "text": text,
            "target": target,
            **counts.describe(totals),
        }
        if function.inclusive:
            row |= function.inclusive.describe_with_calls(addresses, totals)
        if open_source:
            row |= _place(namer, instruction.elf_address, open_source)
        described.append(row)
    return described


def _target(namer: Namer, instruction: Instruction) -> str | None:
    if instruction.target is None:
        return None
    symbol = namer.symbol_at(instruction.target)
    if not symbol or not symbol.name:
        return None
    return _label(symbol.name, instruction.target - symbol.start)


def _relocated(binary: str, symbol: Symbol, code: bytes) -> dict[int, str]:
    """Return, by address, what the kernel's loader fills into a module's function."""
    with contextlib.suppress(OSError, DamagedElf), open(binary, "rb") as stream:
        if (elf := ElfFile(stream)).type == "ET_REL":
            targets = relocation_targets(elf, symbol.name.encode(errors="surrogateescape"), code)
            return {
                symbol.start + offset: _label(name.decode(errors="surrogateescape"), distance)
                for offset, (name, distance) in targets.items()
            }
    return {}


def _label(raw_name: str, distance: int) -> str:
    return demangle(raw_name) + (f"{distance:+#x}" if distance else "")


def _place(namer: Namer, elf_address: int, open_source: Opener) -> dict[str, Any]:
    frames = namer.frames(elf_address)
    if not frames or not (frames[0].file and frames[0].line):
        return {"file": None, "line": None, "source": None, "inlined": []}
    _, name, line, _ = frames[0]
    file = open_source(name, line)
    return {
        "file": name,
        "line": line,
        "source": file and file.line(line),
        "inlined": [frame.function for frame in frames[:-1]],
    }
