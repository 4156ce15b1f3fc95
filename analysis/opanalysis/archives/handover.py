"""Writes a job's archive, which root has made, into its owner's folder with their rights."""

import contextlib
import os
import pwd
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterable
from typing import BinaryIO, NamedTuple

from opanalysis.archives.writing import TAR_SUFFIX
from opanalysis.load.job_archives import CLUSTER_MARK, is_name_link
from opcore.accounts import Account
from opcore.atomic import replacing_at
from opcore.errors import StoreError
from opcore.proc import Credentials
from opcore.store.folder import store_errors
from opcore.store.job_record import JobRecord

REPLACED_SUFFIX = ".replaced"
PARTIAL_SUFFIX = ".summary"  # After an archive's name, for the summary of its node alone.
_NO_GROUP = 65534
_HINT = "the setting job_archives must name a folder that each user may make, or owns"


class JobArchive(NamedTuple):
    """An archive with a node's samples of a job, from the second `since` until it was written."""

    name: str
    since: int | None
    written_ns: int


def archive_name(host: str, since: int | None, cluster: str | None) -> str:
    """Return an archive's name. It has the start, since a requeued job may return to the node."""
    return host + ("" if since is None else f".{since}") + _mark(cluster) + TAR_SUFFIX


def summary_name(cluster: str | None) -> str:
    return f"summary{_mark(cluster)}.txt"


def is_summary(name: str) -> bool:
    if name.endswith(TAR_SUFFIX + PARTIAL_SUFFIX):
        return True
    return bool(re.fullmatch(rf"summary(?:{CLUSTER_MARK}[\w-]+)?\.txt", name))


def _mark(cluster: str | None) -> str:
    return CLUSTER_MARK + cluster if cluster else ""


def earlier_archives(
    owner: Credentials, folder: str, host: str, cluster: str | None
) -> list[JobArchive]:
    """Return this host's archives of a job, latest first.

    It looks with the user's rights, and only at names and times.
    """
    ending = re.escape(_mark(cluster) + TAR_SUFFIX)
    pattern = re.compile(rf"{re.escape(host)}(?:\.([0-9]{{1,10}}))?{ending}")
    found = []
    own_gid, own_groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(owner.groups)
        os.setegid(owner.gid)
        os.seteuid(owner.uid)
        with contextlib.suppress(OSError):  # The write that follows reports the error.
            for match in filter(None, map(pattern.fullmatch, os.listdir(folder))):
                written_ns = os.lstat(f"{folder}/{match[0]}").st_mtime_ns
                found.append(JobArchive(match[0], int(match[1]) if match[1] else None, written_ns))
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        os.setgroups(own_groups)
    return sorted(found, key=lambda archive: -archive.written_ns)


def drop_privileges(owner: Credentials) -> None:
    """Become the user for good. Their rights limit what follows, and NFS does not squash them."""
    uid, gid, groups = owner
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    os.umask(0o077)


def credentials_of(uid: int, records: Iterable[JobRecord]) -> Credentials:
    """Return those that the user's processes had, as the latest of their records says.

    The name service is only the last resort, since nss_slurm answers nothing in an epilog.
    """
    if record := _latest_with("gid", uid, records):
        return Credentials(uid, record.gid or 0, tuple(record.groups or ()))
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return Credentials(uid, _NO_GROUP)
    return Credentials(uid, account.pw_gid, tuple(os.getgrouplist(account.pw_name, account.pw_gid)))


def recorded_account(uid: int, records: Collection[JobRecord]) -> Account:
    """Return the name and the home that the user's processes were given. Either may be empty."""
    name, home = (_latest_with(field, uid, records) for field in ("user_name", "home"))
    values = name and name.user_name, home and home.home
    return Account(*(os.fsdecode(value or b"") for value in values))


def _latest_with(field: str, uid: int, records: Iterable[JobRecord]) -> JobRecord | None:
    own = (one for one in records if one.owner == uid and getattr(one, field) is not None)
    return max(own, key=lambda record: record.start_ns, default=None)


def link_name(folder: str, name: str) -> None:
    """Let a job's folder be found under its name too. Raises StoreError."""
    top, job = os.path.split(folder)
    link = f"{top}/{name}"
    # Each of the job's nodes does this, and what the user has put there stays.
    with store_errors("link", link), contextlib.suppress(FileExistsError, FileNotFoundError):
        if is_name_link(link) and os.readlink(link) != job:
            os.unlink(link)
        os.symlink(job, link)


def write_private(source: BinaryIO, folder: str, name: str, replaced: Iterable[str]) -> None:
    """Write a file atomically, readable by this user alone.

    A symlink of that name is replaced, and not followed. The `replaced` archives are only renamed,
    since they may have samples that have expired here.
    """
    try:
        with contextlib.ExitStack() as cleanup:
            os.makedirs(folder, exist_ok=True)
            inside = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, inside)
            # In a shared folder such as /scratch, someone else may have taken the name first.
            for status in (os.stat(os.path.dirname(folder)), os.fstat(inside)):
                if status.st_uid not in (0, os.geteuid()):
                    raise StoreError(f"{folder} is in the hands of uid {status.st_uid}", _HINT)
            if stat.S_IMODE(status.st_mode) & 0o077:
                os.fchmod(inside, 0o700)
            with replacing_at(inside, name) as file:
                shutil.copyfileobj(source, file)
                file.flush()
                # The time must come from the clock of the samples, and not from a file server's.
                os.utime(file.fileno(), ns=(time.time_ns(),) * 2)
                os.fsync(file.fileno())  # A write error must show before the old ones are renamed.
                for old in replaced:
                    with contextlib.suppress(FileNotFoundError):
                        os.rename(old, old + REPLACED_SUFFIX, src_dir_fd=inside, dst_dir_fd=inside)
    except OSError as error:
        message = f"cannot write {folder}/{name} as uid {os.geteuid()}: {error.strerror}"
        raise StoreError(message, _HINT) from error
