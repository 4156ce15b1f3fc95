"""Batch jobs: their IDs and names, their cluster, and the settings that concern them."""

import contextlib
import os
import re

from opcore.errors import UsageError

# An ID becomes the name of a folder.
_ID = re.compile(r"\w[\w.+\[\]-]{0,63}", re.ASCII)
_STEP = re.compile(r"(.+)\.(?:\d+(?:\+\d+)?|batch|extern|interactive)", re.ASCII)
_CLUSTER = re.compile(r"\w[\w-]{0,63}", re.ASCII)
# The second is where slurmd puts it when it runs "configless".
_SLURM_CONFIGS = "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"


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


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def plain_id(typed: str) -> str:
    """Return an ID in ASCII. Flux prints its own with a hooked f, and takes either."""
    return typed.replace("\N{LATIN SMALL LETTER F WITH HOOK}", "f")


def check_id(job: object) -> str:
    """Return a job ID as text, or raise UsageError if it is not one."""
    if isinstance(job, bool) or not isinstance(job, str | int) or not is_id(plain_id(str(job))):
        raise UsageError(
            f"{str(job)[:80]!r} is not a job ID", hint="give one as `opctl jobs` shows, like 4711"
        )
    return plain_id(str(job))


def job_of_step(name: str) -> str | None:
    """Return the job, if the name has the form of one of its steps, such as `4711.0`."""
    match = _STEP.fullmatch(name)
    return match and match[1]


def family_of(name: str) -> str | None:
    """Return what selects all the tasks of the array, or all the components, that `name` is of."""
    match = re.fullmatch(r"(\d+)(?:([_+])\d+|\[\d+\])", name, re.ASCII)
    return match and match[1] + (f"{match[2]}*" if match[2] else "[]")


def is_family(name: str) -> bool:
    return bool(re.fullmatch(r"\d+(?:[_+]\*|\[\])", name, re.ASCII))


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
