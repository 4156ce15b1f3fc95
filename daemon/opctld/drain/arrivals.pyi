from typing import NamedTuple

class Arrival(NamedTuple):
    """`started_at` and `known_at` together tell one program of one process from any other."""

    pid: int
    started_at: int
    known_at: int
    app: bytes
    owner: int | None
    is_fork: bool

class Arrivals:
    def take(self) -> list[Arrival]: ...
