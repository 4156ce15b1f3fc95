"""What maintenance needs of the daemon's table of images, which owns the kept files."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from typing import Protocol

from opcore.model.images import Image


class KeptFiles(Protocol):
    """Other threads keep files while a pass runs, so every removal goes through their owner."""

    written_bytes: int

    def pruning(
        self, needed: Callable[[], Iterable[Image]]
    ) -> AbstractContextManager[Callable[[str], bool]]:
        """Give a function that removes a kept file, unless it is needed or comes into use."""

    def stop_referencing(self, digests: Collection[str]) -> None:
        """Let later samples do without these kept files, though their programs still run."""

    def remove_temporary_files(self) -> None: ...
