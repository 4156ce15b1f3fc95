"""Gives each image of a profile its Namer and its files."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opanalysis.series import Series
from opanalysis.symbols.files import explicit
from opanalysis.symbols.files.identity import Identity
from opanalysis.symbols.files.places import carried_files, is_build_id
from opanalysis.symbols.frames import Frame
from opanalysis.symbols.material import Material, kept_table
from opanalysis.symbols.namer import Namer
from opanalysis.symbols.search import Search
from opanalysis.symbols.surroundings import Surroundings
from opcore.errors import StoreError
from opcore.store.samplefile import Image

__all__ = ["Files", "Frame", "Namer", "Symbolizer"]

# Stores share what is known of an image, unless one carries files that the others lack.
_Key = tuple[Image, str | None]


class Files(NamedTuple):
    """Paths of files that are proven to be an image's build. They may be the same file.

    One that had to be unpacked is temporary, and lasts as long as the Symbolizer.
    """

    binary: str | None = None
    debug: str | None = None
    supplement: str | None = None  # what dwz moved out of `debug`


class Symbolizer:
    def __init__(self, search: Search, warnings: list[str]) -> None:
        search.validate()
        self._surroundings = Surroundings(search, warnings)
        self._carried: dict[str, str | None] = {}
        self._materials: dict[_Key, Material] = {}
        self._namers: dict[Material, Namer] = {}

    def admit(self, selected: Iterable[Series]) -> None:
        """Learn of a profile's samples, by which `check_explicit_files` judges a guest's file."""
        self._surroundings.guests.admit(selected)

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
                    if (table := kept_table(store, image)) is not None:
                        return Identity.of(image, table)
            return Identity(image.build) if is_build_id(image.build) else None

        distinct = list(dict.fromkeys(images))
        explicit.check_explicit_files(self._surroundings, distinct, identity_of)
        self._surroundings.guests.assign(distinct)

    def trails(self) -> dict[Image, list[str]]:
        """For each image so far: where its files were sought, and what became of each."""
        trails: dict[Image, list[str]] = {}
        for (image, _), material in self._materials.items():
            trails.setdefault(image, []).extend(material.finder.trail)
        return trails

    def _material_for(self, store: str, image: Image) -> Material:
        if store not in self._carried:
            self._carried[store] = carried_files(store)
        key = image, self._carried[store]
        if key not in self._materials:
            self._materials[key] = Material(self._surroundings, store, image)
        return self._materials[key]
