from collections.abc import Iterable

from opcollect.drain.files import Kind

class KernelSpace:
    def map(self, kind: Kind, name: bytes, serial: int, since: int, start: int, end: int) -> None:
        """Map code from a time on. Its `Source` has `serial` as its inode."""

    def unmap(self, since: int, start: int, end: int) -> None: ...
    def set_idle_loop(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Set the addresses at which a sample of pid 0 means that the CPU was idle."""

    def set_dead_ends(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Set the addresses of the code whose stacks get no user frames, as those would mislead."""

    def images_in_use(self) -> set[int]: ...
