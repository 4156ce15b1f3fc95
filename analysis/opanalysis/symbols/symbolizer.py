"""Finds each image's symbols: what was kept of it, or a file of the very same build."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from opanalysis.symbols.frames import Frame
from opanalysis.symbols.search import Search
from opcore import kallsyms
from opcore.elf.file import DamagedElf, ElfFile, build_of
from opcore.elf.symbols import read_symbols
from opcore.errors import StoreError
from opcore.patterns import is_pseudo
from opcore.store import kept, layout
from opcore.store.samplefile import Image
from opcore.symboltable import Symbol, SymbolTable


class Files(NamedTuple):
    binary: str | None = None
    debug: str | None = None


class Namer:
    """Has a method for each dimension that depends on the offset."""

    def __init__(self, image: Image, table: SymbolTable) -> None:
        self._label = os.path.basename(image.path)
        self._table = table

    def address(self, offset: int) -> str:
        elf_address = self._table.elf_address(offset)
        return f"{offset if elf_address is None else elf_address:#x}"

    def symbol(self, offset: int) -> str:
        elf_address = self._table.elf_address(offset)
        symbol = None if elf_address is None else self._table.find(elf_address)
        return symbol.name if symbol else f"{self._label}+{self.address(offset)}"

    @property
    def machine(self) -> str | None:
        return str(self._table.facts.get("machine", "")) or None

    def elf_address(self, offset: int) -> int | None:
        return self._table.elf_address(offset)

    def symbol_at(self, elf_address: int) -> Symbol | None:
        return self._table.find(elf_address)

    def function(self, offset: int) -> Symbol | None:
        elf_address = self.elf_address(offset)
        return None if elf_address is None else self.symbol_at(elf_address)

    def frames(self, elf_address: int) -> list[Frame]:
        return []

    def line(self, offset: int) -> str:
        return "??:0"

    def inlined(self, offset: int) -> str:
        return self.symbol(offset)

    def code(self, symbol: Symbol) -> bytes | None:
        return None


class Symbolizer:
    def __init__(self, search: Search, warnings: list[str]) -> None:
        self._search = search
        self._warnings = warnings
        self._namers: dict[Image, Namer] = {}

    def namer_for(self, store: str, image: Image) -> Namer:
        if image not in self._namers:
            self._namers[image] = Namer(image, self._table_for(store, image) or SymbolTable())
        return self._namers[image]

    def files_for(self, store: str, image: Image) -> Files:
        return Files()

    def check_explicit_files(self, images: Iterable[Image]) -> None:
        pass

    def trails(self) -> dict[Image, list[str]]:
        return {}

    def _table_for(self, store: str, image: Image) -> SymbolTable | None:
        try:
            if image.symbols:
                with layout.open_for_reading(store) as root:
                    return SymbolTable.from_bytes(kept.load(root, image.symbols))
        except (StoreError, ValueError) as error:
            self._warnings.append(f"{image.path}: its kept symbols are unusable: {error}")
        if image.path == kallsyms.KERNEL_IMAGE and image.build:
            is_running = image.build == kallsyms.kernel_build_id()
            return kallsyms.read_kallsyms().text if is_running else None
        if is_pseudo(image.path):
            return None
        try:
            with open(image.path, "rb") as file:
                if build_of(file) == image.build:
                    return read_symbols(ElfFile(file))
            reason = "the file there now is not known to be the build that ran"
        except (OSError, DamagedElf) as error:
            reason = str(error)
        self._warnings.append(f"{image.path} has no names: {reason}")
        return None
