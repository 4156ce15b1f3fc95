"""Finds the number of a job whose cgroup Slurm has named by SLUID, as it does from 26.05 on."""

import contextlib
import os
import re
import threading
from collections.abc import Iterable

from opcollect import procfs
from opcore.schedulers import is_sluid

# The hooks leave a file here for each SLUID, with the number in it. Only root can.
NOTES = "/run/opctl-slurm"
_TITLE = re.compile(rb"slurmstepd\S* \[(\d{1,10})\.")
_MAX_REMEMBERED = 4096

_lock = threading.Lock()
_numbers: dict[str, str] = {}  # The one that was used last is at the end.


def number_of(job: str) -> str:
    """Return the number for a SLUID, if it is known, and any other ID as it is. It cannot hang."""
    if not is_sluid(job):
        return job
    if number := _numbers.get(job) or _from_hooks(job) or _from_own_environment(job):
        _remember(job, number)
    return number or job


def learn(job: str, pids: Iterable[int]) -> str:
    """Do as `number_of`, and failing that read the title of a slurmstepd among these processes."""
    for pid in pids if is_sluid(number_of(job)) else ():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            # Any process can take such a title, but only Slurm's has root as its real uid.
            if procfs.read_uids(pid)[0] == 0 and (title := _TITLE.match(file.read(64))):
                _remember(job, title[1].decode())
                break
    return number_of(job)


def _from_hooks(sluid: str) -> str | None:
    with contextlib.suppress(OSError), open(f"{NOTES}/{sluid}", "rb") as file:
        return _number(file.read(64).decode("latin-1").strip())
    return None


def _from_own_environment(sluid: str) -> str | None:
    """Return the number of the job that this process is in, as the daemon of a recording may be."""
    is_own = os.environ.get("SLURM_JOB_SLUID") == sluid
    return _number(os.environ.get("SLURM_JOB_ID", "")) if is_own else None


def _number(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9]{1,10}", text) else None


def _remember(sluid: str, number: str) -> None:
    with _lock:
        _numbers.pop(sluid, None)
        _numbers[sluid] = number
        if len(_numbers) > _MAX_REMEMBERED:
            del _numbers[next(iter(_numbers))]
