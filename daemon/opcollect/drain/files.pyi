import enum
from collections.abc import Iterable

FIXED_IMAGES: dict[int, str]
"""The image numbers that the drain uses by itself, with their names."""

class Kind(enum.IntEnum):
    USER = 0
    KERNEL = 1
    BPF = 2

class Files:
    @property
    def count(self) -> int: ...
    def set_filter(self, spellings: Iterable[tuple[bytes, bool]]) -> None:
        """Set the image filter from (spelling, whether it is a glob). With none, all pass."""

    def matched(self) -> set[bytes]:
        """Return the spellings that some mapped file has matched."""
