import enum
from typing import NamedTuple

class Change(enum.IntEnum):
    """FORKED is reported if the parent has anonymous code, and MAPPED_CODE at a program's first."""

    FORKED = 0
    MAPPED_CODE = 1
    MAPPED_JITDUMP = 2

class JitEvent(NamedTuple):
    """Something that a process did. Times are those of CLOCK_MONOTONIC, in nanoseconds.

    `known_at` tells one program of the process from the next, and `owner` is the presumed one.
    A fork has the pid and start of the `parent`, and a jitdump has its address, and the name,
    device and inode of its `file`.
    """

    change: Change
    pid: int
    owner: int
    started_at: int
    known_at: int
    time: int
    parent: tuple[int, int]
    file: tuple[bytes, int, int] | None
    runtime_address: int

class JitEvents:
    def take(self) -> list[JitEvent]:
        """Return the events since the last call, in order."""
