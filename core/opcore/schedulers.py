"""Where batch schedulers put their jobs' cgroups, and which job and step a cgroup belongs to."""

import contextlib
import functools
import os
import re

from opcore.errors import UsageError
from opcore.jobs import is_id

_SLUID = r"s[0-9A-Z]{13}"
# Each is matched from the root of the hierarchy, where only root can make folders.
_SCHEDULERS = (
    # Slurm under cgroup v2, in any slice, by number or by SLUID; and under v1.
    *(
        r"/[^/]+\.slice" * depth + rf"/(?:[^/]+_)?slurmstepd\.scope/{job}"
        for depth in (1, 2)
        for job in (r"job_(\d+)", f"({_SLUID})")
    ),
    r"/slurm(?:_[^/]+)?/uid_\d+/job_(\d+)",
    # PBS under v2, where only the tasks of an array have another suffix than 1.
    r"/pbs_jobs\.service/jobs/(\d+)(?:\.1)?",
    r"/pbs_jobs\.service/jobs/(\d+\.\d+)",
    # PBS 19, which escapes the ID as systemd does; other PBS and Torque under v1.
    r"/pbspro\.slice/pbspro-(\d+(?:\\x5b\d+\\x5d)?)\.[^/]+\.slice",
    r"/(?:pbs_jobs|pbspro)\.service/jobid/(\d+(?:\[\d+\])?)\.[^/]+",
    r"/(?:pbspro|torque)/(\d+(?:\[\d+\])?)\.[^/]+",
    r"/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)\.[^/]+",
    # Flux, under the systemd of its own account. That has an app.slice from version 247 on.
    *(
        rf"/user\.slice/user-\d+\.slice/user@\d+\.service{inner}/(?:imp-)?shell-\d+-(f\w+)\.service"
        for inner in ("", r"/app\.slice")
    ),
)
# systemd hands these to their user, who may then call a cgroup anything.
_DELEGATED = re.compile(r"/user@(\d+)\.service(?=/|$)")
# flux.service has systemd make this folder, for the account that the service runs as.
_FLUX_FOLDER = "/run/flux"
_OF_SYSTEM_ACCOUNT = re.compile(r"/user\.slice/[^/]+/user@\d{1,3}\.service(?:/app\.slice)?")
_STEP = re.compile(r"(?:/job_\d+|/" + _SLUID + r")/step_([\w+]+)(?:/|$)", re.ASCII)


@functools.lru_cache(maxsize=4096)
def job_of(cgroup: str, patterns: tuple[str, ...] = ()) -> str | None:
    """Return the ID that a cgroup's path gives its job, if any. A site's `patterns` come first."""
    cgroup = _trusted_part(cgroup, patterns)
    # The outermost folder decides, since a job's owner may be able to make folders inside it.
    for slash in re.finditer("/", cgroup[1:] + "/"):
        for pattern in (*patterns, *_SCHEDULERS):
            match = re.fullmatch(pattern, cgroup[: slash.end()], re.ASCII)
            name = (match and match[1]) or ""
            if is_id(name := name.replace(r"\x5b", "[").replace(r"\x5d", "]")):
                return name
    return None


@functools.lru_cache(maxsize=4096)
def step_of(cgroup: str) -> str | None:
    """Return the Slurm step that a cgroup is in, such as `0`, `batch` or `extern`."""
    match = _STEP.search(cgroup)
    return match and match[1]


def is_sluid(job: str) -> bool:
    return bool(re.fullmatch(_SLUID, job))


def scheduler_uid(cgroup: str) -> int:
    """Return the account under which the scheduler makes this job's cgroup and runs its helpers."""
    delegated = _DELEGATED.search(cgroup)
    return int(delegated[1]) if delegated else 0


def may_hold_jobs(cgroup: str, patterns: tuple[str, ...] = ()) -> bool:
    """Whether a job's cgroup could lie below this one, which is itself in no job."""
    # Flux's systemd may be running before Flux is, so those of all system accounts are watched.
    is_trusted = _trusted_part(cgroup + "/", patterns).endswith("/")
    if not (is_trusted or _OF_SYSTEM_ACCOUNT.fullmatch(cgroup)) or job_of(cgroup, patterns):
        return False
    return cgroup == "/" or any(one.fullmatch(cgroup) for one in _ancestors(patterns))


def _trusted_part(cgroup: str, patterns: tuple[str, ...]) -> str:
    """Cut a path at a user's systemd, unless that is Flux's or a site's pattern spells it out."""
    if not (delegated := _DELEGATED.search(cgroup)):
        return cgroup
    uid = int(delegated[1])
    is_named = any(re.search(rf"/user\\?@{uid}\\?\.service/", pattern) for pattern in patterns)
    return cgroup if is_named or _runs_flux(uid) else cgroup[: delegated.end()]


def _runs_flux(uid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.lstat(_FLUX_FOLDER).st_uid == uid
    return False


@functools.cache
def _ancestors(patterns: tuple[str, ...]) -> list[re.Pattern[str]]:
    """Return expressions for the cgroups above a job's: each pattern, up to each of its slashes."""
    found = set()
    for pattern in (*patterns, *_SCHEDULERS):
        head = ""
        for part in re.findall(r"/(?:\\.|\[\^?.[^\]]*\]|[^/])*", pattern):
            if not _is_one_name(part):
                found.add(f"{head}/.*")
                break
            found.add(head := head + part)
    return [re.compile(expression, re.ASCII) for expression in sorted(found)]


def _is_one_name(part: str) -> bool:
    """Whether a part of a pattern, from one slash to the next, matches just one folder's name."""
    try:
        re.compile(part)
    except re.error:  # A group goes on past the next slash.
        return False
    return not re.search(r"(?<!\\)\.[*+{]|\\[SDW]|\[\^(?!/)", part)


def check_pattern(pattern: str) -> str:
    """Return a value of the setting `job_pattern`, or raise UsageError."""
    hint = r"match the job's cgroup from its first slash, with the ID in brackets: /batch/job-(\d+)"
    try:
        groups = re.compile(pattern, re.ASCII).groups
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}", hint) from None
    if not pattern.removeprefix("^").startswith("/"):
        raise UsageError(f"{pattern!r} does not begin with a slash", hint)
    if groups != 1:
        raise UsageError(f"{pattern!r} has {groups} capturing groups, not 1", hint)
    return pattern
