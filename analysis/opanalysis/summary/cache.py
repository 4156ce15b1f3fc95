"""Keeps each node's partial summary beside its archive of a job.

The epilog on each node writes one, so the summary of a thousand nodes needs none of their samples.
A file is only a cache. Unless the archive, the release and the category rules are those that it was
made from, that node is judged again. An empty file says that the epilog had nothing to cache.
"""

import functools
import heapq
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgpack

from opanalysis.aggregate import Frame
from opanalysis.archives.handover import PARTIAL_SUFFIX
from opanalysis.category_rules import rule_files, rules
from opanalysis.load.job_archives import archives_by_job, of_one_cluster
from opanalysis.load.job_inventory import take_inventories
from opanalysis.load.job_names import warnings_of
from opanalysis.load.job_records import distinct, runs_of
from opanalysis.load.reused_ids import jobs_of
from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source
from opanalysis.progress import steps
from opanalysis.summary.findings import Finding
from opanalysis.summary.node import NodeVerdict, amount
from opanalysis.summary.partial import HostSums, PartialSummary, merged
from opanalysis.summary.ranks import RankEvidence
from opanalysis.summary.report import complete
from opcore import VERSION
from opcore.digest import sha256_hex
from opcore.locations import session_directory
from opcore.store.job_record import JobRecord

# Of each host. What a function can lose by this is under 1% of that host's time.
_MOST_FUNCTIONS = 100
_MAX_BYTES = 4 << 20
_ADVISED_COMMANDS = "report", "annotate", "summary"
# For so few hosts it is worth reading the samples, in case this machine has more debug files.
_FEW_HOSTS = 4
_UNNAMED = re.compile(r"\+0x[0-9a-f]+$")
_DAMAGE = OSError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError

# Judges one archive from its samples.
JudgeArchive = Callable[[str], PartialSummary]


@functools.cache
def fingerprint() -> str:
    """Return a digest of what a verdict depends on, apart from the samples."""
    rules()  # It says what is wrong with a file.
    return sha256_hex([VERSION.encode(), *(Path(path).read_bytes() for path in rule_files())])


def encode(part: PartialSummary, archive: str) -> bytes:
    """Return the file's content, which is empty unless the archive holds one run on one host."""
    if not _is_of_one_host(part):
        return b""
    ((verdict, samples, functions, without_caller, ranks),) = part.hosts.values()
    content = {
        "verdict": verdict.encode(),
        "words": [finding[2:] for finding in verdict.findings],
        "notes": verdict.notes,
        "samples": samples,
        "functions": _rows(functions),
        "without_caller": without_caller,
        "ranks": ranks and [_rows(one) if isinstance(one, dict) else one for one in ranks],
        "ipc_events": part.ipc_events,
        "is_multiplexed": part.is_multiplexed,
        "warnings": part.warnings,
        "images": sorted(part.images),
    }
    fields = _stamp(archive), part.judged_records[0].encode(), json.dumps(content)
    return bytes(msgpack.packb(fields, unicode_errors="surrogateescape"))


def of_job(selection: Selection, judge: JudgeArchive) -> PartialSummary | None:
    """Return the summary of the one whole job that is selected, if its archives have it all."""
    (name,) = map(str, selection.values["job"])
    archives = archives_by_job([name], selection.owners)[name]
    archives = of_one_cluster(name, archives, selection.cluster)
    job = of_archives(archives, judge) if any(map(is_judged, archives)) else None
    if job is None or not job.job_id or name not in (job.job, job.job_id):
        return None
    if os.path.isdir(store := session_directory()):  # It may have come back to this node.
        by_id = selection._replace(values={"job": {job.job_id}})
        (inventory,) = take_inventories([Source(store, False)], [], by_id)
        records = distinct([*job.records, *inventory.records])
        if len(records) > len(job.records) or any(record.is_running for record in records):
            return None
    if any(_UNNAMED.search(one["symbol"]) for one in complete(job)["functions"]):
        if len(job.hosts) <= _FEW_HOSTS:
            return None
        job.warnings.append(
            "functions have the names that the job's nodes could find; to use this machine's debug "
            "files, add --debug-dir DIR, which has every node's samples read"
        )
    typed = selection._replace(job_names={name: {job.job_id}})
    job.warnings.extend(warnings_of(typed, {job.job_id: job.job or name}))
    return job


