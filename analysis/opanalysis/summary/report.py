"""The summary of one job or recording, as `opctl summary --json` prints it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from opanalysis.dataset import Dataset
from opanalysis.dimensions import user_name
from opanalysis.hosts import in_order
from opanalysis.load.job_names import label_of, names_of
from opanalysis.load.job_records import outcome
from opanalysis.reports.ratios import obstacle_to
from opanalysis.reports.rows import Report, warnings_about
from opanalysis.series import Series
from opanalysis.stacks import has_stacks
from opanalysis.summary import ranks
from opanalysis.summary.costs import DIMENSIONS, Code
from opanalysis.summary.findings import THRESHOLDS, percent
from opanalysis.summary.host import MIN_SAMPLES, Host
from opanalysis.summary.judge import Judge, Judged
from opanalysis.summary.sums import sum_by_label
from opanalysis.summary.verdict import Verdict
from opanalysis.times import format_utc
from opcore.errors import OpctlError, UsageError
from opcore.metrics import ratios_among
from opcore.store.job_record import JobRecord

_TOP_FUNCTIONS = 5


class _Subject(NamedTuple):
    name: str | None
    job_id: str | None
    series: list[Series]
    records: list[JobRecord]


def summarise(profile: Dataset, place: Sequence[str] = ()) -> Report:
    """`place` has the options by which the commands in the advice find the same samples."""
    profile.require_loaded(DIMENSIONS)
    job, job_id, series, records = _subject(profile)
    judge = Judge(profile)
    if series and not judge.event and not records:
        raise OpctlError(
            f"a summary needs CPU time, which {', '.join(profile.sampled_events())} does not tell",
            hint="sample cpu-clock or cycles too; `opctl report --by category` takes any event",
        )
    judged = judge.judge(series, records)
    verdict = Verdict(judged.nodes, judged.records)
    selection = [*place, *(("--job", job) if job and not _is_recording(records) else ())]
    findings = [
        ranks.describe(one, verdict.ranks, judged.hosts) if verdict.ranks and not one.text else one
        for one in verdict.findings
    ]
    functions = _top_functions(judged, verdict)
    return {
        "job": job,
        "job_id": job_id,
        **verdict.figures(),
        "findings": [finding.describe(selection) for finding in findings],
        **_identity(series, judged, judged.records or records),
        "app": verdict.top_app()[0],
        "samples": verdict.samples,
        "has_enough_samples": verdict.is_well_sampled,
        **_totals(judged),
        "ipc": _ipc(profile, series, judged.records),
        "functions": functions,
        "notes": list(dict.fromkeys(_notes(profile, judged, verdict))),
        "warnings": warnings_about(profile, (function["image"] for function in functions)),
    }


def _is_recording(records: list[JobRecord]) -> bool:
    return any(record.job is None for record in records)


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


def _identity(series: list[Series], judged: Judged, records: list[JobRecord]) -> dict[str, Any]:
    owners = [record.owner for record in records] + [one.owner for one in series]
    uid = next(filter(None, owners), next(iter(owners), None))
    last = max(records, key=lambda record: record.end_ns, default=None)
    return {
        "cluster": next((record.cluster for record in records if record.cluster), None),
        "user": user_name(uid),
        "uid": uid,
        "hosts": in_order(filter(None, judged.nodes)),
        **outcome(records),
        "start": format_utc(min(record.start_ns for record in records)) if last else None,
        "end": format_utc(last.end_ns) if last else None,
        "is_running": bool(last.is_running) if last else None,
    }


def _totals(judged: Judged) -> dict[str, Any]:
    """Return the kernel's totals. Memory is that of the host that came nearest to its limit."""
    usages = [host.usage for host in judged.hosts if host.usage]

    def total(name: str) -> int | None:
        counts = [usage.totals[name] for usage in usages if name in usage.totals]
        return sum(counts) if counts else None

    fullest = max(
        usages, key=lambda one: one.memory_peak_bytes / (one.memory_limit_bytes or 1), default=None
    )
    wait_ns = total("cpu_wait_ns")
    return {
        "cpu_wait_seconds": None if wait_ns is None else wait_ns / 1e9,
        "memory": {
            "peak_bytes": (fullest and fullest.memory_peak_bytes) or None,
            "limit_bytes": (fullest and fullest.memory_limit_bytes) or None,
            "oom_kills": total("oom_kills"),
        },
        "io": {n: total(n) for n in ("read_calls", "read_bytes", "write_calls", "write_bytes")},
    }


