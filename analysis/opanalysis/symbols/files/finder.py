"""Finds one image's files, takes only what is proven to be its build, and logs why."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opanalysis.symbols.files.candidate import Candidate, Content, Missing, OtherBuild, Unusable
from opanalysis.symbols.files.identity import Identity
from opanalysis.symbols.files.places import Places, Tree, is_build_id, stem_of
from opanalysis.symbols.files.search_paths import SearchPaths
from opanalysis.symbols.files.snapshot import DEBUG_FILE
from opanalysis.symbols.files.verifier import Verifier
from opcore.errors import StoreError
from opcore.model.images import KERNEL_IMAGE, VDSO_IMAGE, Image
from opcore.store import access, kept
from opcore.vdso import own_vdso

# A build tree is full of these, and none of them ever ran.
_NEVER_IMAGES = (".o", ".a", ".dwo", ".c", ".h", ".cc", ".cpp", ".hpp", ".py", ".cmd", ".d")


class _Attempt(NamedTuple):
    """A file to try. If it `is_expected` to match, the user should hear why it did not."""

    name: str
    is_expected: bool = True
    load: Callable[[], Candidate] | None = None
    is_logged: bool = True
    is_given: bool = False


class Outcome(NamedTuple):
    """The file that was found, or else why each that seemed to be the image's was refused."""

    file: Candidate | None
    refusals: list[str]


