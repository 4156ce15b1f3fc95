"""Batch jobs: which one a cgroup belongs to, and where the profiles of finished ones lie."""

import contextlib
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
    r"/(?:pbs_jobs|pbspro)\.service/jobid/(\d+(?:\[\d+\])?)\.[^/]+",
    r"/(?:pbspro|torque)/(\d+(?:\[\d+\])?)\.[^/]+",
    r"/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)\.[^/]+",
)
# systemd hands these to their user, who may then call a cgroup anything.
_USERS_OWN = re.compile(r"/user@\d+\.service/")
# An ID becomes the name of a folder.
_ID = re.compile(r"\w[\w.+\[\]-]{0,63}", re.ASCII)
_CLUSTER = re.compile(r"\w[\w-]{0,63}", re.ASCII)
# The second is where slurmd puts it when it runs "configless".
_SLURM_CONFIGS = "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"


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


def may_hold_jobs(cgroup: str, patterns: tuple[str, ...] = ()) -> bool:
    """Whether a job's cgroup could lie below this one, which is itself in no job."""
    if _USERS_OWN.search(cgroup + "/") or job_of(cgroup, patterns):
        return False
    return cgroup == "/" or any(one.fullmatch(cgroup) for one in _ancestors(patterns))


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


def local_cluster(setting: str = "auto") -> str | None:
    """Return the name of this machine's cluster: the setting, or else what Slurm calls it."""
    if setting != "auto":
        return None if setting == "none" else setting
    names = [os.environ.get("SLURM_CLUSTER_NAME", "")]
    for path in filter(None, (os.environ.get("SLURM_CONF"), *_SLURM_CONFIGS)):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            names += re.findall(r"(?im)^[^#\n]*\bClusterName\s*=\s*\"?([^\s#\"]+)", file.read())
    return next((name.lower() for name in names if _CLUSTER.fullmatch(name)), None)


def check_cluster(name: object) -> str:
    """Return a cluster's name in lower case, as Slurm has it, or raise UsageError."""
    if not isinstance(name, str) or not _CLUSTER.fullmatch(name):
        raise UsageError(
            f"{str(name)[:80]!r} is not a cluster's name",
            hint="use up to 64 letters, digits, _ and -, as in Slurm's ClusterName",
        )
    return name.lower()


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