def _ipc(profile: Dataset, series: list[Series], records: list[JobRecord]) -> float | None:
    """Return the instructions per cycle: of all hosts' counts, or else of enough samples."""
    busy = [record for record in records if record.cycles or record.files != []]
    if busy and all(record.cycles and record.instructions for record in busy):
        return sum(one.instructions or 0 for one in busy) / sum(one.cycles or 0 for one in busy)
    samples: Counter[str] = Counter()
    events: Counter[str] = Counter()
    for one in series:
        samples[one.key.event] += one.histogram.samples
        events[one.key.event] += one.histogram.events
    enough = tuple(event for event in events if samples[event] >= MIN_SAMPLES and events[event])
    for numerator, metric, denominator in ratios_among(enough):
        if metric == "ipc" and not obstacle_to(profile.with_series(series), numerator, denominator):
            return events[numerator] / events[denominator]
    return None


def _top_functions(judged: Judged, verdict: Verdict) -> list[dict[str, Any]]:
    """Return the application's own functions. With stacks, each has the libraries that it calls."""
    sums = sum_by_label(
        (code.caller, seconds)
        for host in judged.hosts
        for code, seconds in host.by_code.items()
        if code.category not in host.waiting_categories
    )
    whole = verdict.allocation or verdict.used
    return [
        {
            "symbol": f.function,
            "image": f.image,
            "seconds": sums[f],
            "percent": 100 * sums[f] / whole,
        }
        for f in sorted(sums, key=lambda frame: (-sums[frame], frame.function))[:_TOP_FUNCTIONS]
        if sums[f] > verdict.used / 1000
    ]


def _lacks_caller(host: Host, code: Code) -> bool:
    return code.caller is None and code.category not in host.waiting_categories


def _notes(profile: Dataset, judged: Judged, verdict: Verdict) -> Iterator[str]:
    """Yield what the summary cannot know, and why."""
    if verdict.allocation is None:
        unknown = "so its allocation, idle time, memory and I/O calls are not known."
        if profile.coverage.partial_records:
            yield f"Only a part of the job is selected, {unknown}"
        elif judged.records:
            yield f"The samples are not those of the recorded command, {unknown}"
        else:
            yield (
                "There is no job record of these samples, as with imports and with stores of "
                f"format 1, {unknown}"
            )
    samples = max((host.samples for host in judged.hosts), default=0)
    if samples < MIN_SAMPLES:
        yield (
            f"There are too few samples to judge its code: {samples:,}, where {MIN_SAMPLES} are "
            "needed on a host."
        )
    elif verdict.seconds["unknown"] > verdict.used / 20:
        yield (
            f"{percent(verdict.seconds['unknown'], verdict.used)} of its CPU time has no samples "
            "in known code. They were filtered, lost or expired, sampling was paused, or "
            "other events had every hardware counter."
        )
    counters = profile.coverage.counters
    if counters["multiplexed"] or counters["multiplexed_flushes"]:
        yield "Events were multiplexed on its node, so its costs may be scaled estimates."
    ownerless = sum(host.seconds_of(partial(_lacks_caller, host)) for host in judged.hosts)
    if ownerless > verdict.used / 10 and has_stacks(profile.series):
        yield (
            f"{percent(ownerless, verdict.used)} of its CPU time counts for none of its functions: "
            "the stacks are truncated, or are those of a library's own threads."
        )
    in_mpi = verdict.seconds["mpi"] > THRESHOLDS["communication"] * verdict.used
    causes = {"oversubscribed", "communication", "rank-imbalance", "waiting"}
    if in_mpi and verdict.is_well_sampled and causes.isdisjoint(f.kind for f in verdict.findings):
        if any(node.ranks for node in judged.nodes.values()):
            yield "Its time in MPI has no one cause that the samples show: see --by rank,category."
        else:
            yield (
                "Its time in MPI may be communication, or waiting for a slower rank. "
                "Sampling with --separate rank tells them apart."
            )
    if any(record.missed_end for record in judged.records):
        yield "What was read does not reach the job's end, so its last part is missing."
    yield from (of_hosts := next((node.notes for node in judged.nodes.values() if node.notes), []))
    whole, spare = verdict.allocation or 0, sum(node.spare for node in judged.nodes.values())
    idle = whole - verdict.used - spare - sum(finding.seconds for finding in verdict.findings)
    if idle > max(whole / 4, 2 * (verdict.cpus or 0)) and not of_hosts:
        more = "host,time" if judged.hosts[1:] else "time"
        yield f"Another {percent(idle, whole)} was idle, for no one cause: see --by {more}."
