"""Finds the cgroups of batch jobs, and learns from inotify when they come, change and go."""

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from opcollect.accounting import sluids
from opcollect.perf import cgroups, syscalls
from opcore.schedulers import job_of, may_hold_jobs

_IN_MODIFY, _IN_MOVED, _IN_CREATE, _IN_DELETE = 0x2, 0xC0, 0x100, 0x200
_IN_Q_OVERFLOW, _IN_ONESHOT = 0x4000, 0x80000000
_EVENT = struct.Struct("iIII")


def find(patterns: tuple[str, ...]) -> dict[str, list[str]]:
    """Return the cgroup folders of each batch job, in all hierarchies."""
    found: dict[str, list[str]] = {}
    for root in cgroups.hierarchies():
        for path, _ in cgroups.descend(root, lambda path: may_hold_jobs(path, patterns)):
            if job := job_of(path, patterns):
                found.setdefault(sluids.number_of(job), []).append(root + path)
    return found


class Change(NamedTuple):
    """Something has happened to a job's cgroup `folder`. It may have been made or removed.

    `job` is what the path says, which may be a SLUID: nothing may tell its number yet.
    """

    job: str
    folder: str


class JobWatcher:
    """Watches the cgroups that may hold jobs. One thread at a time may use it.

    Where inotify's limits are reached, `is_blind` is set, and only `scan` finds new jobs.
    """

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self.patterns = patterns
        self.is_blind = False
        self._parents: dict[int, tuple[str, str]] = {}  # A hierarchy's root and a path, by watch.
        self._armed: dict[int, Change] = {}
        self.descriptor: int | None = None
        with contextlib.suppress(OSError):
            self.descriptor = syscalls.inotify_open()

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)

    def scan(self) -> list[Change]:
        """Return the cgroups of all jobs, and watch for more."""
        self.is_blind = False
        return [change for root in cgroups.hierarchies() for change in self._scan(root, "")]

    def arm(self, change: Change) -> None:
        """Report the next change within a job's cgroup, such as a new step or a first process.

        Only one is reported, since the job's owner may be able to cause any number.
        """
        mask = _IN_ONESHOT | _IN_MODIFY | _IN_CREATE | _IN_DELETE
        for path in (change.folder, f"{change.folder}/cgroup.events"):
            if (watch := self._watch(path, mask)) is not None:
                self._armed[watch] = change

    def forget(self, folder: str) -> None:
        """Stop watching a job's cgroup that is gone."""
        self._unwatch([watch for watch, one in self._armed.items() if one.folder == folder])

    def _unwatch(self, watches: list[int]) -> None:
        """Remove watches. kernfs keeps those of a removed cgroup, and root has only so many."""
        for watch in watches:
            self._armed.pop(watch, None)
            self._parents.pop(watch, None)
            if self.descriptor is not None:
                syscalls.inotify_unwatch(self.descriptor, watch)

    def changes(self) -> list[Change]:
        """Return what has happened since the last call, without waiting."""
        found: list[Change] = []
        for watch, mask, name in self._events():
            if mask & _IN_Q_OVERFLOW:
                found += [*self._armed.values(), *self.scan()]
            elif watch in self._armed:
                found.append(self._armed.pop(watch))
            elif name and watch in self._parents:
                root, parent = self._parents[watch]
                path = f"{parent}/{name}"
                if job := job_of(path, self.patterns):
                    found.append(Change(job, root + path))
                elif mask & _IN_DELETE:
                    self._unwatch([one for one, at in self._parents.items() if at == (root, path)])
                else:
                    found += self._scan(root, path)
        return found

    def _scan(self, root: str, top: str) -> Iterator[Change]:
        def enters(below: str) -> bool:
            path = (top + below).rstrip("/")
            if not may_hold_jobs(path or "/", self.patterns):
                return False
            # Before it is listed, so that no new child is missed.
            watch = self._watch(root + path, _IN_CREATE | _IN_DELETE | _IN_MOVED)
            if watch is not None:
                self._parents[watch] = root, path
            return True

        for below, _ in cgroups.descend(root + top, enters):
            path = (top + below).rstrip("/")
            if path and (job := job_of(path, self.patterns)):
                yield Change(job, root + path)

    def _watch(self, path: str, mask: int) -> int | None:
        try:
            if self.descriptor is not None:
                return syscalls.inotify_watch(self.descriptor, os.fsencode(path), mask)
        except FileNotFoundError:
            return None
        except OSError:
            pass
        self.is_blind = True
        return None

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with contextlib.suppress(BlockingIOError):
            while self.descriptor is not None:
                data, position = os.read(self.descriptor, 65536), 0
                while position < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, position)
                    position += _EVENT.size + length
                    yield watch, mask, os.fsdecode(data[position - length : position].rstrip(b"\0"))
