from opcollect.drain.unresolved import Source, UnresolvedMapping

class Capture:
    """A program's file as it was while the process ran it. It must be closed."""

    @property
    def pin(self) -> int:
        """Return an O_PATH descriptor of the file."""

    @property
    def copy(self) -> int | None:
        """Return a memfd with its content, if it is small and could be read."""

    @property
    def taken_at(self) -> int: ...
    @property
    def status(self) -> tuple[int, int, int, int, int, int, int]:
        """Return its device, inode, size, mtime and ctime in nanoseconds, uid and link count."""

    def close(self) -> None: ...

class Mmaps:
    """The queue of files that have just been mapped. Times are those of CLOCK_MONOTONIC."""

    def take(self) -> list[tuple[Source, UnresolvedMapping, Capture | None]]:
        """Return the files mapped since the last call, each with a mapping whose number is 0."""

    def mute(self, source: Source, until: int) -> None:
        """Report no mapping of this file before that time."""
