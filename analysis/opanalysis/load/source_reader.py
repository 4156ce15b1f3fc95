"""Reads the sessions of each source into a ReadResult, and counts no sample twice."""

from collections.abc import Iterable
from functools import partial

from opanalysis.load import reused_ids
from opanalysis.load.accounting import overlaps, sum_counters
from opanalysis.load.coverage import Coverage
from opanalysis.load.duplicates import Deduplicated, SessionSlices, without_duplicates
from opanalysis.load.job_records import (
    Whereabouts,
    is_of_other_cluster,
    is_selected,
    is_whole,
    read_records,
    whereabouts,
)
from opanalysis.load.planning import Plan, group_sources, plan_history
from opanalysis.load.reader import parts_of, read_samples
from opanalysis.load.results import Failure, ReadResult, Request, merge_results
from opanalysis.load.snapshot import Snapshot, read_snapshot
from opanalysis.load.sources import Source
from opanalysis.progress import steps
from opanalysis.series import Series
from opcore.errors import StoreError
from opcore.store import layout
from opcore.store.folder import Folder
from opcore.store.job_files import has_records
from opcore.store.job_query import JobAnswer
from opcore.store.job_record import JobRecord
from opcore.store.journal import Journal

_Window = tuple[int | None, int | None]


def read_sources(request: Request, sources: list[Source]) -> ReadResult:
    return read_groups(request, group_sources(sources))


def read_groups(request: Request, groups: list[list[Source]]) -> ReadResult:
    """Read sources that `group_sources` has arranged."""
    listed = steps(groups, "Reading nodes") if groups[1:] else groups
    return merge_results(
        request, (result for group in listed for result in _read_group(request, group))
    )


def _read_group(request: Request, group: list[Source]) -> Iterable[ReadResult]:
    earlier: list[SessionSlices] | None = [] if group[1:] else None
    for source in group:
        directories = source.directories()
        for directory in directories:
            label = directory.replace(source.path, source.name, 1)
            try:
                if source.failure:
                    raise source.failure
                reader = read_snapshot(directory, partial(_Reader, request, source, label, earlier))
            except StoreError as error:
                result = ReadResult(request)
                result.failures.append(Failure(label, None, error))
            else:
                result = reader.result
                earlier = None if earlier is None else reader.sessions_read
            if source.is_optional:
                result.failures.clear()
                result.known_hosts = result.sampled_hosts = result.selected_hosts
            yield result


