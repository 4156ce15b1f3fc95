"""A row for each batch job, with its verdict, as `opctl jobs --json` prints them.

A finished job's records carry the verdicts that its epilogs left, so a cluster is listed without
reading a sample. Any other job is judged here, from its samples.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from opanalysis.dataset import Dataset
from opanalysis.dimensions import user_name
from opanalysis.load.job_inventory import Inventory, take_inventories
from opanalysis.load.job_records import distinct
from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source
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
        self._selection, self._read, self._only_finished = selection, read, only_finished
        self.rows: list[Row] = []
        self.stores: dict[str, list[str]] = {}
        self.why_empty = ""
        if selection.picks_within_jobs or selection.events:
            self.rows = [NO_VERDICT | row for row in self._from_samples(sources).values()]
        else:
            inventories = take_inventories(sources, sessions, selection)
            for cluster, group in (groups := _by_cluster(inventories)).items():
                named = {"cluster": cluster} if len(groups) > 1 else {}
                self.rows += (row | named for row in self._rows_of(group))
        store = os.path.commonpath(list(self.stores)) if self.stores else None
        self.rows = [row | {"store": store} for row in self.rows]

    def _from_samples(self, sources: list[Source]) -> dict[str, Row]:
        profile = self._read(sources, self._selection, JOB_DIMENSIONS)
        self.why_empty = profile.why_empty or ""
        self.stores |= {one["path"]: one["sessions"] for one in profile.coverage.describe_stores()}
        return {row["job"]: row for row in list_jobs(profile)}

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
        sampled = self._from_samples(unindexed) if unindexed else {}
        for inventory in inventories:
            if inventory.sessions:
                self.stores.setdefault(inventory.source.name, inventory.sessions)
        unjudged: dict[tuple[Source, ...], list[str]] = defaultdict(list)
        for job, listed in records.items():
            runs = records[job] = distinct(listed) if listed[1:] else listed
            if self._only_finished and any(record.is_running for record in runs):
                sampled.pop(job, None)
            elif nodes := _stored_verdicts(runs, has_files=any(one.files for one in listed)):
                yield _row(job, runs, nodes, sampled.pop(job, None))
            else:
                unjudged[tuple(dict.fromkeys(holders[job]))].append(job)
        for sources, jobs in unjudged.items():
            for start in range(0, len(jobs), _JOBS_A_READ):
                batch = jobs[start : start + _JOBS_A_READ]
                yield from self._judge(list(sources), {job: records[job] for job in batch}, sampled)
        yield from (NO_VERDICT | row for row in sampled.values())

    def _judge(
        self, sources: list[Source], records: dict[str, list[JobRecord]], sampled: dict[str, Row]
    ) -> Iterable[Row]:
        whole_jobs = self._selection._replace(
            values={"job": set(records)}, since_ns=None, until_ns=None
        )
        profile = self._read(sources, whole_jobs, DIMENSIONS)
        by_job: dict[str | None, list[Series]] = defaultdict(list)
        for series in profile.series:
            by_job[series.key.job].append(series)
        judge = Judge(profile)
        for job, listed in records.items():
            judged = judge.judge(by_job[job], listed)
            if judged.records:
                yield _row(job, judged.records, judged.nodes, sampled.pop(job, None))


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


def _row(
    job: str, records: list[JobRecord], nodes: dict[str, NodeVerdict], sampled: Row | None
) -> Row:
    """Return a job's row. `sampled` is the one that its samples give, if they were read."""
    if sampled and not set(sampled["hosts"]) <= nodes.keys():  # One of its hosts has no record.
        others = [node for host, node in nodes.items() if host not in sampled["hosts"]]
        return (NO_VERDICT | sampled) | {
            "hosts": sorted({*sampled["hosts"], *nodes}),
            "samples": sampled["samples"] + sum(node.samples for node in others),
            "cpu_seconds": sampled["cpu_seconds"]
            and sampled["cpu_seconds"] + sum(node.sampled for node in others),
        }
    verdict = Verdict(nodes, records)
    uid = max((record.owner for record in records), key=lambda uid: (bool(uid), uid is not None))
    kills = [record.oom_kills for record in records if record.oom_kills is not None]
    app, app_percent = verdict.top_app()
    return {
        "job": job,
        "cluster": next((record.cluster for record in records if record.cluster), None),
        "user": user_name(uid),
        "uid": uid,
        "start": format_utc(min(record.start_ns for record in records)),
        "end": format_utc(max(record.end_ns for record in records)),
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
