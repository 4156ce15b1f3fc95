"""Temporary files that last as long as the profile that needs them."""

import os
import weakref
from typing import BinaryIO


class Scratch:
    def __init__(self) -> None:
        self._folder: str | None = None

    def holds(self, path: str) -> bool:
        return self._folder is not None and path.startswith(f"{self._folder}/")

    def create(self, name: str) -> BinaryIO:
        """Open a new file with this base name for writing. Its `name` is its path."""
        import shutil
        import tempfile

        if self._folder is None:
            self._folder = tempfile.mkdtemp(prefix="opctl-")
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        return open(os.path.join(tempfile.mkdtemp(dir=self._folder), name), "xb")
