from typing import NamedTuple

class Defined(NamedTuple):
    """A code object of a process whose program began at `executed_at`. `content` is a user's."""

    fingerprint: int
    owner: int
    pid: int
    executed_at: int
    content: bytes

class Definitions:
    def take(self) -> list[Defined]:
        """Return those since the last call. Each that is still in use comes again within 18 s."""
