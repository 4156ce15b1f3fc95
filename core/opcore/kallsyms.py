"""The running kernel's symbols and modules, as tables of offsets that survive KASLR."""

import contextlib
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from opcore.elf.notes import build_id_in
from opcore.kallsymtext import TableBuilder, read_lines
from opcore.symboltable import SymbolTable

_PROC, _SYS = "/proc", "/sys"


class Module(NamedTuple):
    name: str
    start: int
    size: int
    # Differs each time that a module is loaded, even with the same name, start and size.
    instance: int = 0


class Kallsyms:
    """A parsed kallsyms, empty if addresses are hidden. `text` counts from `_stext`."""

    def __init__(self) -> None:
        self.text = SymbolTable()
        self.landmarks: dict[bytes, int] = {}
        # The unsorted (address, kind, name) of each module, and of "bpf".
        self.outside: dict[str, list[tuple[int, bytes, bytes]]] = defaultdict(list)

    def module_table(self, module: Module) -> SymbolTable:
        """Return a module's functions, by offset from its start."""
        sections = _section_offsets(module)
        # Where the size is overstated it can take in __init code, whose place others get later.
        size = min(
            [module.size, *(at for name, at in sections.items() if name.startswith(".init"))]
        )
        table = SymbolTable(
            facts={f"section:{name}": at for name, at in sections.items() if at < size}
        )
        builder = TableBuilder(table, module.start)
        for address, kind, name in sorted(self.outside.get(module.name, ())):
            if 0 <= address - module.start < size:
                builder.add(address, kind, name)
        # A module's size includes its data, so the last function is trusted only within its page.
        builder.finish((builder.address | (mmap.PAGESIZE - 1)) + 1)
        return table


def parse_kallsyms(lines: Iterable[bytes], *, with_text: bool = True) -> Kallsyms:
    """Parse a line at a time, so that the daemon never holds the 100,000 of them."""
    found = Kallsyms()
    read_lines(lines, found.text, found.landmarks, found.outside, with_text)
    return found


def read_kallsyms(*, with_text: bool = True) -> Kallsyms:
    try:
        with open(f"{_PROC}/kallsyms", "rb") as lines:
            return parse_kallsyms(lines, with_text=with_text)
    except OSError:
        return Kallsyms()


def loaded_modules() -> list[Module]:
    """Return the modules, sorted by address, or none if the addresses are hidden."""
    pattern = re.compile(rb"^(\S+) (\d+) .* (\w+) 0x([0-9a-f]+)", re.MULTILINE)
    modules = []
    for raw_name, listed_size, state, start in pattern.findall(_read(f"{_PROC}/modules")):
        name = os.fsdecode(raw_name)
        try:
            # The last folder to be made before a module's code runs. Its inode is new each time.
            instance = os.stat(f"{_SYS}/module/{name}/notes").st_ino
        except OSError:
            if state != b"Live":
                continue
            instance = 0
        # Until a little after its announcement, the listed size includes what __init frees.
        size = _read(f"{_SYS}/module/{name}/coresize") or listed_size
        modules.append(Module(name, int(start, 16), int(size), instance))
    return sorted((module for module in modules if module.start), key=lambda module: module.start)


def kernel_build_id() -> str | None:
    return build_id_in(_read(f"{_SYS}/kernel/notes"))


def module_build_id(name: str) -> str | None:
    return build_id_in(_read(f"{_SYS}/module/{name}/notes/.note.gnu.build-id"))


def _section_offsets(module: Module) -> dict[str, int]:
    """Return where the kernel put each section of code, which ties offsets to the .ko file."""
    folder = f"{_SYS}/module/{module.name}/sections"
    offsets = {}
    with contextlib.suppress(OSError):
        for section in os.listdir(folder):
            offset = int(_read(f"{folder}/{section}") or b"0", 16) - module.start
            if "text" in section and 0 <= offset < module.size:
                offsets[section] = offset
    return offsets


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
