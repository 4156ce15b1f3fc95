import enum
from typing import NamedTuple

class Origin(enum.IntEnum):
    """How a process came to be reported. EARLIER means that it was running already.

    That is so when counting begins, and when its owner changes.
    """

    EXEC = 0
    FORK = 1
    EARLIER = 2

class ProcessStart(NamedTuple):
    """A process that has begun to run a program.

    `started_at` and `known_at` together tell one program of one process from any other.
    """

    pid: int
    started_at: int
    known_at: int
    app: bytes
    owner: int | None
    origin: Origin

class ProcessStarts:
    def take(self) -> list[ProcessStart]:
        """Take those that the image filter lists. The others stay until the end of the pass.

        The filter may yet learn of their files by then.
        """
