"""Finds one image's files, takes only what is proven to be its build, and notes why."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opanalysis.symbols.files.candidate import Candidate, Content, Missing, OtherBuild, Unusable
from opanalysis.symbols.files.identity import Identity
from opanalysis.symbols.files.places import Places, Tree, is_build_id, stem_of
from opanalysis.symbols.files.snapshot import DEBUG_FILE
from opanalysis.symbols.files.verifier import Verifier
from opanalysis.symbols.search_paths import SearchPaths
from opcore.errors import StoreError
from opcore.model.images import KERNEL_IMAGE, VDSO_IMAGE, Image
from opcore.store import kept, layout
from opcore.vdso import own_vdso

# A build tree is full of these, and none of them ever ran.
_NEVER_IMAGES = (".o", ".a", ".dwo", ".c", ".h", ".cc", ".cpp", ".hpp", ".py", ".cmd", ".d")


class _Lead(NamedTuple):
    """A file to try. If it `is_expected` to match, the user should hear why it did not."""

    name: str
    is_expected: bool = True
    load: Callable[[], Candidate] | None = None
    is_noted: bool = True
    is_given: bool = False


class Outcome(NamedTuple):
    """`refusals` are of the files that looked as if they belonged to the image."""

    file: Candidate | None
    refusals: list[str]


class Finder:
    def __init__(self, surroundings: SearchPaths, store: str, image: Image) -> None:
        self.trail: list[str] = []
        self._surroundings = surroundings
        self._catalog = surroundings.catalog
        self._places = Places(surroundings.search, surroundings.carried)
        self._store = store
        self._image = image
        self._verifier = Verifier(surroundings, store, image, lambda: self._kept_binary)

    @property
    def was_offered_files(self) -> bool:
        """Whether the user has pointed at any debug files."""
        return bool(self._surroundings.search.debug_file or self._places.given_trees())

    def note(self, text: str) -> None:
        if text not in self.trail:
            self.trail.append(text)

    def binary(self) -> Outcome:
        return self._first(self._binary_leads(), Identity(self._image.build), Content.CODE)

    def debug_file(self, identity: Identity, content: Content) -> Outcome:
        return self._first(self._debug_leads(identity, content), identity, content)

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

        def leads() -> Iterator[_Lead]:
            yield from map(_Lead, paths)
            yield from self._offered({stem_of(path)})
            yield from self._from_servers(build_id, "debuginfo")

        return self._first(leads(), Identity(build_id), None).file

    def _first(self, leads: Iterator[_Lead], identity: Identity, want: Content | None) -> Outcome:
        refusals: dict[str, None] = {}
        if identity.build is None:
            self.note("no file is looked for, since the build that ran is not known")
            return Outcome(None, [])
        for lead in leads:
            try:
                file = lead.load() if lead.load else self._catalog.examine(lead.name)
                proof = identity.proof(file)
                if want and want in file.contents and not lead.load:
                    self._verifier.verify(file, want, is_given=lead.is_given)
            except Missing as refusal:
                if lead.is_noted:
                    self.note(f"{lead.name}: {refusal}")
            except Unusable as refusal:
                if lead.is_noted or isinstance(refusal, OtherBuild):
                    self.note(f"{lead.name}: refused: {refusal}")
                if lead.is_expected or isinstance(refusal, OtherBuild):
                    refusals[f"{lead.name} was refused: {refusal}"] = None
            else:
                if want is None or want in file.contents:
                    purpose = want.value if want else "shared DWARF"
                    self.note(f"{lead.name}: taken for its {purpose}, since {proof}")
                    return Outcome(file, [])
                self.note(f"{lead.name}: the right build, but it has no {want.value}")
        return Outcome(None, list(refusals))

    def _binary_leads(self) -> Iterator[_Lead]:
        image, places = self._image, self._places
        yield from map(_Lead, places.own_paths(image))
        yield from self._copies()
        yield from self._offered({stem_of(image.path)})
        yield from map(_Lead, places.by_build_id(image.build, ""))
        yield from self._installed_with_kernels()
        yield from self._from_servers(image.build, "executable")

    def _debug_leads(self, identity: Identity, content: Content) -> Iterator[_Lead]:
        image, places = self._image, self._places
        stems = {stem_of(image.path), stem_of(identity.debuglink or image.path)}
        yield from self._explicit(stems)
        # That the binary has been rebuilt since is no news when its debug file is wanted.
        yield from (_Lead(path, content is Content.DWARF) for path in places.own_paths(image))
        if content is Content.DWARF:  # The image's own table has all the symbols of its copies.
            yield from self._copies()
        yield from map(_Lead, places.by_build_id(image.build, ".debug"))
        yield from map(_Lead, places.by_debuglink(image, identity.debuglink))
        if identity.debuglink:
            for snapshot in self._surroundings.history.snapshots(image):
                yield _Lead(f"{snapshot.path}/{DEBUG_FILE}", is_noted=False)
        for tree in places.given_trees():
            yield from self._in_tree(tree, stems)
        yield from self._installed_with_kernels()
        yield from self._from_servers(image.build, "debuginfo")

    def _copies(self) -> Iterator[_Lead]:
        if self._image.binary:
            yield _Lead("the kept binary", load=lambda: self._kept_binary)
        if self._image.path == VDSO_IMAGE:
            yield _Lead("the running kernel's vDSO", False, lambda: self._running_vdso)

    @functools.cached_property
    def _kept_binary(self) -> Candidate:
        assert self._image.binary
        try:
            with layout.open_for_reading(self._store) as root:
                content = kept.load(root, self._image.binary)
        except StoreError as error:
            raise Unusable(error.message) from error
        return self._catalog.adopt(content, "binary", "the kept binary")

    @functools.cached_property
    def _running_vdso(self) -> Candidate:
        return self._catalog.adopt(own_vdso(), "vdso.so", "the running kernel's vDSO")

    def _offered(self, stems: set[str]) -> Iterator[_Lead]:
        yield from self._explicit(stems)
        for tree in self._places.given_trees():
            yield from self._in_tree(tree, stems)

    def _explicit(self, stems: set[str]) -> Iterator[_Lead]:
        # A wrong file with a build ID has been refused already. One without may not have been.
        is_unchecked = not is_build_id(self._image.build)
        for path in self._surroundings.search.explicit_files():
            yield _Lead(path, is_expected=is_unchecked or stem_of(path) in stems, is_given=True)

    def _installed_with_kernels(self) -> Iterator[_Lead]:
        if self._image.path == KERNEL_IMAGE:
            yield from map(_Lead, self._surroundings.noted_kernels)
        for path in self._places.installed_with_kernels(self._image):
            yield _Lead(path, is_expected=False)
        for tree in self._places.module_trees(self._image):
            yield from self._in_tree(tree, {stem_of(self._image.path)})

    def _in_tree(self, tree: Tree, stems: set[str]) -> Iterator[_Lead]:
        """Files of a likely name first, and then all the others, whose refusals say nothing."""
        by_stem = self._catalog.files_under(tree.folder)
        for stem in sorted(stems):
            for path in by_stem.get(stem, ()):
                yield _Lead(path, is_expected=not tree.by_name_only, is_given=True)
        if not tree.by_name_only:
            for stem, paths in by_stem.items():
                for path in () if stem in stems else paths:
                    if tree.folder in self._places.carried or not path.endswith(_NEVER_IMAGES):
                        yield _Lead(path, is_expected=False, is_noted=False)
        self.note(f"{tree.folder}: no other file in or below it will do")

    def _from_servers(self, build: str | None, kind: str) -> Iterator[_Lead]:
        client = self._surroundings.debuginfod
        if (
            client
            and build
            and is_build_id(build)
            and (path := client.fetch(build, kind, self.note))
        ):
            yield _Lead(path)
