"""All that a summary needs of some of a job's hosts, in a form that adds up over hosts."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

from opanalysis.aggregate import Frame
from opanalysis.dataset import Dataset
from opanalysis.load.job_names import label_of, names_of
from opanalysis.reports.ratios import obstacle_to
from opanalysis.series import Series
from opanalysis.stacks import has_stacks, referenced_images
from opanalysis.summary.costs import DIMENSIONS
from opanalysis.summary.host import MIN_SAMPLES, Host
from opanalysis.summary.judge import Judge
from opanalysis.summary.node import NodeVerdict
from opanalysis.summary.ranks import RankEvidence, rank_evidence
from opanalysis.summary.sums import sum_by_function
from opanalysis.warning_list import uncollapsed
from opcore.errors import OpctlError, UsageError
from opcore.metrics import ratios_among
from opcore.store.job_record import JobRecord


class HostSums(NamedTuple):
    """`samples` are of the event that measures time. The others are seconds, without waiting.

    `functions` has the time of the application's own. `without_caller` counts for none of those,
    although there were stacks.
    """

    verdict: NodeVerdict
    samples: int
    functions: dict[Frame, float]
    without_caller: float
    ranks: RankEvidence | None


class PartialSummary(NamedTuple):
    """`records` are all that were found, and are `judged_records` too if every host has one.

    `ipc_events` are the instructions and the cycles that the samples stand for, if they are enough.
    `images` has the paths that the `warnings` may be about.
    """

    job: str | None
    job_id: str | None
    hosts: dict[str, HostSums]
    records: list[JobRecord]
    judged_records: list[JobRecord]
    owners: list[int | None]
    ipc_events: tuple[int, int] | None
    is_partly_selected: bool
    is_multiplexed: bool
    warnings: list[str]
    images: set[str]


class _Subject(NamedTuple):
    name: str | None
    job_id: str | None
    series: list[Series]
    records: list[JobRecord]


def partial_summary(profile: Dataset) -> PartialSummary:
    """Judge the one job or recording that a profile holds."""
    profile.require_loaded(DIMENSIONS)
    job, job_id, series, records = _subject(profile)
    judge = Judge(profile)
    if series and not judge.event and not records:
        raise OpctlError(
            f"a summary needs CPU time, which {', '.join(profile.sampled_events())} does not tell",
            hint="sample cpu-clock or cycles too; `opctl report --by category` takes any event",
        )
    judged, coverage = judge.judge(series, records), profile.coverage
    with_stacks = has_stacks(profile.series)
    images = referenced_images(profile.series) if profile.warnings else ()
    return PartialSummary(
        job,
        job_id,
        {host.name: _sums(host, judged.nodes[host.name], with_stacks) for host in judged.hosts},
        judged.records or records,
        judged.records,
        list(dict.fromkeys(one.owner for one in series)),
        _ipc_events(profile, series),
        bool(coverage.partial_records),
        bool(coverage.counters["multiplexed"] or coverage.counters["multiplexed_flushes"]),
        uncollapsed(profile.warnings),
        {image.path for _, image in images},
    )


def merged(parts: list[PartialSummary]) -> PartialSummary:
    """Add up the parts of one run of one job, each of which is of other hosts."""
    records = sorted(chain(*(part.records for part in parts)), key=lambda one: one.start_ns)
    job_id = parts[0].job_id
    pairs = [part.ipc_events for part in parts if part.ipc_events]
    return PartialSummary(
        job_id and names_of(records).get(job_id, job_id),
        job_id,
        dict(sorted(pair for part in parts for pair in part.hosts.items())),
        records,
        records,
        [owner for part in parts for owner in part.owners],
        (sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)) if pairs else None,
        any(part.is_partly_selected for part in parts),
        any(part.is_multiplexed for part in parts),
        [warning for part in parts for warning in part.warnings],
        {image for part in parts for image in part.images},
    )


def _subject(profile: Dataset) -> _Subject:
    """Return the one job or recording that is selected, with its samples and records."""
    coverage = profile.coverage
    recorded = [*chain(*coverage.records.values()), *coverage.partial_records]
    names = names_of(recorded)
    ids = {one.job: one.key.job for one in profile.series}
    ids |= {label_of(one, profile.reused, names): one.job for one in recorded}
    named = sorted(filter(None, ids), key=lambda job: (len(job), job))
    if not ids:
        raise OpctlError(
            f"there is nothing to summarise: {profile.why_empty}",
            hint="`opctl jobs` lists the jobs, and `opctl record -- COMMAND` makes a recording",
        )
    job = ids[named[-1]] if named else None
    shown = job and names.get(job, job)
    if recordings := coverage.records_of(None):
        return _Subject(*((None, None) if named[1:] else (shown, job)), profile.series, recordings)
    if named[1:]:
        raise UsageError(
            f"these samples are of {len(named):,} jobs, and a summary is of one",
            hint=f"choose it, as with --job {shown}; `opctl jobs` lists them",
        )
    series = [one for one in profile.series if one.key.job == job]
    return _Subject(shown, job, series, coverage.records_of(job))


def _sums(host: Host, verdict: NodeVerdict, with_stacks: bool) -> HostSums:
    waits = host.waiting_categories
    work = [
        (code.caller, time) for code, time in host.by_code.items() if code.category not in waits
    ]
    return HostSums(
        verdict,
        host.samples,
        sum_by_function(work),
        sum(time for caller, time in work if caller is None) * with_stacks,
        verdict.ranks and rank_evidence(host, verdict.ranks),
    )


def _ipc_events(profile: Dataset, series: list[Series]) -> tuple[int, int] | None:
    samples: Counter[str] = Counter()
    events: Counter[str] = Counter()
    for one in series:
        samples[one.key.event] += one.histogram.samples
        events[one.key.event] += one.histogram.events
    enough = tuple(event for event in events if samples[event] >= MIN_SAMPLES and events[event])
    for numerator, metric, denominator in ratios_among(enough):
        if metric == "ipc" and not obstacle_to(profile.with_series(series), numerator, denominator):
            return events[numerator], events[denominator]
    return None
