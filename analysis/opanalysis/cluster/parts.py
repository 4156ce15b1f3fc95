"""What was read of some of a profile's sources. Parts add up alike here and on Dask."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from opanalysis.cluster.folding import Fold, Kept
from opanalysis.coverage import Coverage
from opanalysis.graph.recorded import cited_images
from opanalysis.progress import steps
from opanalysis.reader import Session, open_session, parts_of, read_samples
from opanalysis.selection import Selection
from opanalysis.series import Series
from opanalysis.sources import Source
from opcore.errors import StoreError
from opcore.store import layout
from opcore.store.folder import Folder
from opcore.store.histogram import Histogram
from opcore.store.journal import Journal

_NO_SAMPLES = Histogram()


class Request(NamedTuple):
    """With no `sessions`, each source gives its default ones."""

    sessions: list[str]
    selection: Selection
    kept: Kept = None


class Failure(NamedTuple):
    """Without a `session`, the whole source is unreadable."""

    source: str
    session: str | None
    error: StoreError


class Part:
    """`fold` has the series that the selection admits.

    Whether a selection makes sense can only be judged from all sources. So `specimens` has, without
    its counts, one series of each kind that was met, and `cited` the path of each of their frames.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.fold = Fold(request.kept)
        self.coverage = Coverage()
        self.specimens: dict[Hashable, Series] = {}
        self.cited: set[str] = set()
        self.problems: list[str] = []
        self.failures: list[Failure] = []
        self.sessions: set[str] = set()
        self.has_samples = False
        # Every host that a journal names, and those that were sampling in the selected time.
        self.known_hosts: set[str] = set()
        self.sampled_hosts: set[str] = set()
        # Each event, host and rank, with its application where only some images are selected.
        self._members: set[tuple[str, str | None, int | None, str | None]] = set()
        self._selected_apps: set[str | None] = {None}

    def absorb(self, other: "Part") -> None:
        """The other is left as it is."""
        for series in other.fold.series():
            self.fold.add(series)
        self.coverage.absorb(other.coverage)
        for kind, specimen in other.specimens.items():
            self.specimens.setdefault(kind, specimen)
        self.cited |= other.cited
        self.problems += other.problems
        self.failures += other.failures
        self.sessions |= other.sessions
        self.has_samples |= other.has_samples
        self.known_hosts |= other.known_hosts
        self.sampled_hosts |= other.sampled_hosts
        self._members |= other._members
        self._selected_apps |= other._selected_apps

    def members(self) -> set[tuple[str, str | None, int | None]]:
        """The event, host and rank of all that ran a selected program, in whichever image."""
        return {member[:3] for member in self._members if member[3] in self._selected_apps}

    def read(self, source: Source) -> None:
        if source.failure:
            self.failures.append(Failure(source.name, None, source.failure))
            return
        try:
            names = list(dict.fromkeys(self.request.sessions or source.default_sessions()))
            held = source.sessions()
        except StoreError as error:
            self.failures.append(Failure(source.name, None, error))
            return
        for directory in source.directories():
            label = directory.replace(source.path, source.name, 1)
            try:
                with layout.open_for_reading(directory) as store:
                    own = layout.session_names(store)
                    for name in names:
                        # Each host saves and resets by itself, so it need not have every session.
                        if name in own or (name not in held and directory == source.path):
                            self._read_session(label, store, name)
            except StoreError as error:
                self.failures.append(Failure(label, None, error))
        self.fold.pack()

    def _read_session(self, label: str, store: Folder, name: str) -> None:
        try:
            with open_session(store, name) as folder:
                for path, part in parts_of(name, folder):
                    self._read_part(label, store.path, path, part)
        except StoreError as error:
            self.failures.append(Failure(label, name, error))
        else:
            self.sessions.add(name)

    def _read_part(self, label: str, store: str, name: str, folder: Folder) -> None:
        journal = layout.read_journal(folder)
        if self._is_of_other_hosts(journal):
            return
        span = self.request.selection.since_ns, self.request.selection.until_ns
        session = read_samples(store, name, folder, journal, *span)
        self.coverage.add(store, name, session, *span)
        self.problems += [text.replace(store, label) for text in session.problems]
        self.has_samples |= bool(session.images)
        self._note_hosts(session)
        self._take(session.series)
        if self.request.kept is not None:
            self.coverage.forget_flushes(store, name)

    def _is_of_other_hosts(self, journal: Journal) -> bool:
        """Then its sample files need not be opened, and its accounting is not the profile's."""
        wanted = self.request.selection.hosts
        if not wanted:
            return False
        hosts = {span.details["host"] for span in journal.spans()}
        self.known_hosts |= hosts
        return bool(hosts) and not journal.damage and not any(host in wanted for host in hosts)

    def _note_hosts(self, session: Session) -> None:
        since_ns, until_ns = self.request.selection.since_ns, self.request.selection.until_ns
        self.sampled_hosts |= {series.host for series in session.series if series.host}
        for span in session.journal.spans():
            self.known_hosts.add(host := span.details["host"])
            if (since_ns is None or since_ns <= span.end_ns) and (
                until_ns is None or span.start_ns < until_ns
            ):
                self.sampled_hosts.add(host)

    def _take(self, listed: list[Series]) -> None:
        selection, kept = self.request.selection, self.request.kept
        for (image, key), series in {(s.image, s.key): s for s in listed}.items():
            kind = image.path, key.event, key.app, tuple([value is None for value in key])
            self.specimens.setdefault(kind, series._replace(histogram=_NO_SAMPLES, names={}))
        for store, image in cited_images(listed):
            self.coverage.images.setdefault(image, store)
            self.cited.add(image.path)
        admitted = selection.admitted(listed)
        for series in admitted:
            self.fold.add(series)
        if kept is not None and not kept & {"host", "rank"}:
            return
        if selection.image:
            self._selected_apps |= {series.key.app for series in admitted}
            admitted = selection._replace(image=None).admitted(listed)
        self._members |= {
            (s.key.event, s.host, s.key.rank, s.key.app if selection.image else None)
            for s in admitted
        }


def read_part(request: Request, sources: list[Source]) -> Part:
    return add_up(request, (_read_one(request, source) for source in _with_progress(sources)))


def add_up(request: Request, parts: Iterable[Part]) -> Part:
    total = Part(request)
    for part in parts:
        total.absorb(part)
    return total


def _read_one(request: Request, source: Source) -> Part:
    part = Part(request)
    part.read(source)
    return part


def _with_progress(sources: list[Source]) -> Iterable[Source]:
    return steps(sources, "Reading nodes") if sources[1:] else sources
