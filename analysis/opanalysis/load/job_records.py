"""Reads job records, and takes from them which files and times hold a job's samples."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from opanalysis.load.selection import Selection
from opcore.errors import NewerFormat, StoreError, UsageError
from opcore.store import job_query
from opcore.store.extent import RemoteSession
from opcore.store.folder import Folder
from opcore.store.job_query import JobAnswer, JobQuery
from opcore.store.job_record import JobRecord
from opcore.units import SECOND_NS


class Whereabouts(NamedTuple):
    """The sample files and the time range to read. None stands for all, or for no bound."""

    files: list[str] | None = None
    since_ns: int | None = None
    until_ns: int | None = None


def read_records(folder: Folder, selection: Selection, *, is_saved: bool) -> JobAnswer:
    """Return the records of the selected jobs, or else those of the selected time and users.

    No job runs on in a session that `is_saved`. One that did has a later record in the next.
    """
    answer = _ask(folder, selection)
    if not is_saved:
        return answer
    records = [
        one.replace(is_running=False, missed_end=True) if one.job and one.is_running else one
        for one in answer.records
    ]
    return answer._replace(records=records)


def _ask(folder: Folder, selection: Selection) -> JobAnswer:
    jobs = sorted(map(str, selection.values.get("job", ())))
    query = JobQuery(jobs, selection.since_ns, selection.until_ns, selection.owners)
    if isinstance(folder, RemoteSession):
        return folder.job_records(query)
    try:
        return job_query.ask(folder, query)
    except NewerFormat:
        raise
    except StoreError as error:  # The samples can be read without them.
        return JobAnswer([], False, [error.message])


def whereabouts(answer: JobAnswer) -> Whereabouts:
    """Return where the samples of the jobs that were asked for can be."""
    if not answer.is_complete:
        return Whereabouts()
    sampled = [record for record in answer.records if record.files != []]
    lists = [record.files for record in sampled]
    starts = [record.first_slice_ns for record in sampled]
    ends = [record.last_slice_ns if record.is_final else None for record in sampled]
    return Whereabouts(
        None if None in lists else sorted({name for names in lists for name in names or ()}),
        None if None in starts else min((start or 0 for start in starts), default=None),
        None if None in ends else max((end or 0 for end in ends), default=None),
    )


def is_selected(record: JobRecord, selection: Selection) -> bool:
    """Whether a record is of the selected users, hosts, cluster and time."""
    return (
        (not selection.owners or record.owner in selection.owners)
        and (not selection.hosts or record.host in selection.hosts)
        and not is_of_other_cluster(record, selection)
        and record.overlaps(selection.since_ns, selection.until_ns)
    )


def is_of_other_cluster(record: JobRecord, selection: Selection) -> bool:
    return bool(selection.cluster and record.cluster and record.cluster != selection.cluster)


def is_whole(record: JobRecord, selection: Selection) -> bool:
    """Whether all that a selected record accounts for is selected too."""
    return (
        not selection.picks_within_jobs
        and (selection.since_ns is None or selection.since_ns <= record.start_ns)
        and (selection.until_ns is None or record.end_ns <= selection.until_ns)
    )


def distinct(records: Iterable[JobRecord]) -> list[JobRecord]:
    """Return each run once. Later sessions and archives repeat a job's record, or carry it on.

    Recordings that overlap are the ranks of one launch, so only equal starts make copies of those.
    """
    runs: dict[tuple[str | None, str], list[JobRecord]] = defaultdict(list)
    for record in sorted(records, key=_fullest_first):
        kept = runs[record.job, record.host]
        if not any(_is_same_run(record, other) for other in kept):
            kept.append(record)
    return sorted((one for kept in runs.values() for one in kept), key=lambda one: one.start_ns)


def _fullest_first(record: JobRecord) -> tuple[object, ...]:
    lacks = not record.verdict, not record.cluster
    return not record.is_measured, -record.end_ns, bool(record.missed_end), *lacks


def _is_same_run(one: JobRecord, other: JobRecord) -> bool:
    if one.cluster and other.cluster and one.cluster != other.cluster:
        return False
    if one.job is None:
        return one.start_ns == other.start_ns
    return one.start_ns <= other.end_ns and other.start_ns <= one.end_ns


def runs_of(records: Iterable[JobRecord]) -> list[list[JobRecord]]:
    """Group one job's records into those that overlap. A requeued job has several such runs."""
    runs: list[list[JobRecord]] = []
    end_ns = 0
    for record in sorted(records, key=lambda record: record.start_ns):
        if not runs or record.start_ns > end_ns:
            runs.append([])
        runs[-1].append(record)
        end_ns = max(end_ns, record.end_ns)
    return runs


def elapsed_ns(run: list[JobRecord]) -> int:
    """Return the length of a run. The job had each of its nodes for that long, used or not."""
    start_ns, end_ns = min(one.start_ns for one in run), max(one.end_ns for one in run)
    return max(end_ns - start_ns - min(one.gap_ns or 0 for one in run), 0)


def cpu_count(run: list[JobRecord]) -> int:
    """Return how many CPUs a run had, on all of its hosts."""
    return len({(record.host, cpu) for record in run for cpu in record.cpus or ()})


def refuse_several_clusters(job: str, clusters: Iterable[str | None]) -> None:
    """Raise UsageError if jobs of one number, from several clusters, would be added up."""
    if (names := sorted(set(filter(None, clusters))))[1:]:
        raise UsageError(
            f"the clusters {' and '.join(names)} each have a job {job}",
            hint=f"choose one, as with --cluster {names[0]}",
        )


def elapsed_seconds(records: Iterable[JobRecord]) -> float | None:
    """Return the length of all runs of one job or recording, or None if it has no record."""
    runs = runs_of(records)
    return sum(map(elapsed_ns, runs)) / SECOND_NS if runs else None


def outcome(records: list[JobRecord]) -> dict[str, Any]:
    """Return a recording's `command` and `exit_status`: of its last run, and its worst rank."""
    last = runs_of(records)[-1] if records else []
    statuses = [one.exit_status for one in last if one.exit_status is not None]
    command = next((one.command for one in last if one.command), None)
    return {
        "command": command and list(map(os.fsdecode, command)),
        "exit_status": max(statuses, key=abs, default=None),
    }
