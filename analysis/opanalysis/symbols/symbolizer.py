"""Gives each image of a profile its Namer and its files."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opanalysis.series import Series
from opanalysis.symbols.debug_sources import DebugSources
from opanalysis.symbols.files import explicit
from opanalysis.symbols.files.candidate import Candidate
from opanalysis.symbols.files.identity import Identity
from opanalysis.symbols.files.places import carried_files, is_build_id
from opanalysis.symbols.files.snapshot import Snapshot
from opanalysis.symbols.history import History
from opanalysis.symbols.namer import Namer
from opanalysis.symbols.search import Search
from opanalysis.symbols.search_paths import SearchPaths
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
        """With `is_offline`, no debuginfod server is asked."""
        search.validate()
        self._surroundings = SearchPaths(search, warnings)
        if is_offline:
            self._surroundings.debuginfod = None
        self._spans: list[Span] = []
        self._materials: dict[Image, DebugSources] = {}
        self._namers: dict[DebugSources, Namer] = {}

    def admit(
        self, selected: Sequence[Series], stores: Iterable[str], homes: Mapping[Image, str]
    ) -> None:
        """Learn of a profile's samples, by which `check_explicit_files` judges a guest's file.

        `homes` has a store that cites each image, since a series may be the sum of many stores.
        """
        for store in stores:
            self._meet(store)
        self._surroundings.homes = {**homes, **self._surroundings.homes}
        self._surroundings.history = History(selected, self._spans)
        self._surroundings.guests.admit(selected)

    def note_kernels(self, spans: Iterable[Span]) -> None:
        """Learn when sampling was on, and also try the kernel files that the spans name."""
        known = self._surroundings.noted_kernels
        for span in spans:
            self._spans.append(span)
            noted = span.on.vmlinux
            path = os.fsdecode(noted) if isinstance(noted, bytes) else ""
            if path.startswith("/") and "\0" not in path and path not in known:
                known.append(path)

    def namer_for(self, store: str, image: Image) -> Namer:
        material = self._material_for(store, image)
        if material not in self._namers:
            self._namers[material] = Namer(image, material)
        return self._namers[material]

    def files_for(self, store: str, image: Image) -> Files:
        material = self._material_for(store, image)
        binary, debug = material.binary.file, material.debug.file
        supplement = material.finder.supplement_of(debug) if debug else None
        return Files(*(file.path if file else None for file in (binary, debug, supplement)))

    def snapshots(self, image: Image) -> list[Snapshot]:
        """Return the folders in which sessions may have kept the image's sources."""
        return self._surroundings.history.snapshots(image)

    def has_own_lines(self, store: str, image: Image) -> bool:
        """Tell from the kept symbols alone whether the file that ran had a line table."""
        with contextlib.suppress(StoreError, ValueError):
            table = self._surroundings.kept_tables.of(store, image)
            return table is not None and "line_crc" in table.facts
        return False

    def built_by_ns(self, store: str, image: Image) -> int | None:
        """Return the earliest time at which the build is known to have existed."""
        return self._material_for(store, image).built_by_ns

    def is_temporary(self, path: str) -> bool:
        return self._surroundings.catalog.scratch.holds(path)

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
                    if (table := self._surroundings.kept_tables.of(store, image)) is not None:
                        return Identity.of(image, table)
            return Identity(image.build) if is_build_id(image.build) else None

        def check(image: Image, file: Candidate) -> None:
            if store := stores.get(image):
                self._material_for(store, image).finder.check(file)

        distinct = list(dict.fromkeys(images))
        explicit.check_explicit_files(self._surroundings, distinct, identity_of, check)
        self._surroundings.guests.assign(distinct)

    def trails(self) -> dict[Image, list[str]]:
        """For each image so far: where its files were sought, and what became of each."""
        return {image: list(material.finder.trail) for image, material in self._materials.items()}

    def _material_for(self, store: str, image: Image) -> DebugSources:
        self._meet(store)
        if image not in self._materials:
            home = self._surroundings.homes.get(image, store)
            self._materials[image] = DebugSources(self._surroundings, home, image)
        return self._materials[image]

    def _meet(self, store: str) -> None:
        """What one archive carries serves all that are read with it, so a build is named alike."""
        if store not in (stores := self._surroundings.kept_tables.stores):
            stores[store] = None
            self._surroundings.carried += filter(None, [carried_files(store)])
