"""Replaces a file so that a crash leaves either the old content or the new."""

import contextlib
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
    """Do the same for a path that a user has named, following symlinks.

    A file that exists keeps its mode, and its owner where that is allowed. A new one gets `mode`.
    """
    folder, name = os.path.split(os.path.realpath(path))
    try:
        before = os.stat(path)
    except FileNotFoundError:
        before = None
    # O_PATH, since a drop box may be written but not listed.
    directory = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        with replacing_at(directory, name, 0o600 if before else mode) as file:
            yield file
            if before:
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), before.st_uid, before.st_gid)
                with contextlib.suppress(PermissionError):  # FAT has no modes.
                    os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
    finally:
        os.close(directory)
    with contextlib.suppress(PermissionError):
        sync(folder)


def sync(path: str) -> None:
    """Sync a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
