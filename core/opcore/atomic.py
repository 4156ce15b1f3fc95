"""Replaces a file so that a crash leaves either the old content or the new."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

# Readers pass over names that begin with a dot, and writers remove those that a crash has left.
TEMPORARY_PREFIX = ".draft-"


@contextlib.contextmanager
def replacing_at(directory: int, name: str, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Yield a temporary file that takes this name once the block has ended without an error.

    A symlink of that name is replaced, and not followed. The umask applies to `mode`.
    The file is synced. For the rename to outlast a crash, sync the directory too.
    """
    temporary = f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}"
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.rename(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=directory)
        raise


@contextlib.contextmanager
def replacing(path: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces the file at a path that a user has named.

    Symlinks are followed. A file that exists keeps its mode, and its owner and group where that is
    allowed. A new one gets `mode`. Anything but a regular file is refused.
    """
    folder, name = os.path.split(os.path.realpath(path))
    try:
        before = os.stat(path)  # Unlike realpath, this obeys fs.protected_symlinks.
    except FileNotFoundError:
        before = None
    if before and not stat.S_ISREG(before.st_mode):  # Root could otherwise replace /dev/null.
        raise OSError(errno.EINVAL, "Not a regular file", path)
    # O_PATH, since a drop box may be written but not listed.
    directory = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        with replacing_at(directory, name, 0o600 if before else mode) as file:
            yield file
            if before:
                _copy_permissions(before, file.fileno())
    finally:
        os.close(directory)
    # The file is in place, so it is no failure that a drop box, or some file systems, refuse this.
    with contextlib.suppress(OSError):
        sync(folder)


def _copy_permissions(source: os.stat_result, descriptor: int) -> None:
    """Copy each of the group, the owner and the mode that can be copied.

    Only root may give a file away, a user namespace may lack the IDs, and FAT has none of them.
    """
    with contextlib.suppress(OSError):
        os.fchown(descriptor, -1, source.st_gid)
    with contextlib.suppress(OSError):
        os.fchown(descriptor, source.st_uid, -1)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(source.st_mode))


def sync(path: str) -> None:
    """Sync a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
