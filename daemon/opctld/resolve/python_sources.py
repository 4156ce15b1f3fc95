"""Proves which content a Python source file had when a process ran it."""

import contextlib
import itertools
import os
import stat
import threading
import time
from collections.abc import Hashable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from opcollect.drain.drain import Drain
from opcollect.drain.processes import UNKNOWN_OWNER
from opcollect.interpreter.sources import MAX_SOURCE_BYTES
from opcore import filetimes
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.resolve.access import Access
from opctld.resolve.fairness import FairCache
from opctld.resolve.handles import Handle
from opctld.resolve.mounts import mount_of
from opctld.resolve.stamps import CHANGES, Stamp

_MAX_REMEMBERED = 2048
_MAX_LINKS = 40


class SourceVersion(NamedTuple):
    """A content that a file had from one monotonic time to another.

    `names` has the qualified names of its nested functions, by their first lines, if asked for.
    """

    changed_ns: int
    seen_ns: int
    digest: str
    names: dict[int, str]

    def holds_for(self, executed_at: int) -> bool:
        """A file that changed after a program began may have been imported before or after."""
        return self.changed_ns <= executed_at <= self.seen_ns


class Process(NamedTuple):
    """A process, when its program began, and that program's path and inode."""

    pid: int
    executed_at: int
    app: bytes
    app_inode: int


class PythonSources:
    def __init__(self, inspectors: Inspectors) -> None:
        self._inspectors = inspectors
        self._lock = threading.Lock()
        self._read: FairCache[Hashable, tuple[str, dict[int, str]]] = FairCache(_MAX_REMEMBERED)

    def look(
        self, access: Access, root: str, path: str, *, with_names: bool
    ) -> SourceVersion | None:
        """Return what a file holds now, if its owner can read it. Any file system can hang this."""
        if not path.startswith("/"):
            return None
        seen_ns, owner = time.monotonic_ns(), access.owner
        with contextlib.suppress(InspectionFailed, OSError), _pinned(access, root, path) as handle:
            stamp = Stamp.of(handle.status)
            if stamp.size > MAX_SOURCE_BYTES:
                return None
            mount = mount_of(handle.own_name(), stamp.device, owner)
            key = owner, stamp, with_names
            with handle.opened([(0, stamp.size)]) as file:
                with self._lock:  # Two images can have files with one stamp.
                    read = None if mount.is_private else self._read.get(key)
                read = read or self._inspectors.read_source(owner, file, with_names=with_names)
            if read and Stamp.of(handle.stat()) == stamp:
                with self._lock:
                    self._read.put(owner, key, read)
                ctime_ns = max(stamp.ctime_ns, *_changes_on_the_way(access, root, path))
                change = CHANGES.date(stamp._replace(ctime_ns=ctime_ns), mount, owner, read[0])
                # An interpreter takes a tick to start, so only whole seconds leave a doubt.
                blur_ns = filetimes.latest_ns(ctime_ns) - ctime_ns - filetimes.TICK_NS
                return SourceVersion(change.likely_ns + blur_ns, seen_ns, *read)
        return None


class SourceFinder:
    """Looks at each of an owner's files once, in the root of the processes that name it."""

    def __init__(self, drain: Drain, sources: PythonSources, owner: int) -> None:
        self._drain, self._sources, self._owner = drain, sources, owner
        self._roots: dict[Process, tuple[int, str] | None] = {}
        self._versions: dict[tuple[int, str, bool], SourceVersion | None] = {}

    def find(self, process: Process, path: str, *, with_names: bool) -> SourceVersion | None:
        """Return the content that the process must have run, if that is known."""
        if self._owner == UNKNOWN_OWNER:
            return None
        if process not in self._roots:
            self._roots[process] = self._root_of(process)
        if not (root := self._roots[process]):
            return None
        if (key := (root[0], path, with_names)) not in self._versions:
            access = Access(process.pid, self._owner, as_owner_alone=True)
            self._versions[key] = self._sources.look(access, root[1], path, with_names=with_names)
        version = self._versions[key]
        return version if version and version.holds_for(process.executed_at) else None

    def _root_of(self, process: Process) -> tuple[int, str] | None:
        """Return its mount namespace and the way to its root.

        One that has ended is taken to have had ours, if its program is there. A container's is not.
        """
        with contextlib.suppress(OSError):
            if self._drain.processes.executed_at(process.pid) == process.executed_at:
                return os.stat(f"/proc/{process.pid}/ns/mnt").st_ino, f"/proc/{process.pid}/root"
        with contextlib.suppress(OSError):
            access = Access(process.pid, self._owner, as_owner_alone=True)
            if access.lstat(process.app).st_ino == process.app_inode:
                return 0, ""
        return None


def _changes_on_the_way(access: Access, root: str, path: str) -> list[int]:
    """Return when a path may have begun to lead elsewhere, by a new link or a renamed folder.

    A new entry changes both of a folder's times, and renaming the folder only its ctime.
    """
    times, paths = [0], [PurePosixPath(path)]
    for way in itertools.islice(paths, _MAX_LINKS):
        for step in (way, *way.parents[:-1]):
            status = access.lstat(name := os.fsencode(f"{root}{step}"))
            if is_link := stat.S_ISLNK(status.st_mode):
                paths.append(step.parent / os.fsdecode(access.readlink(name)))
            if is_link or status.st_ctime_ns > status.st_mtime_ns:
                times.append(status.st_ctime_ns)
    return times


@contextlib.contextmanager
def _pinned(access: Access, root: str, path: str) -> Iterator[Handle]:
    """Pin a regular file whose path a user chose.

    A link could lead through /proc/self to what only the daemon has open. So the file is pinned
    again by its own name, which must have no link in it.
    """
    with Handle(os.fsencode(root + path), access, follow=True) as handle:
        own_name = handle.own_name()
    with Handle(os.fsencode(root) + own_name, access, follow=True) as handle:
        # The files of /proc have no size.
        if handle.own_name() != own_name or not handle.status.st_size:
            raise FileNotFoundError(path)
        yield handle
