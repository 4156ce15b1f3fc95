"""Reads what only a job's own processes know: the name that users give it, and its owner's account.

All but the credentials are the process's own claim. None of it decides whose a sample or a record
is, and the rest of the environment is discarded.
"""

import re
from typing import Any

from opcollect import procfs
from opcore import proc
from opcore.units import SECOND_NS

_MAX_GROUPS = 1024
_NUMBER = rb"\d{1,10}"


def read_facts(pid: int, job: str, owner: int) -> dict[str, Any]:
    """Return fields of the job's record, from one of its owner's processes. Raises OSError."""
    # Until its exec, a task has the environment of the scheduler's daemon.
    if not procfs.has_called_exec(pid) or (environment := proc.environment(pid)) is None:
        raise ProcessLookupError(pid)
    # The epilog takes on these IDs, and the process may since have run a setuid or setgid program.
    status = proc.status_fields(pid)
    if set(map(int, status[b"Uid"])) != {owner}:
        raise ProcessLookupError(pid)
    real_gid, groups = int(status[b"Gid"][0]), list(map(int, status[b"Groups"][:_MAX_GROUPS]))
    return facts_in(environment, job) | {"gid": real_gid, "groups": groups}


def facts_in(environment: bytes, job: str) -> dict[str, Any]:
    """Return the fields that an environment gives for the job with this ID."""
    entries, number = b"\0" + environment, job.partition(".")[0].encode()
    started = _value(entries, b"SLURM_JOB_START_TIME", rb"[1-8]\d{9}")
    is_slurm = _value(entries, b"SLURM_JOB_ID") is not None
    name = _component(entries, number) or _task(entries, number)
    facts = {
        "name": name and name.decode(),
        "run_start_ns": started and int(started) * SECOND_NS,
        "restarts": int(_value(entries, b"SLURM_RESTART_COUNT") or 0) if is_slurm else None,
        "home": _value(entries, b"HOME", rb"/[^\0]{0,1023}"),
        "user_name": _value(entries, b"SLURM_JOB_USER|LOGNAME|USER", rb"\w[\w.@$-]{0,255}"),
    }
    return {field: fact for field, fact in facts.items() if fact is not None}


def _value(entries: bytes, name: bytes, form: bytes = _NUMBER) -> bytes | None:
    match = re.search(rb"\0(?:%b)=(%b)\0" % (name, form), entries)
    return match and match[1]


def _component(entries: bytes, number: bytes) -> bytes | None:
    """Return a name like `4711+1`, if the job is a component of a heterogeneous one."""
    listed = re.findall(rb"\0SLURM_JOB_ID_(?:HET|PACK)_GROUP_(\d{1,3})=(%b)\b" % _NUMBER, entries)
    offsets, leader = {job: offset for offset, job in listed}, dict(listed).get(b"0")
    return b"%b+%b" % (leader, offsets[number]) if leader and number in offsets else None


def _task(entries: bytes, number: bytes) -> bytes | None:
    """Return a name like Slurm's `4711_3` or PBS's `815[3]`, if the job is a task of an array."""
    if task := _value(entries, b"PBS_JOBID", re.escape(number) + rb"\[\d{1,10}\](?:\.[^\0]*)?"):
        return task.partition(b".")[0]
    array, index = _value(entries, b"SLURM_ARRAY_JOB_ID"), _value(entries, b"SLURM_ARRAY_TASK_ID")
    if array and index and _value(entries, b"SLURM_JOB_ID") == number:
        return b"%b_%b" % (array, index)
    return None