class Finder:
    def __init__(self, search_paths: SearchPaths, store: str, image: Image) -> None:
        self.search_log: list[str] = []
        self._search_paths = search_paths
        self._catalog = search_paths.catalog
        self._places = Places(search_paths.search, search_paths.archived_folders)
        self._store = store
        self._image = image
        self._verifier = Verifier(search_paths, store, image, lambda: self._kept_binary)

    @property
    def has_given_files(self) -> bool:
        """Whether the user has pointed at any debug files."""
        return bool(self._search_paths.search.debug_file or self._places.given_trees())

    def note(self, text: str) -> None:
        if text not in self.search_log:
            self.search_log.append(text)

    def binary(self) -> Outcome:
        return self._first(self._binary_attempts(), Identity(self._image.build), Content.CODE)

    def debug_file(self, identity: Identity, content: Content) -> Outcome:
        return self._first(self._debug_attempts(identity, content), identity, content)

    def check(self, file: Candidate) -> None:
        """Raise Unusable if a file that the user gave has the build ID, and is another build."""
        for content in (Content.DWARF, Content.SYMBOLS, Content.CODE):
            if content in file.contents:
                return self._verifier.verify(file, content, is_given=True)
        return None

    def supplement_of(self, file: Candidate) -> Candidate | None:
        if file.supplement is None:
            return None
        path, build_id = file.supplement
        paths = self._places.of_supplement(path, file.origin)
        paths += self._places.by_build_id(build_id, ".debug")

        def attempts() -> Iterator[_Attempt]:
            yield from map(_Attempt, paths)
            yield from self._given({stem_of(path)})
            yield from self._from_servers(build_id, "debuginfo")

        return self._first(attempts(), Identity(build_id), None).file

    def _first(
        self, attempts: Iterator[_Attempt], identity: Identity, want: Content | None
    ) -> Outcome:
        refusals: dict[str, None] = {}
        if identity.build is None:
            self.note("no file is looked for, since the build that ran is not known")
            return Outcome(None, [])
        for attempt in attempts:
            try:
                file = attempt.load() if attempt.load else self._catalog.examine(attempt.name)
                proof = identity.proof(file)
                if want and want in file.contents and not attempt.load:
                    self._verifier.verify(file, want, is_given=attempt.is_given)
            except Missing as refusal:
                if attempt.is_logged:
                    self.note(f"{attempt.name}: {refusal}")
            except Unusable as refusal:
                if attempt.is_logged or isinstance(refusal, OtherBuild):
                    self.note(f"{attempt.name}: refused: {refusal}")
                if attempt.is_expected or isinstance(refusal, OtherBuild):
                    refusals[f"{attempt.name} was refused: {refusal}"] = None
            else:
                if want is None or want in file.contents:
                    purpose = want.value if want else "shared DWARF"
                    self.note(f"{attempt.name}: taken for its {purpose}, since {proof}")
                    return Outcome(file, [])
                self.note(f"{attempt.name}: the right build, but it has no {want.value}")
        return Outcome(None, list(refusals))

    def _binary_attempts(self) -> Iterator[_Attempt]:
        image, places = self._image, self._places
        yield from map(_Attempt, places.own_paths(image))
        yield from self._copies()
        yield from self._given({stem_of(image.path)})
        yield from map(_Attempt, places.by_build_id(image.build, ""))
        yield from self._installed_with_kernels()
        yield from self._from_servers(image.build, "executable")

    def _debug_attempts(self, identity: Identity, content: Content) -> Iterator[_Attempt]:
        image, places = self._image, self._places
        stems = {stem_of(image.path), stem_of(identity.debuglink or image.path)}
        yield from self._explicit(stems)
        # A rebuilt binary is worth a warning only if DWARF is wanted, which it might have held.
        yield from (_Attempt(path, content is Content.DWARF) for path in places.own_paths(image))
        if content is Content.DWARF:  # The image's own table has all the symbols of its copies.
            yield from self._copies()
        yield from map(_Attempt, places.by_build_id(image.build, ".debug"))
        yield from map(_Attempt, places.by_debuglink(image, identity.debuglink))
        if identity.debuglink:
            for snapshot in self._search_paths.history.snapshots(image):
                # Only a recording has one, and the service's folders are closed to users.
                if os.path.lexists(path := f"{snapshot.path}/{DEBUG_FILE}"):
                    yield _Attempt(path, is_logged=False)
        for tree in places.given_trees():
            yield from self._in_tree(tree, stems)
        yield from self._installed_with_kernels()
        yield from self._from_servers(image.build, "debuginfo")

    def _copies(self) -> Iterator[_Attempt]:
        if self._image.binary:
            yield _Attempt("the kept binary", load=lambda: self._kept_binary)
        if self._image.path == VDSO_IMAGE:
            yield _Attempt("the running kernel's vDSO", False, lambda: self._running_vdso)

    @functools.cached_property
    def _kept_binary(self) -> Candidate:
        assert self._image.binary
        try:
            with access.open_for_reading(self._store) as root:
                content = kept.load(root, self._image.binary)
        except StoreError as error:
            raise Unusable(error.message) from error
        return self._catalog.from_bytes(content, "binary", "the kept binary")

    @functools.cached_property
    def _running_vdso(self) -> Candidate:
        return self._catalog.from_bytes(own_vdso(), "vdso.so", "the running kernel's vDSO")

    def _given(self, stems: set[str]) -> Iterator[_Attempt]:
        yield from self._explicit(stems)
        for tree in self._places.given_trees():
            yield from self._in_tree(tree, stems)

    def _explicit(self, stems: set[str]) -> Iterator[_Attempt]:
        # A wrong file with a build ID has been refused already. One without may not have been.
        is_unchecked = not is_build_id(self._image.build)
        for path in self._search_paths.search.explicit_files():
            yield _Attempt(path, is_expected=is_unchecked or stem_of(path) in stems, is_given=True)

    def _installed_with_kernels(self) -> Iterator[_Attempt]:
        if self._image.path == KERNEL_IMAGE:
            yield from map(_Attempt, self._search_paths.recorded_vmlinux)
        for path in self._places.installed_with_kernels(self._image):
            yield _Attempt(path, is_expected=False)
        for tree in self._places.module_trees(self._image):
            yield from self._in_tree(tree, {stem_of(self._image.path)})

    def _in_tree(self, tree: Tree, stems: set[str]) -> Iterator[_Attempt]:
        """Yield the files of a likely name, then all others, whose refusals go unreported."""
        by_stem = self._catalog.files_under(tree.folder)
        for stem in sorted(stems):
            for path in by_stem.get(stem, ()):
                yield _Attempt(path, is_expected=not tree.by_name_only, is_given=True)
        if not tree.by_name_only:
            for stem, paths in by_stem.items():
                for path in () if stem in stems else paths:
                    if tree.folder in self._places.archived_folders or not path.endswith(
                        _NEVER_IMAGES
                    ):
                        yield _Attempt(path, is_expected=False, is_logged=False)
        self.note(f"{tree.folder}: no other file in or below it will do")

    def _from_servers(self, build: str | None, kind: str) -> Iterator[_Attempt]:
        client = self._search_paths.debuginfod
        if (
            client
            and build
            and is_build_id(build)
            and (path := client.fetch(build, kind, self.note))
        ):
            yield _Attempt(path)
