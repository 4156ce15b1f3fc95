from collections.abc import Iterable
from typing import NamedTuple

from opcollect.procfs import Mapping

class KnownMapping(NamedTuple):
    """A mapping as the records gave it. `image` is 0 until it is identified."""

    start: int
    end: int
    file_offset: int
    name: bytes
    device: int
    inode: int
    since: int
    image: int

class KnownProcess(NamedTuple):
    """`shadowed` are the parts of its files' text that anonymous code has been mapped over."""

    app: bytes
    sampled: list[KnownMapping]
    shadowed: list[KnownMapping]
    has_unmapped_samples: bool

class Corrections:
    """Times are those of CLOCK_MONOTONIC. What a record has changed since `read_at` is left."""

    def unchecked(self) -> list[tuple[int, int]]:
        """The pid and owner of each running process that was sampled since its last check."""

    def begin_check(self, pid: int) -> KnownProcess | None:
        """What there is to check, if it is known. It also schedules the next check."""

    def correct(
        self, pid: int, read_at: int, replacements: Iterable[Mapping], additions: Iterable[Mapping]
    ) -> None:
        """Apply mappings from /proc: the additions only where nothing is known to be mapped."""

    def settle_shadowed(self, pid: int, read_at: int, start: int, is_copy: bool) -> None:
        """Say whether the anonymous code there is a copy of the text that it replaced."""
