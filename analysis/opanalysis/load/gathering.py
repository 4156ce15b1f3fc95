"""Reads the sessions of each source into a Part, and counts no sample twice."""

from collections.abc import Iterable
from functools import partial

from opanalysis.load.accounting import account_for, overlaps
from opanalysis.load.coverage import Coverage
from opanalysis.load.duplicates import Recording, Remainder, without_duplicates
from opanalysis.load.parts import Failure, Part, Request, add_up
from opanalysis.load.planning import Plan, group_sources, plan_history
from opanalysis.load.reader import parts_of, read_samples
from opanalysis.load.snapshot import Snapshot, read_snapshot
from opanalysis.load.sources import Source
from opanalysis.progress import steps
from opanalysis.series import Series
from opcore.errors import StoreError
from opcore.store import layout
from opcore.store.folder import Folder
from opcore.store.journal import Journal


def read_part(request: Request, sources: list[Source]) -> Part:
    return read_groups(request, group_sources(sources))


def read_groups(request: Request, groups: list[list[Source]]) -> Part:
    """Read sources that `group_sources` has arranged."""
    listed = steps(groups, "Reading nodes") if groups[1:] else groups
    return add_up(request, (part for group in listed for part in _read_group(request, group)))


def _read_group(request: Request, group: list[Source]) -> Iterable[Part]:
    earlier: list[Recording] | None = [] if group[1:] else None
    for source in group:
        directories = source.directories()
        for directory in directories:
            label = directory.replace(source.path, source.name, 1)
            try:
                if source.failure:
                    raise source.failure
                reader = read_snapshot(directory, partial(_Reader, request, source, label, earlier))
            except StoreError as error:
                part = Part(request)
                part.failures.append(Failure(label, None, error))
            else:
                part = reader.part
                earlier = None if earlier is None else reader.recordings
            if source.is_optional:
                part.failures.clear()
                part.known_hosts = part.sampled_hosts = part.selected_hosts
            yield part


class _Reader:
    """Reads one snapshot of one directory into `part`.

    `recordings` has all that was read of the host so far, or is None if nothing can repeat.
    """

    def __init__(
        self,
        request: Request,
        source: Source,
        label: str,
        earlier: list[Recording] | None,
        snapshot: Snapshot,
    ) -> None:
        self.part = Part(request)
        self._source, self._label, self._store = source, label, snapshot.root.path
        self._selection = selection = request.selection
        self._is_history = selection.is_historical and not (request.sessions or source.is_archive)
        self._window = selection.since_ns, selection.until_ns
        if source.since_ns is not None:
            self._window = max(source.since_ns, selection.since_ns or 0), selection.until_ns
        plan = self._plan(snapshot)
        self.recordings = (
            list(earlier or ()) if earlier is not None or plan.may_have_duplicates else None
        )
        self.part.others.extents += plan.passed_over
        self.part.known_hosts |= {extent.host for extent in plan.passed_over}
        self.part.coverage.snapshots[self._store] = snapshot.sessions
        for name in plan.sessions:
            try:
                with snapshot.open(name) as session:
                    for path, folder in parts_of(name, session):
                        self._read(name, path, folder)
            except StoreError as error:
                self.part.failures.append(Failure(label, name, error))
            else:
                self.part.sessions.add(name)
        self.part.fold.pack()

    def _plan(self, snapshot: Snapshot) -> Plan:
        source, names = self._source, list(dict.fromkeys(self.part.request.sessions))
        if self._is_history and snapshot.sessions:
            return plan_history(snapshot, *self._window)
        if source.is_archive and not names:  # It holds only what was selected for it.
            names = list(snapshot.sessions)
        names = names or [layout.CURRENT]
        if source.directories()[1:]:
            # Each host saves and resets by itself. The top one answers for what none of them has.
            held = source.sessions()
            absent = [] if self._is_history and held else [n for n in names if n not in held]
            names = [name for name in names if name in snapshot.sessions]
            names += absent if self._store == source.path else ()
        return Plan(names, [], False)

    def _read(self, name: str, path: str, folder: Folder) -> None:
        part, selection = self.part, self._selection
        journal = layout.read_journal(folder)
        spans = journal.spans()
        part.known_hosts |= (hosts := {span.on.host for span in spans})
        is_sound = bool(spans) and not journal.damage
        if is_sound and selection.hosts and not any(host in selection.hosts for host in hosts):
            return
        sampling = {
            span.on.host
            for span in spans
            if overlaps(span.start_ns, span.end_ns + 1, *self._window)
        }
        if is_sound and self._is_history and name != layout.CURRENT and not sampling:
            self._cover(part.others, name, path, journal, Remainder([], [], []), [])
            return  # Its last slice may reach into that time, but none of its samples does.
        session = read_samples(self._store, path, folder, journal, *self._window, selection.owners)
        part.problems += [text.replace(self._store, self._label) for text in session.problems]
        part.has_samples |= bool(session.images)
        part.sampled_hosts |= sampling | {one.host for one in session.series if one.host}
        part.coverage.images |= dict.fromkeys(session.images, self._store)
        remainder = self._remainder(name, journal, session.series)
        selected = part.take(remainder.series)
        # Without samples, a session may still tell that those of the time were lost or filtered.
        is_asked = not selection.picks_samples and (sampling or not selection.is_historical)
        has_share = selected or (is_asked and not session.series)
        coverage = part.coverage if has_share else part.others
        self._cover(coverage, name, path, journal, remainder, selected)

    def _remainder(self, name: str, journal: Journal, series: list[Series]) -> Remainder:
        if self.recordings is None:
            return Remainder(series, [], [])
        # Sessions that were named are added up as they are, and so are those of one archive.
        group = self._store, name if self._is_history else None
        recording = Recording.of(name, group, journal, series)
        remainder = without_duplicates(recording, series, self.recordings)
        self.recordings.append(recording)
        for other in remainder.observers:
            self.part.problems.append(
                f"the imported session {name} is left out where the session {other} sampled the "
                f"same programs at the same time; --session {name} reads it"
            )
        return remainder

    def _cover(
        self,
        coverage: Coverage,
        name: str,
        path: str,
        journal: Journal,
        remainder: Remainder,
        selected: list[Series],
    ) -> None:
        selection = self._selection
        account = account_for(
            journal, selection, remainder.series, selected, remainder.counted_spans
        )
        coverage.add(self._store, path, journal, account, selection.hosts)
        coverage.note_session(self._label, name)
        if self.part.request.kept is not None or coverage is self.part.others:
            coverage.forget_flushes(self._store, path)
