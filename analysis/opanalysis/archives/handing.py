"""Puts a file that root has made into a user's hands."""

import contextlib
import os
import pwd
import shutil
import stat
from typing import BinaryIO

from opcore.errors import StoreError

_NO_GROUP = 65534
_HINT = "the setting job_archives must name a folder that each user may make, or owns"


def become(uid: int) -> None:
    """For good. The user's rights then bound all that follows, and NFS does not squash them."""
    try:
        account = pwd.getpwuid(uid)
        gid, groups = account.pw_gid, os.getgrouplist(account.pw_name, account.pw_gid)
    except KeyError:
        gid, groups = _NO_GROUP, []
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def write_private(source: BinaryIO, folder: str, name: str) -> None:
    """It appears whole or not at all, in place of an earlier one, and for this user alone."""
    os.umask(0o077)
    draft = f".draft-{name}-{os.getpid()}"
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
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=inside), "wb") as file:
                cleanup.callback(_discard, draft, inside)
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            os.rename(draft, name, src_dir_fd=inside, dst_dir_fd=inside)
    except OSError as error:
        message = f"cannot write {folder}/{name} as uid {os.geteuid()}: {error.strerror}"
        raise StoreError(message, _HINT) from error


def _discard(name: str, folder: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)
