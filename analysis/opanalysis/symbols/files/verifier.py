"""Refuses a file that has an image's build ID, and is not the build that ran."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property

from opanalysis.symbols.files.candidate import Candidate, Content, OtherBuild, Unusable
from opanalysis.symbols.files.search_paths import SearchPaths
from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.symboltable import Facts, SymbolTable


class Verifier:
    """Verifies one image's files. `kept_binary` loads the store's copy, or raises Unusable."""

    def __init__(
        self,
        search_paths: SearchPaths,
        store: str,
        image: Image,
        kept_binary: Callable[[], Candidate],
    ) -> None:
        self._search_paths = search_paths
        self._store = store
        self._image = image
        self._kept_binary = kept_binary
        self._is_proven: dict[tuple[Candidate, Content], bool] = {}

    def verify(self, file: Candidate, want: Content, *, is_given: bool) -> None:
        """Raise Unusable unless the file will do. `is_given` says that the user pointed at it."""
        # The kernel patches its own code and the vDSO's, and always computes its build IDs.
        if file.build_id != self._image.build or not self._image.kind.is_file:
            return
        if self._table is None:
            is_in_place = file.path == self._image.path and self._search_paths.history.ran_here
            if is_in_place and not is_given and self._is_newer(file):
                raise OtherBuild(
                    "it was written after the samples, and no symbols were kept to compare it "
                    "with (if it is the same build, give its folder with --image-path)"
                )
            return
        from opanalysis.symbols.files.matching import match

        if (file, want) not in self._is_proven:
            self._is_proven[file, want] = match(file, self._table, want)
        if self._is_proven[file, want] or want is Content.CODE or not self._shares_build_id:
            return
        if "debuglink_crc" in self._table.facts:
            raise OtherBuild("so has another build, and its CRC is not the one in the debuglink")
        if self._is_newer(file):
            raise OtherBuild("so has another build, and it was written after the samples")

    @cached_property
    def _table(self) -> SymbolTable | None:
        """The kept symbols. Where they have no checksums, the kept binary can supply those."""
        table = self._kept_table(self._store, self._image)
        if table is not None and self._image.binary and "code_crc" not in table.facts:
            with contextlib.suppress(Unusable):
                table.facts |= _facts_of(self._kept_binary())
        return table

    @cached_property
    def _shares_build_id(self) -> bool:
        """Whether another build is known to have the same build ID."""
        from opanalysis.symbols.files.matching import are_different_builds

        assert self._table is not None
        return any(
            are_different_builds(self._table.facts, facts) for facts in self._facts_of_same_id()
        )

    def _facts_of_same_id(self) -> Iterator[Facts]:
        """Yield the facts of the profile's other images of this ID, and of the file now there."""
        for image, store in self._search_paths.image_stores.items():
            is_other = image.build == self._image.build and image.symbols != self._image.symbols
            if is_other and (table := self._kept_table(store, image)) is not None:
                yield table.facts
        with contextlib.suppress(Unusable):
            present = self._search_paths.catalog.examine(self._image.path)
            if present.build_id == self._image.build:
                yield _facts_of(present)

    def _kept_table(self, store: str, image: Image) -> SymbolTable | None:
        with contextlib.suppress(StoreError, ValueError):  # Whoever needs its names says why.
            return self._search_paths.kept_tables.of(store, image)
        return None

    def _is_newer(self, file: Candidate) -> bool:
        sampled_by_ns = self._search_paths.history.sampled_by_ns(self._image)
        return sampled_by_ns is not None and file.modified_ns > sampled_by_ns


def _facts_of(file: Candidate) -> Facts:
    from opcore.elf.symbols import read_facts

    with file.open() as elf:
        return read_facts(elf)
