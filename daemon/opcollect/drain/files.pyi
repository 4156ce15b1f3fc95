import enum
from collections.abc import Iterable

FIXED_IMAGES: dict[int, str]
"""The image numbers that the drain uses by itself, with their names."""

def is_anonymous(name: bytes) -> bool:
    """Whether a mapping of this name has no file behind it that could name its code."""

class Kind(enum.IntEnum):
    USER = 0
    KERNEL = 1
    BPF = 2

class Files:
    @property
    def count(self) -> int: ...
    def set_filter(self, spellings: Iterable[tuple[bytes, bool]]) -> None:
        """List images by (spelling, whether it is a glob). With none, everything is kept."""

    def matched(self) -> set[bytes]:
        """The spellings that some mapped file has matched."""
