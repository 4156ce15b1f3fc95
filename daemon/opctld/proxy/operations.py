"""What a proxy does for the daemon. Each function takes descriptors and then plain values."""

import errno
import os
import stat
from collections.abc import Sequence

# Parts of a file, each as its offset and length.
Ranges = Sequence[tuple[int, int]]


def pin(folder: int | None, path: bytes, follow: bool) -> int:
    """Return an O_PATH descriptor, which cannot block or wake a device."""
    return os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW), dir_fd=folder)


def reopen(pinned: int) -> int:
    return os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK)


def copy(pinned: int, target: int, ranges: Ranges) -> int:
    """Copy parts of a regular file to the same offsets, and return its modification time."""
    if not stat.S_ISREG(os.fstat(pinned).st_mode):
        raise FileNotFoundError(errno.ENOENT, "it is not a regular file")
    with open(reopen(pinned), "rb", buffering=0) as source:
        for offset, left in ranges:
            source.seek(offset)
            os.lseek(target, offset, os.SEEK_SET)  # A proxy that was killed may have moved it.
            while left and (copied := os.sendfile(target, source.fileno(), None, left)):
                left -= copied
        return os.fstat(source.fileno()).st_mtime_ns
