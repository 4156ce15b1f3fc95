"""Keeps a session's job records up to date: with the measurements, and with each job's files."""

import functools
import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from opcore.errors import StoreError
from opcore.model.series import Counts, SeriesKey
from opcore.store import job_files, layout, samplefile
from opcore.store.folder import Folder
from opcore.store.job_files import JobReader
from opcore.store.job_record import ACCOUNT, COUNTERS, JobRecord
from opctld.jobs.meter import Measurement
from opctld.token_bucket import TokenBucket

log = logging.getLogger(__name__)

# Each revision repeats the list, so a job with more files than this has none listed.
_MAX_FILES = 256
# Of finished jobs whose records cannot be written.
_MAX_PENDING = 4096
# A running job's record is written again whenever its age has doubled, within these intervals.
_MIN_CHECKPOINT_SECONDS, _MAX_CHECKPOINT_SECONDS = 300, 3600
# Records are charged to nobody, so an owner's dumps add only this many revisions beyond that rate.
_SPARE_REVISIONS = 30


@dataclass
class _Entry:
    """One job ID. `runs` are its latest measurements, by their start, and follow `earlier`.

    `serial` rises with each run that is not known to continue the one before it.
    """

    runs: dict[int, Measurement] = field(default_factory=dict)
    earlier: JobRecord | None = None
    serial: int = 0
    placed_ns: int | None = None  # The start of the latest run that has been given its serial.
    ended: list[JobRecord] = field(default_factory=list)  # Of lower serials, still to be written.
    corrections: dict[str, str | None] = field(default_factory=dict)
    is_looked_up: bool = False
    is_measured: bool = False
    stored: JobRecord | None = None  # Its latest revision in this session.
    due_at: float = 0
    dumps: TokenBucket = field(
        default_factory=lambda: TokenBucket(1 / _MIN_CHECKPOINT_SECONDS, _SPARE_REVISIONS)
    )


