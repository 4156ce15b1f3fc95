from typing import Any, Protocol

from opcollect.support import Lock

NO_TABLE: int
MAX_TABLES: int
MAX_TABLE_BYTES: int

class _Kernel(Protocol):
    def share(self, content: bytes) -> tuple[Any, Any]: ...
    def insert(self, number: int, array: Any) -> None: ...
    def remove(self, number: int) -> None: ...

class Tables:
    size: int
    def __init__(self, lock: Lock, max_bytes: int = ...) -> None: ...
    def put(self, content: bytes, owner: int = 0) -> int:
        """Add a table, and return the number to resolve mappings with. Raises ValueError."""

    def clear(self) -> None: ...
    def share_with(self, kernel: _Kernel) -> None:
        """Drop all tables, and hold later ones in memory that the BPF program reads."""

    def __contains__(self, number: int) -> bool: ...
