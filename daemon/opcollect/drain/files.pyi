import enum
from collections.abc import Iterable

FIXED_IMAGES: dict[int, str]
"""The image numbers that the drain uses by itself, with their names."""

class Kind(enum.IntEnum):
    USER = 0
    KERNEL = 1
    BPF = 2
    SCRIPT = 3

def is_named_python(path: bytes) -> bool:
    """Whether a program's name promises Python's command line, which an embedding one lacks."""

class HeldFile:
    """While it lives, the drain remembers a file's interpreter though no process maps it."""

class Files:
    @property
    def count(self) -> int: ...
    def set_filter(self, spellings: Iterable[tuple[bytes, bool]]) -> None:
        """Set the image filter from (spelling, whether it is a glob). With none, all pass."""

    def matched(self) -> set[bytes]:
        """Return the spellings that some mapped file has matched."""
