"""Tells apart the jobs that have had one ID, since a scheduler's numbers wrap around."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opanalysis.series import Series
from opanalysis.times import format_local
from opcore.store.job_record import JobRecord


class Job(NamedTuple):
    """One of several jobs with one ID. `whole` is a record that spans all of its own."""

    whole: JobRecord
    hosts: frozenset[str]
    names: frozenset[str]
    is_wanted: bool = True

    @property
    def label(self) -> str:
        return f"{self.whole.name or self.whole.job} of {format_local(self.whole.start_ns)}"


# The jobs of each ID that has had several, oldest first.
Reused = Mapping[str, list[Job]]


def jobs_of(records: list[JobRecord]) -> list[list[JobRecord]]:
    """Group the records of one ID by job, oldest first. The runs of a requeued job are one job."""
    if len(records) == 1 or _is_one_run(records):
        return [records]
    jobs: list[list[JobRecord]] = []
    for run in _runs(records):
        later = _whole(run)
        if jobs and not _is_foreign(later, last := _whole(jobs[-1])) and later.continues(last):
            jobs[-1] += run
        else:
            jobs.append(run)
    return jobs


def _is_one_run(records: list[JobRecord]) -> bool:
    """Tell the common case quickly, since a cluster's listing has a great many records."""
    return (
        max(one.start_ns for one in records) <= min(one.end_ns for one in records)
        and len({(one.owner, one.cluster) for one in records if one.owner}) == 1
    )


def _runs(records: list[JobRecord]) -> list[list[JobRecord]]:
    """Group the records that overlap, unless they are known to be of different jobs."""
    runs: list[list[JobRecord]] = []
    bounds: list[JobRecord] = []
    for record in sorted(records, key=lambda one: one.start_ns):
        if runs and record.start_ns <= bounds[-1].end_ns and not _is_foreign(record, bounds[-1]):
            runs[-1].append(record)
            bounds[-1] = _whole([bounds[-1], record])
        else:
            runs.append([record])
            bounds.append(record)
    return runs


def _is_foreign(one: JobRecord, other: JobRecord) -> bool:
    """Samples alone do not tell the owner, since a job may run programs as other users too."""
    owners = {record.owner for record in (one, other) if record.owner and record.is_measured}
    return len(owners) > 1 or len({one.cluster, other.cluster} - {None}) > 1


def _whole(records: list[JobRecord]) -> JobRecord:
    ordered = sorted(records, key=lambda record: not record.is_measured)

    def first(field: str) -> object:
        return next((value for one in ordered if (value := getattr(one, field))), None)

    restarts = [record.restarts for record in records if record.restarts is not None]
    return JobRecord(
        host=ordered[0].host,
        start_ns=min(record.start_ns for record in records),
        end_ns=max(record.end_ns for record in records),
        is_running=False if ordered[0].is_measured else None,
        restarts=min(restarts, default=None),
    ).replace(**{name: first(name) for name in ("job", "cluster", "owner", "name", "run_start_ns")})


def find_reused(records: Iterable[JobRecord]) -> dict[str, list[Job]]:
    by_id: dict[str, list[JobRecord]] = defaultdict(list)
    for record in records:
        if record.job is not None:
            by_id[record.job].append(record)
    grouped = {job: jobs_of(listed) for job, listed in by_id.items()}
    return {job: list(map(_job, groups)) for job, groups in grouped.items() if groups[1:]}


def _job(records: list[JobRecord]) -> Job:
    names = (name for record in records for name in record.other_names)
    return Job(_whole(records), frozenset(record.host for record in records), frozenset(names))


def unrecorded(series: list[Series], records: list[JobRecord]) -> list[JobRecord]:
    """Return records in place of the missing ones: of format 1, or of a very brief job."""
    known: dict[tuple[str | None, str], list[JobRecord]] = defaultdict(list)
    for record in records:
        known[record.job, record.host].append(record)
    slices = {
        (one.key.job, one.host or "", one.owner, one.start_ns, one.start_ns + one.duration_ns)
        for one in series
        if one.key.job is not None
    }
    found: list[JobRecord] = []
    for job, host, owner, start_ns, end_ns in sorted(slices, key=lambda s: (*s[:2], s[3])):
        if any(_covers(record, start_ns, end_ns) for record in known[job, host]):
            continue
        record = JobRecord(job=job, host=host, owner=owner, start_ns=start_ns, end_ns=end_ns)
        last = found[-1] if found else None
        if last and (last.job, last.host) == (job, host) and start_ns <= last.end_ns:
            found[-1] = last.replace(end_ns=max(last.end_ns, end_ns), owner=last.owner or owner)
        else:
            found.append(record)
    return found


def _covers(record: JobRecord, start_ns: int, end_ns: int) -> bool:
    """The record of a job that has not ended may be an hour behind its samples."""
    return record.overlaps(start_ns if record.is_final else None, end_ns)


def job_of(one: Series | JobRecord, reused: Reused) -> Job | None:
    """Return which job these samples are of, or this record, if its ID has had several."""
    if isinstance(one, Series):
        job, start_ns, end_ns = one.key.job, one.start_ns, one.start_ns + one.duration_ns
    else:
        job, start_ns, end_ns = one.job, one.start_ns, one.end_ns

    def fit(candidate: Job) -> tuple[bool, bool, bool, int]:
        whole = candidate.whole
        shared_ns = min(end_ns, whole.end_ns) - max(start_ns, whole.start_ns)
        is_here, is_own = one.host in candidate.hosts, one.owner == whole.owner
        return is_here, shared_ns >= 0, is_own, shared_ns

    return max(reused.get(job or "", ()), key=fit, default=None)


def is_wanted(record: JobRecord, reused: Reused) -> bool:
    job = job_of(record, reused)
    return job is None or job.is_wanted


def labelled(series: list[Series], reused: Reused) -> list[Series]:
    """Return the series of the wanted jobs, with the names that tell those of one ID apart."""
    pairs = ((one, job_of(one, reused)) for one in series)
    return [
        one._replace(job_name=job.label) if job else one
        for one, job in pairs
        if job is None or job.is_wanted
    ]
