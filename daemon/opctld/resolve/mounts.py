"""Tells whose word a file's status is, and by which clock."""

import contextlib
import os
import select
import threading
from collections.abc import Iterator
from typing import NamedTuple

from opcollect.drain.unresolved import Source

# File systems whose times come from another machine's clock.
_REMOTE = tuple(
    b"9p afs beegfs ceph cifs dvs fuse gfs2 gpfs lustre nfs ocfs2 panfs pvfs2 smb virtiofs"
    b" wekafs".split()
)


class Mount(NamedTuple):
    """A file system. It has an `owner` if it is private: a user's FUSE mount, or a container's.

    What lies under a container's mount is not known, so that may be a user's FUSE server too.
    Such a server can claim any owner, inode and times for a file.
    """

    device: int
    origin: bytes
    has_own_clock: bool
    owner: int | None

    @property
    def is_private(self) -> bool:
        return self.owner is not None

    def author(self, uid: int) -> int:
        """Return who chose the content of a file that has this uid."""
        return uid if self.owner is None else self.owner


class _Entry(NamedTuple):
    """A line of /proc/PID/mountinfo."""

    mount_id: int
    device: int
    kind: bytes
    origin: bytes
    options: list[bytes]

    @property
    def is_served_by_user(self) -> bool:
        return self.kind.startswith(b"fuse") and b"user_id=0" not in self.options


def _read(pid: int | str) -> Iterator[_Entry]:
    with open(f"/proc/{pid}/mountinfo", "rb") as lines:
        for line in lines:
            mount_id, _, numbers, rest = line.removesuffix(b"\n").split(b" ", 3)
            kind, origin, options = rest.partition(b" - ")[2].split(b" ", 2)
            device = os.makedev(*map(int, numbers.split(b":")))
            yield _Entry(int(mount_id), device, kind, origin, options.split(b","))


class _OwnMounts:
    """The daemon's mounts. They are read at each change, as a device number passes on at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._poller = select.poll()
        self._by_id: dict[int, _Entry] = {}
        self._by_device: dict[int, _Entry] = {}

    def get(self, device: int) -> _Entry | None:
        with self._lock:
            self._refresh()
            return self._by_device.get(device)

    def get_by_path(self, device: int, path: bytes) -> _Entry | None:
        """Return the mount of a file whose st_dev is no mount's, as on btrfs and overlayfs."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, pinned := os.open(path, os.O_PATH | os.O_NOFOLLOW))
            with open(f"/proc/self/fdinfo/{pinned}", "rb") as file:
                mount_id = int(file.read().partition(b"mnt_id:")[2].split()[0])
            if mount_id in self._by_id and os.fstat(pinned).st_dev == device:
                with self._lock:
                    self._refresh()
                    if entry := self._by_id.get(mount_id):
                        self._by_device[device] = entry
                    return entry
        return None

    def _refresh(self) -> None:
        if not self._by_id:
            self._poller.register(os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI)
        if not self._by_id or self._poller.poll(0):
            self._by_id = {entry.mount_id: entry for entry in _read("self")}
            self._by_device = {entry.device: entry for entry in self._by_id.values()}


_own = _OwnMounts()


def device_of(source: Source) -> int:
    """Return a mapping's device in the form of st_dev."""
    return os.makedev(source.device >> 32, source.device & 0xFFFFFFFF)


def devices_of(pid: int) -> frozenset[int]:
    """Return the devices that are mounted where a process runs. Raises OSError."""
    return frozenset(entry.device for entry in _read(pid))


def is_visible(device: int) -> bool:
    """Whether the device is mounted where the daemon runs."""
    return _own.get(device) is not None


def is_networked(device: int) -> bool:
    """Whether one of the daemon's own file systems is a server's. FUSE is taken to be local."""
    entry = _own.get(device)
    return bool(entry and entry.kind.startswith(_REMOTE) and not entry.kind.startswith(b"fuse"))


def mount_of(file: Source | bytes, device: int, owner: int) -> Mount:
    """Return the file system of a file that has this st_dev, and that `owner` uses. It can hang."""
    if isinstance(file, Source):
        entry = _own.get(device) or _own.get(device_of(file)) or _own.get_by_path(device, file.name)
    else:
        entry = _own.get(device) or _own.get_by_path(device, file)
    if not entry or entry.is_served_by_user:
        return Mount(device, b"", True, owner)
    return Mount(device, entry.origin, entry.kind.startswith(_REMOTE), None)