class JobRecords:
    """Writes the records of running and finished jobs. It forgets a job once that is done.

    Each job with samples gets a record, measured or not, before its samples are committed. So
    a reader can rely on `files`. A recording has one record, of its command, and `is_private`.
    """

    def __init__(self, *, is_private: bool) -> None:
        self._is_private = is_private
        self._entries: dict[str | None, _Entry] = {}
        self._running_at_start: Collection[str] | None = None
        self.cluster: str | None = None
        self.written_bytes = 0

    def note(self, measurements: Iterable[Measurement]) -> None:
        """Take the latest measurements. A job that has none any more is written, and forgotten."""
        measured = set()
        for measurement in measurements:
            record = measurement.record
            measured.add(record.job)
            entry = self._entries.setdefault(record.job, _Entry())
            if entry.runs.get(record.start_ns) != measurement:
                entry.runs[record.start_ns] = measurement
                if not (record.is_running and entry.stored and entry.stored.is_running):
                    entry.due_at = 0
        for job, entry in self._entries.items():
            entry.is_measured = job in measured
            if not entry.is_measured:
                entry.due_at = 0
        for job in list(self._entries)[: max(len(self._entries) - _MAX_PENDING, 0)]:
            del self._entries[job]

    def hurry(self, owner: int | None) -> None:
        """Have the next write take in all that is known of one owner's jobs, or of all."""
        now = time.monotonic()
        for entry in self._entries.values():
            if owner is None:
                entry.due_at = 0
            elif entry.stored and entry.stored.owner == owner and entry.dumps.ready_at <= now:
                entry.dumps.take(now)
                entry.due_at = 0

    def close_all_but(self, running: Collection[str]) -> None:
        """Have the next write end the records of jobs that ended while nothing measured them."""
        self._running_at_start = running

    @property
    def is_due(self) -> bool:
        now = time.monotonic()
        is_any_due = any(entry.due_at <= now for entry in self._entries.values())
        return is_any_due or self._running_at_start is not None

    def open_session(self, session: Folder, *, is_new: bool) -> None:
        """Start on another session, to which the running jobs carry their totals."""
        for entry in self._entries.values():
            entry.stored, entry.due_at = None, 0
        if is_new and not self._is_private:
            job_files.set_complete(session, True)

    def write(self, session: Folder, counts: Counts, host: str) -> None:
        """Write the records that are due, and those that must list these samples.

        If that fails, the samples are still worth storing, so readers are told to read them all.
        """
        by_job: dict[str | None, list[SeriesKey]] = {}
        for key in () if self._is_private else counts:
            if key.key.job is not None:
                by_job.setdefault(key.key.job, []).append(key)
        try:
            self._write(session, by_job, host)
        except StoreError as error:
            log.warning("job records are not written: %s", error.message)
            if by_job and job_files.is_complete(session):
                job_files.set_complete(session, False)

    def add_verdict(self, session: Folder, job: str, host: str, verdict: str) -> None:
        """Store a finished job's verdict, as text that is not parsed here. Raises StoreError."""
        stored = self._find(session, job, host)
        if stored and not stored.is_running:
            self._revise(session, stored.replace(verdict=verdict))

    def rename(self, session: Folder, job: str, host: str, name: str | None) -> None:
        """Give a job its true name, in place of the one that it claimed. Raises StoreError."""
        if entry := self._entries.get(job):
            entry.corrections = {"name": name}
        if stored := self._find(session, job, host):
            self._revise(session, stored.replace(name=name))

    def _revise(self, session: Folder, record: JobRecord) -> None:
        self.written_bytes += job_files.append(session, [record])
        if entry := self._entries.get(record.job):
            entry.stored = record

    def _write(self, session: Folder, by_job: dict[str | None, list[SeriesKey]], host: str) -> None:
        now, changed = time.monotonic(), {}
        ended: list[JobRecord] = []
        for job in by_job.keys() | {j for j, e in self._entries.items() if e.due_at <= now}:
            entry = self._entries.setdefault(job, _Entry())
            if entry.stored is None and (found := self._find(session, job, host)):
                is_current = not entry.is_looked_up or (found.serial or 0) == entry.serial
                entry.stored = found if is_current else None
            if not entry.is_looked_up:
                entry.earlier, entry.is_looked_up = entry.stored, True
                entry.serial = (entry.stored and entry.stored.serial) or 0
            identity = {"job": job, "host": host, "cluster": self.cluster}
            _place_runs(entry)
            ended += (record.replace(**identity) for record in entry.ended)
            measured = functools.reduce(continued, entry.runs.values(), entry.earlier)
            record = _with_samples(measured, entry.stored, by_job.get(job, []))
            record = record.replace(serial=entry.serial or None, **identity, **entry.corrections)
            if job is None:  # A recording's samples are the whole session.
                record.files = None
            outdates_verdict = job in by_job and entry.stored and entry.stored.verdict
            if outdates_verdict or _is_worth_writing(record, entry.stored, entry.due_at <= now):
                changed[job] = record.replace(verdict=None)
        self.written_bytes += job_files.append(session, [*ended, *changed.values()])
        self.written_bytes += job_files.append(session, self._abandoned(session, host))
        self._running_at_start = None
        for job, entry in list(self._entries.items()):
            entry.stored, entry.ended = changed.get(job, entry.stored), []
            if not entry.is_measured:
                del self._entries[job]
            elif entry.stored and (job in changed or entry.due_at <= now):
                age = entry.stored.elapsed_ns / 1e9
                entry.due_at = now + min(max(age, _MIN_CHECKPOINT_SECONDS), _MAX_CHECKPOINT_SECONDS)

    def _abandoned(self, session: Folder, host: str) -> list[JobRecord]:
        if self._running_at_start is None:
            return []
        measured = {job for job, entry in self._entries.items() if entry.is_measured}
        return [
            record.replace(is_running=False, missed_end=True)
            for record in JobReader(session).latest()
            if record.is_running and record.host == host and record.job is not None
            if record.job not in self._running_at_start and record.job not in measured
        ]

    def _find(self, session: Folder, job: str | None, host: str) -> JobRecord | None:
        """Return the record with the highest serial."""
        found = JobReader(session).find(job)
        own = (
            one for one in found if (one.job, one.host, one.cluster) == (job, host, self.cluster)
        )
        return max(own, key=lambda record: record.serial or 0, default=None)


def _place_runs(entry: _Entry) -> None:
    """Fold the runs that are over into `earlier`, and begin a new record where one must."""
    for start_ns in (starts := list(entry.runs)):
        later = entry.runs[start_ns].record
        if start_ns != entry.placed_ns and entry.earlier and not _goes_on(entry.earlier, later):
            last = _with_samples(entry.earlier, entry.stored, []).replace(**entry.corrections)
            if last.is_running:
                last = last.replace(is_running=False, missed_end=True)
            last = last.replace(serial=entry.serial or None, verdict=None)
            if _is_worth_writing(last, entry.stored, is_due=True):
                entry.ended.append(last)
            entry.earlier, entry.stored, entry.serial = None, None, entry.serial + 1
            entry.corrections = {}
        entry.placed_ns = start_ns
        if start_ns != starts[-1]:
            entry.earlier = continued(entry.earlier, entry.runs.pop(start_ns))


