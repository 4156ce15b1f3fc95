"""Finds each image's symbols: what was kept of it, or a file of the very same build."""

import os

from opanalysis.symbols.search import Search
from opcore import kallsyms
from opcore.elf.file import DamagedElf, ElfFile, build_of
from opcore.elf.symbols import read_symbols
from opcore.errors import StoreError
from opcore.patterns import is_pseudo
from opcore.store import kept, layout
from opcore.store.samplefile import Image
from opcore.symboltable import SymbolTable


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


class Symbolizer:
    def __init__(self, search: Search, warnings: list[str]) -> None:
        self._search = search
        self._warnings = warnings
        self._namers: dict[Image, Namer] = {}

    def namer_for(self, store: str, image: Image) -> Namer:
        if image not in self._namers:
            self._namers[image] = Namer(image, self._table_for(store, image) or SymbolTable())
        return self._namers[image]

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