def is_judged(archive: str) -> bool:
    """Whether an epilog has finished with this archive."""
    return os.path.lexists(archive + PARTIAL_SUFFIX)


def of_archives(archives: list[str], judge: JudgeArchive) -> PartialSummary | None:
    """Add up the archives' partial summaries. Return None unless they are of one run of a job."""
    fingerprint()  # An error in the rules is not the cache's.
    parts = []
    for archive in steps(archives, "Reading the nodes' summaries"):
        if not _is_of_one_host(part := _cached(archive) or judge(archive)):
            return None
        parts.append(part)
    records = [part.records[0] for part in parts]
    hosts, ids = {record.host for record in records}, {record.job for record in records}
    if len(hosts) < len(records) or len(ids) != 1 or jobs_of(records)[1:] or runs_of(records)[1:]:
        return None
    try:
        complete(job := merged(parts))  # Each field may be sound, and yet contradict another.
    except _DAMAGE:
        return None
    return job


def _is_of_one_host(part: PartialSummary) -> bool:
    return len(part.judged_records) == len(part.hosts) == 1


def _cached(archive: str) -> PartialSummary | None:
    try:
        return _read(archive)
    except _DAMAGE:
        return None


def _stamp(archive: str) -> list[object]:
    status = os.stat(archive)
    return [fingerprint(), status.st_size, status.st_mtime_ns]


def _read(archive: str) -> PartialSummary:
    """Check every field, since an administrator may be reading a user's files."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with open(os.open(archive + PARTIAL_SUFFIX, flags), "rb") as file:
        data = file.read(_MAX_BYTES)
    stamp, fields, text = msgpack.unpackb(data, unicode_errors="surrogateescape")
    if stamp != _stamp(archive):
        raise ValueError("it is out of date")
    record, content = JobRecord.decode(dict(fields)), json.loads(text)
    host = HostSums(
        _verdict(content),
        int(amount(content["samples"])),
        _functions(content["functions"]),
        amount(content["without_caller"]),
        _ranks(*content["ranks"]) if content["ranks"] else None,
    )
    if len({one and (one.app, one.busiest) for one in (host.ranks, host.verdict.ranks)}) > 1:
        raise ValueError("its ranks disagree")
    instructions, cycles = map(int, map(amount, content["ipc_events"] or (0, 0)))
    return PartialSummary(
        record.job,
        record.job,
        {record.host: host},
        [record],
        [record],
        [record.owner],
        (instructions, cycles) if cycles else None,
        False,
        bool(content["is_multiplexed"]),
        list(map(str, content["warnings"])),
        set(map(str, content["images"])),
    )


def _verdict(content: dict[str, Any]) -> NodeVerdict:
    if (verdict := NodeVerdict.decode(content["verdict"])) is None:
        raise ValueError("its verdict is damaged")
    pairs = zip(verdict.findings, content["words"], strict=True)
    findings = [
        Finding(*one[:2], str(text), str(advice), dict(evidence), (str(name), *map(str, words)))
        for one, (text, advice, evidence, (name, *words)) in pairs
    ]
    if any(finding.command[0] not in _ADVISED_COMMANDS for finding in findings):
        raise ValueError("it advises another command")
    return verdict._replace(findings=findings, notes=list(map(str, content["notes"])))


def _ranks(*fields: Any) -> RankEvidence:
    app, work, busiest, busiest_work, mpi, least_busy, least_seconds = fields
    return RankEvidence(
        str(app),
        _functions(work),
        int(busiest),
        _functions(busiest_work),
        _functions(mpi),
        int(least_busy),
        amount(least_seconds),
    )


def _rows(functions: dict[Frame, float]) -> list[tuple[str, str, float]]:
    largest = heapq.nlargest(_MOST_FUNCTIONS, functions, key=functions.__getitem__)
    return [(frame.function, frame.image, functions[frame]) for frame in largest]


def _functions(rows: Iterable[Any]) -> dict[Frame, float]:
    return {Frame(str(name), str(image)): amount(seconds) for name, image, seconds in rows}
