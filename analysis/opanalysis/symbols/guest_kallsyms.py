"""Reads a copy of a guest's /proc/kallsyms. Samples hold those very addresses."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from opcore.errors import OpctlError
from opcore.kallsyms import parse_kallsyms
from opcore.kallsymtext import TableBuilder
from opcore.symboltable import SymbolTable

OPTION = "--guest-kallsyms"

_CURE = "in the guest, run `sudo cat /proc/kallsyms > FILE`, and copy that file here"
_LINE = re.compile(rb"([0-9a-f]{8}|[0-9a-f]{16}) \S \S+(\s+\[\S+\])?\s*")
_LONGEST_LINE = 4096
# The guest's own page size is not known, and none is smaller.
_PAGE_SIZE = 4096
# These are listed like modules, but each symbol is a separate allocation, of unknown size.
_GENERATED_CODE = ("bpf", "__builtin__ftrace", "__builtin__kprobes")


class GuestKernel(NamedTuple):
    """A guest's functions, with those of its modules, and the range of the kernel's own code."""

    functions: SymbolTable
    text: range


class _Entry(NamedTuple):
    address: int
    owner: str
    kind: bytes
    name: bytes


def read_guest_kernel(path: str) -> GuestKernel:
    lines = sorted(_lines_of(path), key=_address_of)
    if lines and not _address_of(lines[-1]):
        raise OpctlError(
            f"{OPTION} {path} has only zeros for addresses, as the guest hid them",
            hint=f"{_CURE}; if root sees zeros too, set kernel.kptr_restrict to 1 there",
        )
    found = parse_kallsyms(lines)
    text = range(found.landmarks.get(b"_stext", 0), found.landmarks.get(b"_etext", 0))
    if not (text and found.text):
        raise OpctlError(
            f"{OPTION} {path} is not a whole kallsyms: it has no functions from _stext to _etext",
            hint=_CURE,
        )
    pieces = [(text.start, found.text), *_module_tables(found.outside)]
    functions = SymbolTable()
    for base, table in sorted(pieces, key=lambda piece: piece[0]):
        for start, end, name in (table[index] for index in range(len(table))):
            functions.append(base + start, end - start, name.encode(errors="surrogateescape"))
    return GuestKernel(functions, text)


def _lines_of(path: str) -> Iterator[bytes]:
    """Yield the lines. A garbled one is an error, as its function would get a neighbour's name."""
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                if _LINE.fullmatch(line):
                    yield line
                elif line.strip():
                    raise OpctlError(
                        f"{OPTION} {path} is not a kallsyms: line {number} is not a symbol",
                        hint=_CURE,
                    )
    except OSError as error:
        raise OpctlError(f"{OPTION} {path} cannot be read: {error.strerror}", hint=_CURE) from error


def _address_of(line: bytes) -> int:
    return int(line.partition(b" ")[0], 16)


def _module_tables(
    outside: dict[str, list[tuple[int, bytes, bytes]]],
) -> Iterator[tuple[int, SymbolTable]]:
    """Yield the base address and the table of each unbroken run of one module's functions."""
    entries = sorted(
        _Entry(address, owner, kind, name)
        for owner, symbols in outside.items()
        for address, kind, name in symbols
    )
    runs = [list(run) for _, run in groupby(entries, _module_of_function)]
    for run, following in zip(runs, [*runs[1:], None], strict=False):
        if _module_of_function(run[0]):
            table = SymbolTable()
            builder = TableBuilder(table, run[0].address)
            for entry in run:
                builder.add(entry.address, entry.kind, entry.name)
            # Past its page may lie a module that was loaded after the copy was made.
            end = (run[-1].address | (_PAGE_SIZE - 1)) + 1
            builder.finish(min(end, following[0].address) if following else end)
            yield run[0].address, table


def _module_of_function(entry: _Entry) -> str | None:
    return entry.owner if entry.kind in b"tTwW" and entry.owner not in _GENERATED_CODE else None
