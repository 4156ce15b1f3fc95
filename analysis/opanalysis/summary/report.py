"""The summary of one job or recording, as `opctl summary --json` prints it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.dimensions import user_name
from opanalysis.hosts import in_order
from opanalysis.load.job_records import outcome
from opanalysis.reports.rows import Report
from opanalysis.summary import ranks
from opanalysis.summary.findings import THRESHOLDS, percent
from opanalysis.summary.host import MIN_SAMPLES
from opanalysis.summary.node import MIN_ELAPSED_SECONDS
from opanalysis.summary.partial import PartialSummary, partial_summary
from opanalysis.summary.sums import added
from opanalysis.summary.usage import usage_of
from opanalysis.summary.verdict import Verdict
from opanalysis.times import format_utc
from opanalysis.warning_list import without_images
from opcore.store.job_record import JobRecord

_TOP_FUNCTIONS = 5


def summarise(profile: Dataset, place: Sequence[str] = ()) -> Report:
    """`place` has the options by which the commands in the advice find the same samples."""
    return complete(partial_summary(profile), place)


def complete(job: PartialSummary, place: Sequence[str] = ()) -> Report:
    """Return the summary, once all of a job's hosts have been added up."""
    verdict = Verdict({name: host.verdict for name, host in job.hosts.items()}, job.judged_records)
    is_recording = any(record.job is None for record in job.records)
    selection = [*place, *(("--job", job.job) if job.job and not is_recording else ())]
    evidence = {name: host.ranks for name, host in job.hosts.items()}
    findings = [
        ranks.describe(one, verdict.ranks, evidence) if verdict.ranks and not one.text else one
        for one in verdict.findings
    ]
    functions = _top_functions(job, verdict)
    shown = {function["image"] for function in functions}
    return {
        "job": job.job,
        "job_id": job.job_id,
        **verdict.figures(),
        "findings": [finding.describe(selection) for finding in findings],
        **_identity(job),
        "app": verdict.top_app()[0],
        "samples": verdict.samples,
        "has_enough_samples": verdict.is_well_sampled,
        **_totals(job),
        "ipc": _ipc(job),
        "functions": functions,
        "notes": list(dict.fromkeys(_notes(job, verdict))),
        "warnings": list(without_images(job.warnings, job.images - shown if shown else ())),
    }


def _identity(job: PartialSummary) -> dict[str, Any]:
    records = job.records
    owners = [record.owner for record in records] + job.owners
    uid = next(filter(None, owners), next(iter(owners), None))
    last = max(records, key=lambda record: record.end_ns, default=None)
    return {
        "cluster": next((record.cluster for record in records if record.cluster), None),
        "user": user_name(uid),
        "uid": uid,
        "hosts": in_order(filter(None, job.hosts)),
        **outcome(records),
        "start": format_utc(min(record.start_ns for record in records)) if last else None,
        "end": format_utc(last.end_ns) if last else None,
        "is_running": bool(last.is_running) if last else None,
    }


def _totals(job: PartialSummary) -> dict[str, Any]:
    """Return the kernel's totals. Memory is that of the host that came nearest to its limit."""
    by_host: dict[str, list[JobRecord]] = defaultdict(list)
    for record in job.judged_records:
        by_host[record.host].append(record)
    usages = list(filter(None, (usage_of(by_host[host]) for host in sorted(by_host))))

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


def _ipc(job: PartialSummary) -> float | None:
    """Return the instructions per cycle: of all hosts' counts, or else of enough samples."""
    busy = [record for record in job.judged_records if record.cycles or record.files != []]
    if busy and all(record.cycles and record.instructions for record in busy):
        return sum(one.instructions or 0 for one in busy) / sum(one.cycles or 0 for one in busy)
    return job.ipc_events and job.ipc_events[0] / job.ipc_events[1]


def _top_functions(job: PartialSummary, verdict: Verdict) -> list[dict[str, Any]]:
    """Return the application's own functions. With stacks, each has the libraries that it calls."""
    sums = added(host.functions for host in job.hosts.values())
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


def _notes(job: PartialSummary, verdict: Verdict) -> Iterator[str]:
    """Yield what the summary cannot know, and why."""
    nodes = [host.verdict for host in job.hosts.values()]
    if verdict.allocation is None:
        unknown = "so its allocation, idle time, memory and I/O calls are not known."
        if job.is_partly_selected:
            yield f"Only a part of the job is selected, {unknown}"
        elif job.judged_records:
            yield f"The samples are not those of the recorded command, {unknown}"
        else:
            yield (
                "There is no job record of these samples, as with imports and with stores of "
                f"format 1, {unknown}"
            )
    samples = max((host.samples for host in job.hosts.values()), default=0)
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
    if (
        verdict.allocation
        and samples >= MIN_SAMPLES
        and (verdict.elapsed or 0) < MIN_ELAPSED_SECONDS
    ):
        yield f"It ran for under {MIN_ELAPSED_SECONDS} s, so its cores and threads are not judged."
    if job.is_multiplexed:
        yield "Events were multiplexed on its node, so its costs may be scaled estimates."
    ownerless = sum(host.without_caller for host in job.hosts.values())
    if ownerless > verdict.used / 10:
        yield (
            f"{percent(ownerless, verdict.used)} of its CPU time counts for none of its functions: "
            "the stacks are truncated, or are those of a library's own threads."
        )
    in_mpi = verdict.seconds["mpi"] > THRESHOLDS["communication"] * verdict.used
    causes = {"oversubscribed", "communication", "rank-imbalance", "waiting"}
    if in_mpi and verdict.is_well_sampled and causes.isdisjoint(f.kind for f in verdict.findings):
        if any(node.ranks for node in nodes):
            yield "Its time in MPI has no one cause that the samples show: see --by rank,category."
        else:
            yield (
                "Its time in MPI may be communication, or waiting for a slower rank. "
                "Sampling with --separate rank tells them apart."
            )
    if any(record.missed_end for record in job.judged_records):
        yield "What was read does not reach the job's end, so its last part is missing."
    yield from (of_hosts := next((node.notes for node in nodes if node.notes), []))
    whole, spare = verdict.allocation or 0, sum(node.spare for node in nodes)
    idle = whole - verdict.used - spare - sum(finding.seconds for finding in verdict.findings)
    if idle > max(whole / 4, 2 * (verdict.cpus or 0)) and not of_hosts:
        more = "host,time" if nodes[1:] else "time"
        yield f"Another {percent(idle, whole)} was idle, for no one cause: see --by {more}."