def _goes_on(earlier: JobRecord, later: JobRecord) -> bool:
    """Whether a run belongs in the earlier record. Readers join the records of one job anyway."""
    if later.job is None or _is_same_cgroup(earlier, later):
        return True
    is_known = (later.owner and later.gid is not None) or not (earlier.owner and later.is_running)
    return (bool(is_known) or not earlier.is_measured) and later.continues(earlier)


def _is_same_cgroup(earlier: JobRecord, later: JobRecord) -> bool:
    """Whether the daemon has been restarted during the job. After a reboot, the IDs come again."""
    is_shared = not set(earlier.cgroup_ids or ()).isdisjoint(later.cgroup_ids or ())
    return is_shared and len({earlier.owner, later.owner} - {0, None}) < 2


def continued(earlier: JobRecord | None, measurement: Measurement) -> JobRecord:
    """Return the record of a job that goes on: after a restart, or in a new cgroup."""
    later, initial = measurement
    if earlier is None or not earlier.is_measured:
        return later
    is_same_cgroup = _is_same_cgroup(earlier, later)
    # The kernel's counters of the same cgroup hold most of the earlier totals already.
    totals = {
        name: (getattr(later, name) or 0) + max(before - initial[name] * is_same_cgroup, 0)
        for name in COUNTERS
        if (before := getattr(earlier, name)) is not None
    }
    levels: Counter[tuple[int, int]] = Counter()
    for threads, cpus, time_ns in (*(earlier.concurrency or ()), *(later.concurrency or ())):
        levels[threads, cpus] += time_ns
    gap_ns = 0 if is_same_cgroup else max(later.start_ns - earlier.end_ns, 0)
    # The first run says which job this is, and the latest where its owner's files are.
    facts = {name: _first_known(name, earlier, later) for name in ("run_start_ns", "restarts")}
    facts["name"] = _first_known("name", later, earlier)
    # A run in which only the scheduler's helpers ran has root's account, which is not the owner's.
    owner = later.owner or earlier.owner
    own = [record for record in (later, earlier) if record.owner == owner]
    facts |= {name: _first_known(name, *own) for name in ACCOUNT}
    return later.with_aliases_of(earlier).replace(
        **facts,
        owner=owner,
        start_ns=earlier.start_ns,
        gap_ns=gap_ns + (earlier.gap_ns or 0) or None,
        cpus=max(later.cpus, earlier.cpus, key=lambda cpus: len(cpus or ())),
        concurrency=[[*level, time_ns] for level, time_ns in levels.items()] or None,
        memory_peak_bytes=max(later.memory_peak_bytes, earlier.memory_peak_bytes, key=_or_zero),
        **totals,
    )


def _first_known(field: str, *records: JobRecord) -> object:
    return next((value for one in records if (value := getattr(one, field)) is not None), None)


def _or_zero(number: int | None) -> int:
    return number or 0


def _with_samples(
    measured: JobRecord | None, stored: JobRecord | None, keys: list[SeriesKey]
) -> JobRecord:
    """Return a job's record, with the files and slices of its stored samples and of these."""
    files = stored.files if stored else []
    if files is not None:
        pairs = {(key.owner, key.image) for key in keys}
        new = {f"{layout.owner_folder(owner)}/{samplefile.file_name(one)}" for owner, one in pairs}
        files = sorted(new.union(files))
    times = [time_ns for key in keys for time_ns in (key.start_ns, key.start_ns + key.duration_ns)]
    if stored and stored.first_slice_ns is not None and stored.last_slice_ns is not None:
        times += stored.first_slice_ns, stored.last_slice_ns
    first_ns, last_ns = min(times, default=None), max(times, default=None)
    if measured is None or not measured.is_measured:
        measured = JobRecord(host="", start_ns=max(first_ns or 0, 0), end_ns=max(last_ns or 0, 0))
    owners = [measured.owner, stored and stored.owner, *(key.owner for key in keys)]
    return measured.replace(
        owner=next(filter(None, owners), 0 if 0 in owners else None),
        files=files if files is not None and len(files) <= _MAX_FILES else None,
        first_slice_ns=first_ns,
        last_slice_ns=last_ns,
    )


def _is_worth_writing(record: JobRecord, stored: JobRecord | None, is_due: bool) -> bool:
    if stored is None:
        return True
    if is_due or not record.is_running:
        return record != stored.replace(verdict=None)
    # Readers set no end to the slices of a running job.
    index = record.files, record.first_slice_ns, record.owner
    return index != (stored.files, stored.first_slice_ns, stored.owner)
