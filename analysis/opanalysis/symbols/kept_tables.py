"""Reads each kept symbol table once, from whichever store has it whole."""

import contextlib

from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.store import access, kept
from opcore.symboltable import SymbolTable


class KeptTables:
    """Caches tables by their hash. One node's copy can therefore stand in for another's."""

    def __init__(self, warnings: list[str]) -> None:
        self.stores: dict[str, None] = {}
        self._warnings = warnings
        self._tables: dict[str, SymbolTable] = {}

    def of(self, store: str, image: Image) -> SymbolTable | None:
        """Return the image's table, if one was kept. Raises StoreError or ValueError."""
        if not (digest := image.symbols):
            return None
        if digest not in self._tables:
            self._tables[digest] = SymbolTable.from_bytes(self._content(store, digest))
        return self._tables[digest]

    def _content(self, store: str, digest: str) -> bytes:
        try:
            return _load(store, digest)
        except StoreError as error:
            for other in self.stores:
                with contextlib.suppress(StoreError):
                    content = _load(other, digest)
                    self._warnings.append(f"{error.message}; the copy in {other} was used")
                    return content
            raise


def _load(store: str, digest: str) -> bytes:
    with access.open_for_reading(store) as root:
        return kept.load(root, digest)
