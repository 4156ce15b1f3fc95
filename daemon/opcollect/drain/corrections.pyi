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
    """What the records say of a process's mappings.

    `shadowed` are the parts of its files' text that anonymous code has been mapped over.
    """

    app: bytes
    sampled: list[KnownMapping]
    shadowed: list[KnownMapping]
    has_unmapped_samples: bool

class Corrections:
    """Applies what /proc says of mappings, unless a record has changed them since `read_at`.

    Times are those of CLOCK_MONOTONIC.
    """

    def unchecked(self) -> list[tuple[int, int]]:
        """Return the pid and owner of each running process sampled since its files were checked."""

    def begin_check(self, pid: int, with_files: bool) -> KnownProcess | None:
        """Return the mappings to check, or None if they are stale. Schedule the next check."""

    def correct(
        self, pid: int, read_at: int, replacements: Iterable[Mapping], additions: Iterable[Mapping]
    ) -> None:
        """Apply mappings from /proc: the additions only where nothing is known to be mapped."""

    def unmap(self, pid: int, read_at: int, mappings: Iterable[KnownMapping]) -> None:
        """End the mappings that /proc no longer has."""

    def settle_shadowed(self, pid: int, read_at: int, start: int, is_copy: bool) -> None:
        """Say whether the anonymous code there is a copy of the text that it replaced."""
