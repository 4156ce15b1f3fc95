"""Batch jobs: which one a cgroup belongs to, and where the profiles of finished ones lie."""

import functools
import os
import pwd
import re

from opcore.errors import OpctlError, UsageError

# Each is matched from the root of the hierarchy, where only root can make folders.
_SCHEDULERS = (
    # Slurm under cgroup v2, by number or by SLUID, and under v1.
    r"/system\.slice/(?:[^/]+_)?slurmstepd\.scope/job_(\d+)",
    r"/system\.slice/(?:[^/]+_)?slurmstepd\.scope/(s[0-9A-Z]{13})",
    r"/slurm(?:_[^/]+)?/uid_\d+/job_(\d+)",
    # PBS under v2; PBS and Torque under v1, where the server's name follows.
    r"/pbs_jobs\.service/jobs/(\d+(?:\.\d+)?)",
    r"/(?:pbs_jobs\.service/jobid|pbspro\.service/jobid|pbspro|torque)/(\d+(?:\[\d+\])?)\.[^/]+",
    r"/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)\.[^/]+",
)
# systemd hands these to their user, who may then call a cgroup anything.
_USERS_OWN = re.compile(r"/user@\d+\.service/")
# An ID becomes the name of a folder.
_ID = re.compile(r"\w[\w.+\[\]-]{0,63}", re.ASCII)


@functools.lru_cache(maxsize=4096)
def job_of(cgroup: str, patterns: tuple[str, ...] = ()) -> str | None:
    """Return the ID of the job that a cgroup is in, if any. A site's `patterns` come first."""
    if delegated := _USERS_OWN.search(cgroup):
        cgroup = cgroup[: delegated.end() - 1]
    # The outermost folder decides, since a job's owner may be able to make folders inside it.
    for slash in re.finditer("/", cgroup[1:] + "/"):
        for pattern in (*patterns, *_SCHEDULERS):
            match = re.fullmatch(pattern, cgroup[: slash.end()], re.ASCII)
            if match and _ID.fullmatch(match[1] or ""):
                return match[1]
    return None


def check_id(job: object) -> str:
    """Return a job ID as text, or raise UsageError if it is not one."""
    if isinstance(job, bool) or not isinstance(job, str | int) or not _ID.fullmatch(str(job)):
        raise UsageError(
            f"{str(job)[:80]!r} is not a job ID", hint="give one as `opctl jobs` shows, like 4711"
        )
    return str(job)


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


def check_archive_template(template: object) -> str:
    """Return a value of the setting `job_archives`, or raise UsageError."""
    if not (
        isinstance(template, str)
        and "\0" not in template
        and (template.startswith("~/") or re.match(r"/.*%[uU]", template))
    ):
        raise UsageError(
            f"{template!r} is not a folder of each user's own",
            hint="begin it with ~/, or give a full path with %u for the name or %U for the uid",
        )
    return template


def archive_folder(template: str, uid: int, job: str) -> str:
    """Return the folder for the archives of one user's job, from the setting `job_archives`."""

    def expand(match: re.Match[str]) -> str:
        if match[0] == "%U":
            return str(uid)
        try:
            account = pwd.getpwuid(uid)
        except KeyError:
            raise OpctlError(
                f"uid {uid} has no account here, so {template} means nothing",
                hint="put %U, which stands for the uid, in the setting job_archives",
            ) from None
        return account.pw_dir if match[0] == "~" else account.pw_name

    return os.path.join(re.sub("^~|%[uU]", expand, template), check_id(job))
