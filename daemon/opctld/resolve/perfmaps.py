"""Finds a process's perf map and remembers what it said, since it may be written anew any time.

A map has no times, so it is looked at each second that JIT code runs, and an address that held two
functions gets no name. If a map that is too large to copy is written anew, no sample since the last
flush gets a name from it.
"""

import contextlib
import os
import weakref

from opcollect import procfs
from opcore.filetimes import latest_ns
from opcore.proc import status_fields
from opctld.proxy.operations import Ranges
from opctld.resolve.access import Access
from opctld.resolve.fairness import Quota
from opctld.resolve.handles import Handle
from opctld.wallclock import WALL_CLOCK

SAME_START_NS = 100_000_000
_MAX_COPIED_BYTES = 4 * 1024**2
_FINGERPRINT_BYTES = 4096


class MapHistory:
    """The map's content as last seen, and the contents that it replaced since `forget_earlier`.

    `latest` is None if the map is too large to copy. `earlier` is None if that was so of one.
    """

    def __init__(self, owner: int, quota: Quota) -> None:
        self._owner, self._quota = owner, quota
        self.latest: bytes | None = b""
        self.earlier: bytes | None = b""
        self._charged = 0
        self._stamp: tuple[int, int, int] | None = None
        self._size = 0
        self._fingerprint = b""

    @property
    def was_rewritten(self) -> bool:
        return self.earlier != b""

    def refresh(self, handle: Handle) -> None:
        size = handle.status.st_size
        stamp = handle.status.st_ino, handle.status.st_ctime_ns, size
        if stamp == self._stamp:
            return
        is_copied = size <= _MAX_COPIED_BYTES
        needed = [(0, size)] if is_copied else [*ends_of(self._size), *ends_of(size)]
        with handle.opened(needed) as descriptor:
            content = os.pread(descriptor, size, 0) if is_copied else None
            if content is not None and self.latest is not None:
                has_grown = content.startswith(self.latest)
            else:
                has_grown = fingerprint(descriptor, self._size) == self._fingerprint
            self._stamp, self._size = stamp, size
            self._fingerprint = fingerprint(descriptor, size)
        if not has_grown and self.earlier is not None:
            self.earlier = None if self.latest is None else self.earlier + self.latest + b"\n"
        self.latest = content
        self._charge()

    def forget_earlier(self) -> None:
        self.earlier = b""
        self._charge()

    def close(self) -> None:
        self.latest = None
        self.forget_earlier()

    def _charge(self) -> None:
        self._quota.release(self._owner, self._charged)
        self._charged = len(self.latest or b"") + len(self.earlier or b"")
        if not self._quota.take(self._owner, self._charged):
            self.latest, self._charged = None, 0
            self.earlier = None if self.was_rewritten else b""


class MapFolder:
    """A container's own /tmp, pinned for as long as this object lives."""

    def __init__(self, pinned: int, name: bytes) -> None:
        self.map_path = b"/proc/self/fd/%d/%s" % (pinned, name)
        weakref.finalize(self, os.close, pinned)

    @classmethod
    def of(cls, map_path: bytes, access: Access, pins: Quota) -> "MapFolder | None":
        """Pin a map's folder, unless that is the daemon's /tmp too."""
        path, name = os.path.split(map_path)
        with contextlib.suppress(OSError):
            if not os.path.samestat(access.lstat(path), os.lstat("/tmp")):
                folder = cls(access.pin(path, False), name)
                if pins.take(access.owner):
                    weakref.finalize(folder, pins.release, access.owner)
                    return folder
        return None


def ends_of(size: int) -> Ranges:
    """Return both ends of a file's first `size` bytes, which appending leaves as they are."""
    length = min(size, _FINGERPRINT_BYTES)
    return [(0, length), (size - length, length)]


def fingerprint(descriptor: int, size: int) -> bytes:
    return b"".join(os.pread(descriptor, length, offset) for offset, length in ends_of(size))


def own_pid_of(pid: int) -> int:
    """Return the pid that a process has in its own namespace. Raises OSError."""
    return int(status_fields(pid).get(b"NStgid", [b"%d" % pid])[-1])


def locate_map(pid: int, started_ns: int) -> tuple[bytes | None, bool]:
    """Return where the process would write its map, and whether it is still running."""
    try:
        if abs(procfs.read_stat(pid).started_ns - started_ns) > SAME_START_NS:
            return None, False  # Its pid has passed on, and with it the name of its map.
        task, own_pid = procfs.living_task(pid), own_pid_of(pid)
    except OSError:
        return b"/tmp/perf-%d.map" % pid, False
    return b"/proc/%d/root/tmp/perf-%d.map" % (task, own_pid), True


def is_file_of(owner: int, started_ns: int, status: os.stat_result) -> bool:
    """Whether a process can have written a file. Anyone can write to /tmp, and pids are reused."""
    written_ns = WALL_CLOCK.monotonic_of(latest_ns(status.st_mtime_ns))
    return status.st_uid == owner and written_ns > started_ns - SAME_START_NS