class _Reader:
    """Reads one snapshot of one directory into `result`.

    `sessions_read` has all that was read of the host so far, or is None if there can be no
    duplicates.
    """

    def __init__(
        self,
        request: Request,
        source: Source,
        label: str,
        earlier: list[SessionSlices] | None,
        snapshot: Snapshot,
    ) -> None:
        self.result = ReadResult(request)
        self._source, self._label, self._store = source, label, snapshot.root.path
        self._selection = selection = request.selection
        self._is_history = selection.is_historical and not (request.sessions or source.is_archive)
        fields = request.dimensions
        self._shows_jobs = "job" in selection.values or fields is None or "job" in fields
        self._window = selection.since_ns, selection.until_ns
        if source.since_ns is not None:
            self._window = max(source.since_ns, selection.since_ns or 0), selection.until_ns
        plan = self._plan(snapshot)
        self.sessions_read = (
            list(earlier or ()) if earlier is not None or plan.may_have_duplicates else None
        )
        self.result.unselected.extents += plan.skipped
        self.result.known_hosts |= {extent.host for extent in plan.skipped}
        self.result.coverage.snapshots[self._store] = snapshot.sessions
        for name in plan.sessions:
            try:
                with snapshot.open(name) as session:
                    for path, folder in parts_of(name, session):
                        self._read(name, path, folder)
            except StoreError as error:
                self.result.failures.append(Failure(label, name, error))
            else:
                self.result.sessions.add(name)
        self.result.aggregated.pack()

    def _plan(self, snapshot: Snapshot) -> Plan:
        source, names = self._source, list(dict.fromkeys(self.result.request.sessions))
        if self._is_history and snapshot.sessions:
            return plan_history(snapshot, *self._window)
        if source.is_archive and not names:  # Its sessions were selected when it was made.
            names = list(snapshot.sessions)
        names = names or [layout.CURRENT]
        if source.directories()[1:]:
            # Each host has its own sessions. The top directory reports one that none of them has.
            held = source.sessions()
            absent = [] if self._is_history and held else [n for n in names if n not in held]
            names = [name for name in names if name in snapshot.sessions]
            names += absent if self._store == source.path else ()
        return Plan(names, [], False)

    def _read(self, name: str, path: str, folder: Folder) -> None:
        result, selection = self.result, self._selection
        # Records are read after the journal, so that they list the files of all that it commits.
        early = layout.read_journal(folder) if name == layout.CURRENT else None
        answer, place = self._look_up_jobs(name, folder)
        if place.files == [] and not (answer.records or early):
            result.has_samples = True
            return
        journal = early or layout.read_journal(folder)
        spans = journal.spans()
        result.known_hosts |= (hosts := {span.on.host for span in spans})
        is_sound = bool(spans) and not journal.damage
        if is_sound and selection.hosts and not any(host in selection.hosts for host in hosts):
            return
        sampling = {
            span.on.host
            for span in spans
            if overlaps(span.start_ns, span.end_ns + 1, *self._window)
        }
        if is_sound and self._is_history and name != layout.CURRENT and not sampling:
            self._add_coverage(result.unselected, name, path, journal, Deduplicated([], [], []), [])
            return  # Its last slice may reach into that time, but none of its samples does.
        window = _intersection(self._window, (place.since_ns, place.until_ns))
        owners = selection.owners
        session = read_samples(self._store, path, folder, journal, *window, owners, place.files)
        problems = *session.problems, *answer.problems
        result.problems += [text.replace(self._store, self._label) for text in problems]
        result.has_samples |= bool(session.images) or place.files is not None
        if foreign := {r.job for r in answer.records if is_of_other_cluster(r, selection)}:
            session.series = [one for one in session.series if one.key.job not in foreign]
        result.sampled_hosts |= sampling | {one.host for one in session.series if one.host}
        result.coverage.images |= dict.fromkeys(session.images, self._store)
        unique = self._deduplicate(name, journal, session.series)
        selected = result.add_series(self._tell_jobs_apart(unique.series, answer.records))
        # Without samples, a session may still tell that those of the time were lost or filtered.
        is_asked = not selection.picks_samples and (sampling or not selection.is_historical)
        has_share = selected or (is_asked and not session.series)
        records = [one for one in answer.records if one.is_measured and is_selected(one, selection)]
        records = [record for record in records if record.overlaps(*self._window)]
        records = [record for record in records if reused_ids.is_wanted(record, selection.reused)]
        if not selected and (selection.picks_samples or selection.is_historical):
            records = [record for record in records if record.job is not None]
        if whole := [record for record in records if is_whole(record, selection)]:
            result.coverage.records[self._store, path] = whole
        result.coverage.partial_records += [r for r in records if not is_whole(r, selection)]
        is_recorded = whole and "job" in selection.values
        coverage = result.coverage if has_share or is_recorded else result.unselected
        self._add_coverage(coverage, name, path, journal, unique, selected, place != Whereabouts())

    def _look_up_jobs(self, name: str, folder: Folder) -> tuple[JobAnswer, Whereabouts]:
        """Read the job records if the report can use them, and say which samples need reading."""
        selection = self._selection
        is_by_job = "job" in selection.values
        if not (self._shows_jobs or selection.cluster):
            return JobAnswer([], False, []), Whereabouts()
        answer = read_records(folder, selection, is_saved=name != layout.CURRENT)
        if is_by_job and not answer.records and not self._source.is_optional:
            # Where no sample has a job, reading them tells the user why.
            is_by_job = name != layout.CURRENT or has_records(folder) or folder.descriptor < 0
        return answer, whereabouts(answer) if is_by_job else Whereabouts()

    def _tell_jobs_apart(self, series: list[Series], records: list[JobRecord]) -> list[Series]:
        """Note which jobs there are. Any source may have another of the same ID."""
        if not self._shows_jobs:
            return series
        selection = self._selection
        wanted = selection.values.get("job")
        of_jobs = [one for one in series if one.key.job in wanted] if wanted else series
        records = [record for record in records if not is_of_other_cluster(record, selection)]
        # A record that only lists samples spans any jobs that were too brief to be measured.
        records = [record for record in records if record.is_measured]
        self.result.job_records += records + reused_ids.unrecorded(of_jobs, records)
        return reused_ids.labelled(series, selection.reused) if selection.reused else series

    def _deduplicate(self, name: str, journal: Journal, series: list[Series]) -> Deduplicated:
        if self.sessions_read is None:
            return Deduplicated(series, [], [])
        # Sessions that were named are added up as they are, and so are those of one archive.
        group = self._store, name if self._is_history else None
        slices = SessionSlices.of(name, group, journal, series)
        unique = without_duplicates(slices, series, self.sessions_read)
        self.sessions_read.append(slices)
        for other in unique.also_sampled_by:
            self.result.problems.append(
                f"the imported session {name} is left out where the session {other} sampled the "
                f"same programs at the same time; --session {name} reads it"
            )
        return unique

    def _add_coverage(
        self,
        coverage: Coverage,
        name: str,
        path: str,
        journal: Journal,
        unique: Deduplicated,
        selected: list[Series],
        is_indexed: bool = False,
    ) -> None:
        selection = self._selection
        totals = sum_counters(
            journal, selection, unique.series, selected, unique.counted_spans, is_indexed=is_indexed
        )
        coverage.add(self._store, path, journal, totals, selection.hosts)
        coverage.note_session(self._label, name)
        if self.result.request.dimensions is not None or coverage is self.result.unselected:
            coverage.forget_flushes(self._store, path)


def _intersection(one: _Window, other: _Window) -> _Window:
    starts = [start for start, _ in (one, other) if start is not None]
    ends = [end for _, end in (one, other) if end is not None]
    return max(starts, default=None), min(ends, default=None)
