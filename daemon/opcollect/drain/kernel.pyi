from collections.abc import Iterable

from opcollect.drain.files import Kind

class KernelSpace:
    def map(self, kind: Kind, name: bytes, serial: int, since: int, start: int, end: int) -> None:
        """Map code from a time on. Its tickets carry `serial` as their inode."""

    def unmap(self, since: int, start: int, end: int) -> None: ...
    def set_idle_loop(self, ranges: Iterable[tuple[int, int]]) -> None:
        """The addresses at which a sample of pid 0 means that the CPU was idle."""

    def set_program_loader(self, ranges: Iterable[tuple[int, int]]) -> None:
        """The code that replaces a program. Stacks that pass through it get no user frames."""

    def images_in_use(self) -> set[int]: ...
