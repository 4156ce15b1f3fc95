"""The places and caches that the searches for all of a profile's files share."""

import functools
import os
from typing import TYPE_CHECKING

from opanalysis.symbols.files.catalog import Catalog
from opanalysis.symbols.files.history import History
from opanalysis.symbols.kept_tables import KeptTables
from opanalysis.symbols.search import Search
from opcore.model.images import Image

if TYPE_CHECKING:
    from opanalysis.symbols.files.debuginfod import Debuginfod


class SearchPaths:
    def __init__(self, search: Search, warnings: list[str]) -> None:
        self.search = search
        self.warnings = warnings
        self.subjects: dict[str, set[Image]] = {}  # the builds that each warning is about
        self.archived_folders: list[str] = []  # the `files` folder of each archive
        self.recorded_vmlinux: list[str] = []  # each --vmlinux that was given for the sampling
        self.image_stores: dict[Image, str] = {}  # a store that refers to each image
        self.history = History()
        self.kept_tables = KeptTables(warnings)
        self.catalog = Catalog()

    def warn_of(self, image: Image, words: str) -> None:
        """Add a warning that begins with an image's path, and goes on with these words."""
        self.subjects.setdefault(image.path + words, set()).add(image)
        self.warnings.append(image.path + words)

    @functools.cached_property
    def debuginfod(self) -> "Debuginfod | None":
        if not (urls := os.environ.get("DEBUGINFOD_URLS", "").split()):
            return None
        from opanalysis.symbols.files.debuginfod import Debuginfod

        return Debuginfod(urls, self.warnings)
