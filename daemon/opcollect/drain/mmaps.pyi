from opcollect.drain.unresolved import Source, UnresolvedMapping

class Capture:
    """A program's file as it was while the process ran it. It must be closed."""

    @property
    def pin(self) -> int:
        """An O_PATH descriptor."""

    @property
    def copy(self) -> int | None:
        """A memfd with its content, if it is small and could be read."""

    @property
    def taken_at(self) -> int: ...
    @property
    def status(self) -> tuple[int, int, int, int, int, int, int]:
        """Its device, inode, size, mtime and ctime in nanoseconds, uid, and number of links."""

    def close(self) -> None: ...

class Mmaps:
    """Times are those of CLOCK_MONOTONIC."""

    def take(self) -> list[tuple[Source, UnresolvedMapping, Capture | None]]:
        """The files that were mapped since the last call, each with a mapping as ticket 0."""

    def mute(self, source: Source, until: int) -> None:
        """Report no mapping of this file before that time."""
