"""From a report tool's arguments to profiles, whichever format their samples are in."""

import argparse
import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator

from opanalysis.imports.oprofile import Directory, archive_at, directory_at, open_sessions
from opanalysis.profile import (
    Dataset,
    Search,
    Selection,
    Series,
    Source,
    Symbolizer,
    Warnings,
    find_sources,
    read_dataset,
    search_logs,
    uncollapsed,
    without_images,
)
from opcore.errors import OpctlError, UsageError
from opcore.model.images import ImageKind
from opcore.store.layout import CURRENT, SAMPLES
from opctl.arguments.reading import show_progress
from opctl.output import print_notes
from opctl.termination import unwind_on_signals
from oprofile import specification
from oprofile.shared import note, reading_directory
from oprofile.specification import Specification

_NATIVE = Selection(is_native=True)
_SHOWN = ("app", "symbol", "pid", "thread", "cpu")
# The engine's cures name the options of `opctl`.
_OWN_WORDS = {
    "--source-dir": "--search-dirs",
    "give --session one of": "give session: one of",
    "an archive with --archive": "an archive as archive:PATH, or run `opctl import` on a perf.data",
    "--image a library": "a library",
    "with --image,": "by its name,",
    "give --image one": "give one",
}


class Reader:
    """Reads profiles. With `is_for_archive`, it keeps the symbols of OProfile's binaries.

    `folders` are those of the sessions that have been read. No warning is told about
    `hidden_images`, of which the report shows no row.
    """

    def __init__(
        self, program: str, arguments: argparse.Namespace, *, is_for_archive: bool = False
    ) -> None:
        self._program = program
        self._arguments = arguments
        self._is_for_archive = is_for_archive
        self._profiles: list[Dataset] = []
        self._directory: str | None = None
        self.warnings = Warnings()
        self.hidden_images: set[str] = set()
        self.folders: list[str] = []
        self.root: str | None = None
        self.old, self.new = specification.parse(arguments.specification)

    def only(self) -> Dataset:
        if self.old:
            raise UsageError(f"{self._program} cannot compare profiles", hint="use `opreport -l`")
        return self.read(self.new)

    def read(self, wanted: Specification) -> Dataset:
        """Return the profile of a specification, or fail if it has no samples."""
        show_progress()
        unwind_on_signals()
        given = self._arguments
        # Scripts name /lib/modules/RELEASE whether or not this machine has one.
        absent = [folder for folder in given.image_path if not os.path.lexists(folder)]
        self.warnings += [f"--image-path {folder} does not exist" for folder in absent]
        folders = [folder for folder in given.image_path if folder not in absent]
        search = Search.of(folders, given.debug_file, None, given.root, given.vmlinux)
        search.validate()
        old, sources = self._find(wanted)
        if wanted.archive and os.path.isdir(top := os.path.abspath(wanted.archive)):
            # A debug file may have been put anywhere in it.
            search = search._replace(
                image_path=(*search.image_path, top),
                root=search.root or (old.archive if old else None),
            )
        self.root = search.root
        symbolizer = Symbolizer(search, self.warnings)
        # Adding up months of slices as they are read saves memory, but hides their periods.
        by = None if self._is_for_archive or wanted.values("count") else _SHOWN
        places: dict[tuple[str, ...], list[Source]] = defaultdict(list)
        for source, sessions in self._sessions(wanted, old, sources, search):
            places[tuple(sessions)].append(source)
        parts = [
            read_dataset(alike, list(sessions), _NATIVE, symbolizer, self.warnings, by=by)
            for sessions, alike in places.items()
        ]
        if not parts:
            raise OpctlError("session-exclude: leaves no session", hint="add session:'*'")
        profile = _joined(parts)
        self._profiles.append(profile)
        profile.check_explicit_files()
        if not profile.series:
            raise OpctlError(f"there are no samples: {parts[0].why_empty}")
        series = wanted.narrow(_as_separated(profile))
        if getattr(given, "exclude_dependent", False):
            series = [one for one in series if one.image.path == one.key.app]
        if not any(one.histogram.samples for one in series):
            raise OpctlError(
                "no samples match the profile specification",
                hint="`opreport -f -m all` lists the files that have some",
            )
        return profile.with_series(series)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Print the warnings after the block, even if it fails, and reword its error."""
        try:
            yield
        except OpctlError as error:
            error.message = _in_own_words(error.message)
            error.hint = error.hint and _in_own_words(error.hint)
            raise
        finally:
            if self._arguments.verbose:
                print_notes(search_logs(*self._profiles))
            for warning in self._relevant_warnings():
                note(self._program, f"warning: {_in_own_words(warning)}")

    def _relevant_warnings(self) -> list[str]:
        """Return the warnings, without those of an unknown build whose reason is given too."""
        is_explained = any(" gets no names: " in warning for warning in self.warnings)
        echo = "the file there is not known to be the build that ran"
        told = [w for w in uncollapsed(self.warnings) if not (is_explained and w.endswith(echo))]
        return told if self._arguments.verbose else without_images(told, self.hidden_images)

    def _find(self, wanted: Specification) -> tuple[Directory | None, list[Source]]:
        """Return OProfile's directory and opctl's stores. One directory can be both."""
        if wanted.archive:
            try:
                return None, find_sources(None, wanted.archive)
            except OpctlError:
                if old := archive_at(wanted.archive):
                    return old, []
                raise
        if self._directory is None:
            self._directory = reading_directory(self._arguments.session_dir)
            if self._arguments.session_dir is None:
                note(self._program, f"reading {self._directory}")
        with contextlib.suppress(PermissionError):  # The daemon may hand us our own samples.
            if old := directory_at(self._directory):
                return old, [Source(self._directory, False)]
        return None, find_sources(self._directory)

    def _sessions(
        self, wanted: Specification, old: Directory | None, sources: list[Source], search: Search
    ) -> Iterator[tuple[Source, list[str]]]:
        olds = old.sessions() if old else []
        for source in sources:
            names = wanted.sessions([*source.sessions(), *olds], source.default_sessions())
            if native := [name for name in names if name not in olds]:
                self.folders += [f"{source.name}/{SAMPLES}/{name}" for name in native]
                yield source, native
        if old:
            is_single = old.archive and len(olds) == 1
            names = wanted.sessions(olds, olds if is_single else [CURRENT])
            if names := [name for name in names if name in olds or not sources]:
                self.folders += map(old.folder_of, names)
                keeps = self._is_for_archive
                yield open_sessions(old, names, search, self.warnings, keeps_symbols=keeps)


def pooled(series: Series) -> Series:
    """Make a series' image its application. JIT code stays with the one that made it."""
    if series.image.kind is ImageKind.JIT:
        return series
    return series._replace(key=series.key._replace(app=series.image.path))


def is_unseparated(profile: Dataset) -> bool:
    """Whether `opcontrol --separate=none` has asked not to see libraries by application."""
    return {span.on.dependents for span in profile.coverage.spans} == {"none"}


def _as_separated(profile: Dataset) -> list[Series]:
    return list(map(pooled, profile.series)) if is_unseparated(profile) else profile.series


def _joined(parts: list[Dataset]) -> Dataset:
    if not parts[1:]:
        return parts[0]
    coverage = parts[0].coverage
    for other in (part.coverage for part in parts[1:]):
        coverage.sources += other.sources
        coverage.absorb(other)
    series = [one for part in parts for one in part.series]
    events = {one.key.event: {"name": one.key.event} for one in series} | coverage.events()
    return parts[0].with_series(series, list(events.values()))


def _in_own_words(text: str) -> str:
    for theirs, ours in _OWN_WORDS.items():
        text = text.replace(theirs, ours)
    return text
