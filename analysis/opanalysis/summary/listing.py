"""A row for each batch job, with its verdict, as `opctl jobs --json` prints them.

A finished job's records carry the verdicts that its epilogs left, so a cluster is listed without
reading a sample. Any other job is judged here, from its samples.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opanalysis.dataset import Dataset
from opanalysis.dimensions import user_name
from opanalysis.load.job_inventory import Inventory, take_inventories
from opanalysis.load.job_names import disputed_names, goes_by, with_job_ids
from opanalysis.load.job_records import distinct
from opanalysis.load.reused_ids import job_of, jobs_of
from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source
from opanalysis.reports.job_rows import JobRows
from opanalysis.reports.jobs import JOB_DIMENSIONS, list_jobs
from opanalysis.reports.rows import Row
from opanalysis.series import Series
from opanalysis.summary.costs import DIMENSIONS
from opanalysis.summary.judge import Judge, judge_without_samples
from opanalysis.summary.node import NodeVerdict
from opanalysis.summary.verdict import Verdict
from opanalysis.times import format_utc
from opcore.store.job_record import JobRecord

# Reads some sources, and tells these dimensions apart.
Read = Callable[[list[Source], Selection, Sequence[str]], Dataset]

# Their samples are in memory together.
_JOBS_A_READ = 100
_NEGLIGIBLE_NS = 50_000_000
NO_VERDICT: Row = dict.fromkeys(
    (
        *("cluster", "is_running", "elapsed_seconds", "cpus", "used_percent", "useful_percent"),
        *("wasted_seconds", "seconds", "finding", "findings", "oom_kills"),
    )
)


class _Job(NamedTuple):
    name: str
    records: list[JobRecord]


class Listing:
    """The `rows` of the jobs in some sources. `stores` has the sessions that they are from."""

    def __init__(
        self,
        sources: list[Source],
        sessions: list[str],
        selection: Selection,
        read: Read,
        *,
        only_finished: bool = False,
    ) -> None:
        selection = with_job_ids(selection, sources, sessions)
        self._selection, self._read, self._only_finished = selection, read, only_finished
        self.rows: list[Row] = []
        self.stores: dict[str, list[str]] = {}
        self.why_empty = ""
        if selection.picks_within_jobs or selection.events:
            self.rows = [NO_VERDICT | row for row in self._from_samples(sources)]
        else:
            inventories = take_inventories(sources, sessions, selection)
            for cluster, group in (groups := _by_cluster(inventories)).items():
                named = {"cluster": cluster} if len(groups) > 1 else {}
                self.rows += (row | named for row in self._rows_of(group))
        store = os.path.commonpath(list(self.stores)) if self.stores else None
        self.rows = [row | {"store": store} for row in self.rows]

    def _from_samples(self, sources: list[Source]) -> list[Row]:
        profile = self._read(sources, self._selection, JOB_DIMENSIONS)
        self.why_empty = profile.why_empty or ""
        self.stores |= {one["path"]: one["sessions"] for one in profile.coverage.describe_stores()}
        return list_jobs(profile)

    def _rows_of(self, inventories: list[Inventory]) -> Iterable[Row]:
        records: dict[str, list[JobRecord]] = defaultdict(list)
        holders: dict[str, list[Source]] = defaultdict(list)
        for inventory in inventories:
            for record in inventory.records:
                if record.job is not None and record.is_measured:
                    records[record.job].append(record)
                    holders[record.job].append(inventory.source)
        # Archives may repeat a store's samples, which only reading them together allows for.
        reads_all = not records or any(one.source.is_archive for one in inventories)
        unindexed = [one.source for one in inventories if reads_all or not one.is_complete]
        sampled = JobRows(self._from_samples(unindexed) if unindexed else ())
        for inventory in inventories:
            if inventory.sessions:
                self.stores.setdefault(inventory.source.name, inventory.sessions)
        disputed = disputed_names(itertools.chain(*records.values()))
        unjudged: dict[tuple[Source, ...], list[_Job]] = defaultdict(list)
        for number, of_number in records.items():
            for listed in jobs_of(of_number):
                if not self._is_asked_for(number, listed):
                    continue
                names = (one.name for one in listed if one.name and one.name not in disputed)
                job = _Job(next(names, number), distinct(listed) if listed[1:] else listed)
                has_files = any(record.files for record in listed)
                if self._only_finished and any(record.is_running for record in job.records):
                    sampled.take(_identity(job))
                elif nodes := _stored_verdicts(job.records, has_files=has_files):
                    yield _row(job, nodes, sampled)
                else:
                    unjudged[tuple(dict.fromkeys(holders[number]))].append(job)
        for sources, jobs in unjudged.items():
            for start in range(0, len(jobs), _JOBS_A_READ):
                yield from self._judge(list(sources), jobs[start : start + _JOBS_A_READ], sampled)
        yield from (NO_VERDICT | row for row in sampled)

    def _is_asked_for(self, number: str, records: list[JobRecord]) -> bool:
        """A name such as `4711_3` does not select the other jobs that have had its number."""
        if not (typed := self._selection.job_names):
            return True
        names = {name for record in records for name in record.other_names}
        return any(goes_by(one, number, names) for one in typed if number in typed[one])

    def _judge(self, sources: list[Source], jobs: list[_Job], sampled: JobRows) -> Iterable[Row]:
        numbers: set[object] = {job.records[0].job for job in jobs}
        whole_jobs = self._selection._replace(
            values={"job": numbers}, job_names={}, since_ns=None, until_ns=None, any_job=True
        )
        profile = self._read(sources, whole_jobs, DIMENSIONS)
        by_job: dict[tuple[str | None, int | None], list[Series]] = defaultdict(list)

        def which(one: Series | JobRecord, number: str | None) -> tuple[str | None, int | None]:
            job = job_of(one, profile.reused)
            return number, job and job.whole.start_ns

        for series in profile.series:
            by_job[which(series, series.key.job)].append(series)
        judge = Judge(profile)
        for job in jobs:
            judged = judge.judge(by_job[which(job.records[0], job.records[0].job)], job.records)
            if judged.records:
                yield _row(job._replace(records=judged.records), judged.nodes, sampled)


def _by_cluster(inventories: list[Inventory]) -> dict[str | None, list[Inventory]]:
    """Group by cluster. A source that names none goes with the others, if those agree."""
    groups: dict[str | None, list[Inventory]] = defaultdict(list)
    for inventory in inventories:
        groups[inventory.cluster].append(inventory)
    if len(groups) == 2 and None in groups:
        return {next(filter(None, groups)): inventories}
    return groups


def _stored_verdicts(records: list[JobRecord], *, has_files: bool) -> dict[str, NodeVerdict] | None:
    """Return the verdict on each host, unless one needs samples to be read."""
    nodes = {}
    for record in records:
        node = NodeVerdict.decode(record.verdict) if record.verdict else None
        # `files` are those of one session, and a job that computed may have more in another.
        is_idle = record.files == [] and (record.cpu_ns or 0) < _NEGLIGIBLE_NS
        if node is None and is_idle and not has_files:
            node = judge_without_samples(record)
        if node is None or record.host in nodes:
            return None
        nodes[record.host] = node
    return nodes


def _identity(job: _Job) -> Row:
    records = job.records
    uid = max((record.owner for record in records), key=lambda uid: (bool(uid), uid is not None))
    return {
        "job": job.name,
        "job_id": records[0].job,
        "cluster": next((record.cluster for record in records if record.cluster), None),
        "user": user_name(uid),
        "uid": uid,
        "start": format_utc(min(record.start_ns for record in records)),
        "end": format_utc(max(record.end_ns for record in records)),
    }


def _row(job: _Job, nodes: dict[str, NodeVerdict], from_samples: JobRows) -> Row:
    """Return a job's row. It replaces the one that its samples gave, if they were read."""
    identity, records = _identity(job), job.records
    sampled = from_samples.take(identity)
    if sampled and not set(sampled["hosts"]) <= nodes.keys():  # One of its hosts has no record.
        others = [node for host, node in nodes.items() if host not in sampled["hosts"]]
        return (NO_VERDICT | sampled) | {
            "hosts": sorted({*sampled["hosts"], *nodes}),
            "samples": sampled["samples"] + sum(node.samples for node in others),
            "cpu_seconds": sampled["cpu_seconds"]
            and sampled["cpu_seconds"] + sum(node.sampled for node in others),
        }
    verdict = Verdict(nodes, records)
    kills = [record.oom_kills for record in records if record.oom_kills is not None]
    app, app_percent = verdict.top_app()
    return {
        **identity,
        "cpu_seconds": sum(node.sampled for node in nodes.values()),
        "samples": verdict.samples,
        "hosts": sorted(nodes),
        "app": app,
        "app_percent": app_percent,
        "is_running": any(record.is_running for record in records),
        **verdict.figures(),
        "oom_kills": sum(kills) if kills else None,
        "finding": verdict.findings[0].kind if verdict.findings else None,
        "findings": {finding.kind: finding.seconds for finding in verdict.findings},
    }
