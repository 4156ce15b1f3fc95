"""Opens the files that a recording names, and tells whether they are the inodes that it mapped."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from opcollect.perfdata.clock import Anchor
from opcollect.perfdata.processes import File
from opcollect.perfdata.survey import Survey
from opcore.filetimes import birth_ns

_FS_IOC_GETVERSION = 0x80087601


def open_regular(path: str | bytes, flags: int = 0) -> int | None:
    """Open a regular file, or return None. A recording may name a device, unsafe to open."""
    try:
        if os.path.isfile(path):
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
    except OSError:
        pass
    return None


@contextlib.contextmanager
def opened(paths: Iterable[str | bytes], flags: int = 0) -> Iterator[Iterator[BinaryIO]]:
    """Open those of the paths that are regular files, each when it is asked for."""
    with contextlib.ExitStack() as stack:
        descriptors = (found for path in paths if (found := open_regular(path, flags)) is not None)
        yield (stack.enter_context(open(found, "rb")) for found in descriptors)


def generation_of(stream: BinaryIO) -> int | None:
    """Return what tells an inode from earlier ones of its number, if the file system has that."""
    try:
        return int(struct.unpack("=I4x", fcntl.ioctl(stream, _FS_IOC_GETVERSION, bytes(8)))[0])
    except OSError:
        return None


def is_inode_of(file: File, stream: BinaryIO) -> bool:
    """Whether the stream is the inode that was mapped.

    Devices are not compared, since overlayfs and btrfs give stat() and perf different ones.
    """
    if os.fstat(stream.fileno()).st_ino != file.inode:
        return False
    return not file.generation or generation_of(stream) in (None, file.generation)


def birth_anchor(survey: Survey, file: File, stream: BinaryIO) -> Anchor | None:
    """A file was created before it was first mapped. Return that bound, if this is the file."""
    is_same = file.generation and generation_of(stream) == file.generation
    if is_same and is_inode_of(file, stream) and (born_ns := birth_ns(stream.fileno())):
        # A mapping that perf read from /proc has no time.
        return Anchor(survey.versions[file.name][file] or survey.last_time, born_ns)
    return None
