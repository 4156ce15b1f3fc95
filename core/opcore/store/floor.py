"""The free space and inodes that the daemon leaves to the other users of a file system."""

import os
from typing import NamedTuple, Self

from opcore.errors import StoreError
from opcore.units import format_size

_USUAL_BYTES = 512 << 20
_USUAL_INODES = 10_000
_UNLIMITED = 1 << 62


class BelowFloor(StoreError):
    """A write was refused because it would leave too little free."""

    def __init__(self, path: str, floor: "Space") -> None:
        super().__init__(
            f"No space left for {path}, since opctl leaves {floor} free there: free some space, "
            "or use `opctl remove`, `opctl reset` or a lower --max-disk",
            hint="`df` and `df -i` show what is free",
        )


class Space(NamedTuple):
    """An amount of the two things that a file system can run out of."""

    bytes: int = 0
    inodes: int = 0

    def __str__(self) -> str:
        size = format_size(self.bytes)
        return f"{size} and {self.inodes:,} inodes" if self.inodes else size

    def plus(self, other: "Space") -> "Space":
        return Space(self.bytes + other.bytes, self.inodes + other.inodes)

    def minus(self, other: "Space") -> "Space":
        return Space(self.bytes - other.bytes, self.inodes - other.inodes)

    def holds(self, other: "Space") -> bool:
        return self.bytes >= other.bytes and self.inodes >= other.inodes


class Disk(NamedTuple):
    """A file system at one moment. What is `free` excludes the blocks that only root may use."""

    size_bytes: int
    free: Space
    floor: Space

    @classmethod
    def of(cls, status: os.statvfs_result, floor_share: float = 1) -> Self:
        """Measure from statvfs. A total of 0 means no limit, as for the inodes of btrfs."""
        size_bytes = status.f_blocks * status.f_frsize
        free = Space(
            status.f_bavail * status.f_frsize if size_bytes else _UNLIMITED,
            status.f_favail if status.f_files else _UNLIMITED,
        )
        floor_bytes = int(_floor_of(size_bytes, _USUAL_BYTES) * floor_share)
        floor_inodes = int(_floor_of(status.f_files, _USUAL_INODES) * floor_share)
        unit = 1 << 20 if floor_bytes >= 16 << 20 else 1 << 10  # People read it in messages.
        floor = Space(floor_bytes - floor_bytes % unit, floor_inodes)
        return cls(size_bytes or _UNLIMITED, free, floor)

    @property
    def room(self) -> Space:
        """The free space above the floor. It is negative if others have used the floor."""
        return self.free.minus(self.floor)

    @property
    def spare(self) -> Space:
        """The room without its last part, as large as the floor, which is rationed by owner."""
        return self.room.minus(self.floor)

    def require(self, needed: Space, path: str) -> None:
        if not self.room.holds(needed):
            raise BelowFloor(path, self.floor)


def _floor_of(total: int, usual: int) -> int:
    """Return the floor: less than usual on a small file system, and more on a huge one."""
    return max(min(usual, total // 20), total // 1000)
