"""Sums up a profile's batch jobs."""

from collections import Counter, defaultdict
from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.dimensions import user_name
from opanalysis.load.coverage import Coverage
from opanalysis.load.reused_ids import job_of
from opanalysis.reports.cpu_time import multiplexed_seconds
from opanalysis.series import Series
from opanalysis.times import format_utc
from opcore.model.events import is_clock
from opcore.units import SECOND_NS

# What a profile must tell apart for `list_jobs`.
JOB_DIMENSIONS = ("job", "user", "host", "app")


def list_jobs(profile: Dataset) -> list[dict[str, Any]]:
    """Return a row for each job, oldest first, as `opctl jobs --json` prints them."""
    by_job: dict[str, list[Series]] = defaultdict(list)
    for series in profile.series:
        if series.job is not None:
            by_job[series.job].append(series)
    rows = [
        _row(_name_of(listed[0], profile), listed, profile.coverage) for listed in by_job.values()
    ]
    return sorted(rows, key=lambda row: (row["start"], len(row["job"]), row["job"]))


def _name_of(series: Series, profile: Dataset) -> str:
    """A row has its start, so needs no label to tell it from other jobs of its ID."""
    job = job_of(series, profile.reused)
    return ((job.whole.name or job.whole.job) if job else series.job) or ""


def _row(job: str, listed: list[Series], coverage: Coverage) -> dict[str, Any]:
    samples: Counter[str] = Counter()
    for series in listed:
        samples[series.key.event] += series.histogram.samples
    # Events measure the same time over again, so one stands for all: a clock, if there is one.
    event = max(samples, key=lambda name: (is_clock(name), "cycles" in name, samples[name]))
    apps: Counter[str] = Counter()
    owners: Counter[int | None] = Counter()
    for series in listed:
        owners[series.owner] += series.histogram.samples
        if series.key.event == event:
            apps[series.key.application] += series.histogram.events
    # The scheduler's own helpers run in the job too, as root.
    owner = max(owners, key=lambda uid: (bool(uid), uid is not None, owners[uid]))
    app, its_events = apps.most_common(1)[0]
    start_ns, end_ns = coverage.clip(
        min(series.start_ns for series in listed),
        max(series.start_ns + series.duration_ns for series in listed),
    )
    hosts = {series.host for series in listed if series.host}
    cpu_seconds = None
    if is_clock(event):
        cpu_seconds = apps.total() / SECOND_NS
    elif "cycles" in event:
        spans = [
            span
            for span in coverage.spans
            if span.on.host in hosts and span.start_ns < end_ns and span.end_ns > start_ns
        ]
        frequency = coverage.events(spans).get(event, {}).get("frequency")
        if frequency:
            plain = samples[event] / frequency
            cpu_seconds = (
                multiplexed_seconds(event, apps.total(), plain, coverage.counters) or plain
            )
    return {
        "job": job,
        "job_id": listed[0].key.job,
        "user": user_name(owner),
        "uid": owner,
        "start": format_utc(start_ns),
        "end": format_utc(end_ns),
        "cpu_seconds": cpu_seconds,
        "samples": samples.total(),
        "hosts": sorted(hosts),
        "app": app,
        "app_percent": 100 * its_events / (apps.total() or 1),
    }
