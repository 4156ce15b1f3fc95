"""Finds the archives that a scheduler's epilog has left for a job's owner."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection

from opanalysis.load.job_records import refuse_several_clusters
from opcore import jobs
from opcore.accounts import Account, find_account
from opcore.config import read_config
from opcore.errors import OpctlError, StoreError, UsageError
from opcore.locations import RECORD_DIR, session_directory
from opcore.settings import Settings

_SUFFIX = ".tar.zst"
CLUSTER_MARK = "@"


def archives_folder(template: str, uid: int, fallback: Account | None = None) -> str:
    """Return the folder of one user's jobs, from the setting `job_archives`.

    The `fallback` stands in for their account if the name service lacks it, or is slow.
    """

    def expand(match: re.Match[str]) -> str:
        if match[0] == "%U":
            return str(uid)
        spare = fallback and (fallback.home if match[0] == "~" else fallback.name)
        if account := find_account(uid, is_patient=not spare):
            return account.home if match[0] == "~" else account.name
        if spare:
            return spare
        raise OpctlError(
            f"uid {uid} has no account here, so {template} means nothing",
            hint="put %U, which stands for the uid, in the setting job_archives",
        )

    return re.sub("^~|%[uU]", expand, template)


def archives_by_job(
    job_ids: Collection[str], owners: Collection[int | None] = ()
) -> dict[str, list[str]]:
    """Return each job's archives. Fails for a job that has none, unless a store may have it."""
    template = _settings().job_archives
    folders = {job: _folders(template, job, owners) for job in sorted(job_ids)}
    found = {
        job: [path for folder, uid in listed for path in archives_in(folder, uid)]
        for job, listed in folders.items()
    }
    lacking = [job for job in found if not found[job]]
    is_recorded = os.path.isdir(RECORD_DIR) and len(lacking) == len(found)
    if lacking and not (is_recorded or os.path.exists(session_directory())):
        places = " or ".join(folder for folder, _ in folders[lacking[0]]) or template
        raise StoreError(
            f"job {lacking[0]} has no profile in {places}",
            hint="it is written there when the job ends; until then, ask for that job on "
            "one of its nodes. `opctl jobs` lists those that have one",
        )
    return found


def by_cluster(archives: list[str]) -> dict[str | None, list[str]]:
    """Group a job's archives by the cluster in their names."""
    groups: dict[str | None, list[str]] = defaultdict(list)
    for path in archives:
        _, mark, cluster = os.path.basename(path).removesuffix(_SUFFIX).rpartition(CLUSTER_MARK)
        groups[cluster if mark else None].append(path)
    return groups


def of_one_cluster(job: str, archives: list[str], wanted: str | None) -> list[str]:
    """Return the archives of the `wanted` cluster, or else of the only one, or of this machine's.

    Those that name no cluster are taken only where that leaves no doubt.
    """
    groups = by_cluster(archives)
    if wanted is None and len(groups) > 1 and (wanted := own_cluster() or "") not in groups:
        refuse_several_clusters(job, groups)
        wanted = next(filter(None, groups))
    return archives if wanted is None else groups.get(wanted) or groups.get(None, [])


def own_cluster() -> str | None:
    return jobs.local_cluster(_settings().cluster)


def archived_jobs(owners: Collection[int | None] = (), since_ns: int | None = None) -> list[str]:
    """Return the jobs that have archives, apart from those that had ended by `since_ns`."""
    listed = set()
    for top, uid in _tops(_settings().job_archives, owners):
        for name in filter(jobs.is_id, _names_in(top)):
            with contextlib.suppress(OSError):
                folder = f"{top}/{name}"
                is_late = since_ns is None or os.stat(folder).st_mtime_ns >= since_ns
                if is_late and not is_name_link(folder) and archives_in(folder, uid):
                    listed.add(name)
    return sorted(listed)


def is_name_link(path: str) -> bool:
    """Whether this is the link by which a job's folder goes under a name such as `4711_3`."""
    is_name = jobs.family_of(os.path.basename(path)) is not None
    return is_name and os.path.islink(path) and jobs.is_id(os.readlink(path))


def _settings() -> Settings:
    """Return the config file's settings, or the defaults if it is private or wrong."""
    with contextlib.suppress(UsageError):
        return Settings.parse(read_config(None))
    return Settings()


def _tops(template: str, owners: Collection[int | None]) -> list[tuple[str, int]]:
    """Return the folder of each owner's jobs, with their uid."""
    tops = []
    for uid in sorted(uid for uid in owners or [os.geteuid()] if uid is not None):
        with contextlib.suppress(OpctlError):  # No account.
            tops.append((archives_folder(template, uid), uid))
    return tops


def _folders(template: str, name: str, owners: Collection[int | None]) -> list[tuple[str, int]]:
    """Return each owner's folders for what this name selects, with their uid."""
    return [
        (f"{top}/{folder}", uid)
        for top, uid in _tops(template, owners)
        for folder in _folder_names(top, jobs.plain_id(name))
    ]


def _folder_names(top: str, name: str) -> list[str]:
    if jobs.is_family(name):
        names = [other for other in _names_in(top) if jobs.family_of(other) == name]
    elif jobs.is_id(name):
        names = [name if os.path.lexists(f"{top}/{name}") else jobs.job_of_step(name) or name]
    else:
        names = []
    # So that a job that is asked for by name and by number is read once.
    return [os.readlink(f"{top}/{one}") if is_name_link(f"{top}/{one}") else one for one in names]


def archives_in(folder: str, uid: int) -> list[str]:
    """Return the archives in a job's folder, and refuse any that is not this user's or root's."""
    paths = [f"{folder}/{name}" for name in _names_in(folder) if name.endswith(_SUFFIX)]
    # In a shared folder such as /scratch, someone else may have taken the name first.
    for path in [folder, *paths] if paths else ():
        with contextlib.suppress(OSError):
            if (owner := os.stat(path).st_uid) not in (0, uid):
                raise StoreError(
                    f"{path} belongs to uid {owner}, so the job did not leave it",
                    hint="have it removed; to read it all the same, give it with --archive",
                )
    return paths


def _names_in(folder: str) -> list[str]:
    """List a folder, without the temporary files, whose names begin with a dot."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    except OSError as error:
        raise StoreError(
            f"cannot list {folder}: {error.strerror}", hint="see to that file system"
        ) from error
