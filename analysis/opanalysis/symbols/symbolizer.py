"""Gives each image of a profile its Namer and its files."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opanalysis.series import Series
from opanalysis.symbols.debug_sources import DebugSources
from opanalysis.symbols.dwarf.connection import Connection
from opanalysis.symbols.files import explicit
from opanalysis.symbols.files.candidate import Candidate
from opanalysis.symbols.files.history import History
from opanalysis.symbols.files.identity import Identity
from opanalysis.symbols.files.places import archived_files_folder, is_build_id
from opanalysis.symbols.files.search_paths import SearchPaths
from opanalysis.symbols.files.snapshot import Snapshot
from opanalysis.symbols.guests import Guests
from opanalysis.symbols.namer import Namer
from opanalysis.symbols.search import Search
from opanalysis.symbols.source import SourceLocation
from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.store.journal import Span

__all__ = ["Files", "Namer", "SourceLocation", "Symbolizer"]


class Files(NamedTuple):
    """Paths of files that are proven to be an image's build. They may be the same file.

    One that had to be unpacked is temporary, and lasts as long as the Symbolizer.
    """

    binary: str | None = None
    debug: str | None = None
    supplement: str | None = None  # what dwz moved out of `debug`


class Symbolizer:
    def __init__(self, search: Search, warnings: list[str], *, is_offline: bool = False) -> None:
        """Check the search paths. With `is_offline`, no debuginfod server is asked."""
        search.validate()
        self._search_paths = SearchPaths(search, warnings)
        if is_offline:
            self._search_paths.debuginfod = None
        self._guests = Guests(search.guest_kallsyms, warnings)
        self._libdw = Connection()
        self._spans: list[Span] = []
        self._sources: dict[Image, DebugSources] = {}
        self._namers: dict[DebugSources, Namer] = {}

    def add_samples(
        self, selected: Sequence[Series], stores: Iterable[str], image_stores: Mapping[Image, str]
    ) -> None:
        """Register a profile's samples, which say when each image ran and where guests' code lay.

        `image_stores` has a store that refers to each image, since a series may sum many stores.
        """
        for store in stores:
            self._add_store(store)
        self._search_paths.image_stores = {**image_stores, **self._search_paths.image_stores}
        self._search_paths.history = History(selected, self._spans)
        self._guests.add_series(selected)

    def subjects_of(self, warning: str) -> set[Image]:
        """Return the builds that one of its warnings is about, which all have one path."""
        return self._search_paths.subjects.get(warning, set())

    def note_kernels(self, spans: Iterable[Span]) -> None:
        """Register when sampling was on, and add the kernel files that spans name to the search."""
        known = self._search_paths.recorded_vmlinux
        for span in spans:
            self._spans.append(span)
            recorded = span.on.vmlinux
            path = os.fsdecode(recorded) if isinstance(recorded, bytes) else ""
            if path.startswith("/") and "\0" not in path and path not in known:
                known.append(path)

    def namer_for(self, store: str, image: Image) -> Namer:
        sources = self._sources_for(store, image)
        if sources not in self._namers:
            self._namers[sources] = Namer(image, sources)
        return self._namers[sources]

    def files_for(self, store: str, image: Image) -> Files:
        sources = self._sources_for(store, image)
        binary, debug = sources.binary.file, sources.debug.file
        supplement = sources.finder.supplement_of(debug) if debug else None
        return Files(*(file.path if file else None for file in (binary, debug, supplement)))

    def snapshots(self, image: Image) -> list[Snapshot]:
        """Return the folders in which sessions may have kept the image's sources."""
        return self._search_paths.history.snapshots(image)

    def has_own_lines(self, store: str, image: Image) -> bool:
        """Whether the file that ran had a line table, going by the kept symbols alone."""
        with contextlib.suppress(StoreError, ValueError):
            table = self._search_paths.kept_tables.of(store, image)
            return table is not None and "line_crc" in table.facts
        return False

    def built_by_ns(self, store: str, image: Image) -> int | None:
        """Return the earliest time at which the build is known to have existed."""
        return self._sources_for(store, image).built_by_ns

    def is_temporary(self, path: str) -> bool:
        return self._search_paths.catalog.scratch.holds(path)

    def check_explicit_files(self, images: Iterable[Image] | Mapping[Image, str | None]) -> None:
        """Raise OpctlError if a --debug-file or the --vmlinux belongs to none of the images.

        Map each image to its store, so that files without a build ID can be judged here too.
        Otherwise a wrong one of those is only passed over, with a warning.
        This also gives each --guest-kallsyms to its VM, so call it before naming anything.
        """
        stores = images if isinstance(images, Mapping) else {}

        def identity_of(image: Image) -> Identity | None:
            if store := stores.get(image):
                with contextlib.suppress(StoreError, ValueError):
                    if (table := self._search_paths.kept_tables.of(store, image)) is not None:
                        return Identity.of(image, table)
            return Identity(image.build) if is_build_id(image.build) else None

        def check(image: Image, file: Candidate) -> None:
            if store := stores.get(image):
                self._sources_for(store, image).finder.check(file)

        distinct = list(dict.fromkeys(images))
        explicit.check_explicit_files(self._search_paths, distinct, identity_of, check)
        self._guests.assign(distinct)

    def search_logs(self) -> dict[Image, list[str]]:
        """Return, for each image so far, where its files were sought and what became of each."""
        return {image: list(sources.finder.search_log) for image, sources in self._sources.items()}

    def _sources_for(self, store: str, image: Image) -> DebugSources:
        self._add_store(store)
        if image not in self._sources:
            store = self._search_paths.image_stores.get(image, store)
            self._sources[image] = DebugSources(
                self._search_paths, self._guests, self._libdw, store, image
            )
        return self._sources[image]

    def _add_store(self, store: str) -> None:
        """Share a store's tables and files, so that a build is named alike in every store."""
        if store not in (stores := self._search_paths.kept_tables.stores):
            stores[store] = None
            self._search_paths.archived_folders += filter(None, [archived_files_folder(store)])
