from collections.abc import Iterable

from opcore.symboltable import SymbolTable

class TableBuilder:
    """Takes symbols in order of address. Each runs up to the next, as kallsyms has no sizes."""

    address: int

    def __init__(self, table: SymbolTable, base: int) -> None: ...
    def add(self, address: int, kind: bytes, name: bytes) -> None: ...
    def finish(self, end: int) -> None:
        """End the last function. Only then is the table complete."""

def read_lines(
    lines: Iterable[bytes],
    text: SymbolTable,
    landmarks: dict[bytes, int],
    outside: dict[str, list[tuple[int, bytes, bytes]]],
    with_text: bool,
) -> None: ...
