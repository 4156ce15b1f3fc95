import enum
from typing import NamedTuple

class Origin(enum.IntEnum):
    """EARLIER is a process that ran already: when counting began, or under another owner."""

    EXEC = 0
    FORK = 1
    EARLIER = 2

class Arrival(NamedTuple):
    """`started_at` and `known_at` together tell one program of one process from any other."""

    pid: int
    started_at: int
    known_at: int
    app: bytes
    owner: int | None
    origin: Origin

class Arrivals:
    def take(self) -> list[Arrival]:
        """Those that the filter lists. It may yet learn of the others before the pass ends."""
