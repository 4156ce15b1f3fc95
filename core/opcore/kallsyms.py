"""The running kernel's symbols and modules, as tables of offsets that survive KASLR."""

import contextlib
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from opcore.elf.notes import build_id_in
from opcore.symboltable import SymbolTable

KERNEL_IMAGE = "[kernel]"

_PROC, _SYS = "/proc", "/sys"
_TEXT_KINDS = frozenset((b"t", b"T", b"w", b"W"))
_LANDMARKS = frozenset(
    (b"_text", b"_stext", b"_etext", b"__cpuidle_text_start", b"__cpuidle_text_end")
)
# These end the function before them, but are none themselves.
_PADDING_PREFIXES = (b"__cfi_", b"__pfx_", b"$", b".L")
_BORDER_SUFFIXES = (b"_text_start", b"_text_end")


class Module(NamedTuple):
    name: str
    start: int
    size: int
    # Differs each time that a module is loaded, even with the same name, start and size.
    instance: int = 0


@dataclass
class Kallsyms:
    """Empty if the addresses are hidden. `text` counts from the start of the kernel's text."""

    text: SymbolTable = field(default_factory=SymbolTable)
    landmarks: dict[bytes, int] = field(default_factory=dict)
    # The unsorted (address, kind, name) of each module, and of "bpf".
    outside: dict[str, list[tuple[int, bytes, bytes]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def module_table(self, module: Module) -> SymbolTable:
        """A module's functions, by offset from its start."""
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


class TableBuilder:
    """Takes symbols in order of address. Each runs up to the next, as kallsyms has no sizes."""

    def __init__(self, table: SymbolTable, base: int) -> None:
        self._table, self._base = table, base
        self.address = base
        self._name = b""

    def add(self, address: int, kind: bytes, name: bytes) -> None:
        if address > self.address:
            self.finish(address)
        elif address < self.address:
            return
        if (
            kind in _TEXT_KINDS
            and not name.startswith(_PADDING_PREFIXES)
            and not name.endswith(_BORDER_SUFFIXES)
            and (not self._name or _awkwardness(name) < _awkwardness(self._name))
        ):
            self._name = name

    def finish(self, end: int) -> None:
        if self._name:
            self._table.append(self.address - self._base, end - self.address, self._name)
        self.address, self._name = end, b""


def _awkwardness(name: bytes) -> tuple[bool, int]:
    """Of several names for one address, the lowest is shown."""
    return name in (b"init_module", b"cleanup_module"), len(name) - len(name.lstrip(b"_"))


def parse_kallsyms(lines: Iterable[bytes], *, with_text: bool = True) -> Kallsyms:
    """Reads a line at a time, so that the daemon never holds the 100,000 of them."""
    found = Kallsyms()
    builder: TableBuilder | None = None
    for line in lines:
        if not with_text and not line.endswith(b"]\n"):
            continue
        try:
            digits, kind, name, *owner = line.split()
            address = int(digits, 16)
        except ValueError:
            continue
        if address == 0:
            continue
        if owner:
            found.outside[os.fsdecode(owner[0].strip(b"[]"))].append((address, kind, name))
            continue
        if name in _LANDMARKS:
            found.landmarks[name] = address
        if name == b"_stext":
            builder = TableBuilder(found.text, address)
        elif builder and name == b"_etext":
            builder.finish(address)
            builder = None
        elif builder:
            builder.add(address, kind, name)
    return found


def read_kallsyms(*, with_text: bool = True) -> Kallsyms:
    try:
        with open(f"{_PROC}/kallsyms", "rb") as lines:
            return parse_kallsyms(lines, with_text=with_text)
    except OSError:
        return Kallsyms()


def loaded_modules() -> list[Module]:
    """Sorted by address. Empty if the addresses are hidden."""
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
    """Where the kernel put each section, which ties offsets to the sections of the .ko file."""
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
