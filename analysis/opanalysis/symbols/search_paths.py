"""What all the images of a profile share. The costly parts are made when first used."""

import functools
import os
from typing import TYPE_CHECKING

from opanalysis.symbols.files.catalog import Catalog
from opanalysis.symbols.guests import Guests
from opanalysis.symbols.history import History
from opanalysis.symbols.kepttables import KeptTables
from opanalysis.symbols.search import Search
from opcore.model.images import Image

if TYPE_CHECKING:
    from opanalysis.symbols.dwarf.connection import Connection
    from opanalysis.symbols.files.debuginfod import Debuginfod


class SearchPaths:
    def __init__(self, search: Search, warnings: list[str]) -> None:
        self.search = search
        self.warnings = warnings
        self.carried: list[str] = []  # the `files` folder of each archive
        self.noted_kernels: list[str] = []  # each --vmlinux that was given for the sampling
        self.homes: dict[Image, str] = {}  # a store that cites each image
        self.history = History()
        self.kept_tables = KeptTables(warnings)
        self.catalog = Catalog()
        self.guests = Guests(search.guest_kallsyms, warnings)

    @functools.cached_property
    def debuginfod(self) -> "Debuginfod | None":
        if not (urls := os.environ.get("DEBUGINFOD_URLS", "").split()):
            return None
        from opanalysis.symbols.files.debuginfod import Debuginfod

        return Debuginfod(urls, self.warnings)

    @functools.cached_property
    def libdw(self) -> "Connection":
        from opanalysis.symbols.dwarf.connection import Connection

        return Connection()
