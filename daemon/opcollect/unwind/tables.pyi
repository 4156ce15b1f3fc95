from opcollect.support import Lock

NO_TABLE: int
MAX_TABLE_BYTES: int

class Tables:
    size: int
    def __init__(self, lock: Lock, max_bytes: int = ...) -> None: ...
    def put(self, content: bytes, owner: int = 0) -> int:
        """Add a table, and return the number to resolve mappings with. Raises ValueError."""

    def clear(self) -> None: ...
    def __contains__(self, number: int) -> bool: ...
