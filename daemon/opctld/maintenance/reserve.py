"""Disk space that is held back, because expiry has to write before it can free any."""

import contextlib
import errno
import os
from collections.abc import Callable

from opcore.errors import StoreError
from opcore.store.floor import BelowFloor, Space
from opcore.store.folder import DISK_BLOCK_BYTES, Folder, release, store_errors

FILE_NAME = "reserve"
# For the saved options, the journal's entries and a flush.
_LEAST_BYTES = 64 << 10
_MOST_BYTES = 256 << 20


def is_out_of_room(error: StoreError) -> bool:
    cause = error.__cause__
    is_full = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or isinstance(error, BelowFloor)


def size_for(largest_file_bytes: int, max_disk: int) -> int:
    """Return room for a copy of the largest file, unless that would cost much of the history."""
    size = min(largest_file_bytes + _LEAST_BYTES, max_disk // 20 or _MOST_BYTES, _MOST_BYTES)
    return size - size % DISK_BLOCK_BYTES


def hold(root: Folder, size: int) -> int:
    """Resize the reserve, and return how much it grew. The last free space is left to samples."""
    path, before = f"{root.path}/{FILE_NAME}", root.size_of(FILE_NAME)
    if size == before:
        return 0
    with contextlib.suppress(StoreError), store_errors("reserve space in", path):
        if size < before or root.disk().spare.holds(Space(2 * (size - before), 1)):
            descriptor = root.open(FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                os.ftruncate(descriptor, min(size, before))
                if size > before:
                    os.posix_fallocate(descriptor, before, size - before)
            except OSError:  # As under a quota, which the free space does not show.
                os.ftruncate(descriptor, before)
            finally:
                release(descriptor, path)
    return root.size_of(FILE_NAME) - before


def spend(root: Folder) -> bool:
    """Free the reserve, and return whether there was any."""
    with contextlib.suppress(StoreError):
        if root.size_of(FILE_NAME):
            root.remove(FILE_NAME)
            root.sync()  # Some file systems hand out freed blocks only after a commit.
            return True
    return False


def spend_if_needed(root: Folder, write: Callable[[], None], *, may_spend: bool) -> None:
    try:
        write()
    except StoreError as error:
        if not (may_spend and is_out_of_room(error) and spend(root)):
            raise
        write()
