"""Learns each owner's groups and namespaces from their processes, and never from a name service.

A scheduler can give a job groups that NSS does not list, and NSS may be slow, down or out of the
daemon's reach. A process that has ended cannot be asked, so its owner's others stand in for it.
"""

import contextlib
import os
import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

import psutil

from opcollect import procfs
from opcore.proc import Credentials, credentials
from opctld.resolve import mounts
from opctld.resolve.fairness import FairCache

_MAX_OWNERS = 256
_MAX_CREDENTIALS_AN_OWNER = 4
_MAX_PROCESSES_AN_OWNER = 256
# Looking for one owner's processes may take this share of a CPU at most.
_MAX_CPU_SHARE = 0.02


class OwnerProcess(NamedTuple):
    """A process, and the devices that are mounted where it runs."""

    pid: int
    credentials: Credentials
    devices: frozenset[int]


class Owners:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: FairCache[int, list[Credentials]] = FairCache(_MAX_OWNERS)
        self._scans: FairCache[int, tuple[float, list[OwnerProcess]]] = FairCache(_MAX_OWNERS)

    def credentials_of(self, pid: int, *, only_plain: bool = False) -> Credentials | None:
        """Return those of a process, unless it has ended, and remember them for its owner."""
        try:
            found = credentials(pid)
            if _is_plain(pid, found):
                self._remember(found)
            elif only_plain:
                return None
        except OSError:
            return None
        return found

    def recent_credentials(self, owner: int) -> list[Credentials]:
        with self._lock:
            return self._recent.get(owner) or []

    def processes_of(self, owner: int) -> list[OwnerProcess]:
        """Return one running process for each of an owner's identities and containers."""
        with self._lock:
            scan = self._scans.get(owner)
        if not scan or time.monotonic() >= scan[0]:
            cpu_before = time.thread_time()
            found = _scan(owner)
            scan = time.monotonic() + (time.thread_time() - cpu_before) / _MAX_CPU_SHARE, found
            with self._lock:
                self._scans.put(owner, owner, scan)
        return scan[1]

    def _remember(self, found: Credentials) -> None:
        with self._lock:
            others = [one for one in self._recent.get(found.uid) or [] if one != found]
            self._recent.put(found.uid, found.uid, [found, *others][:_MAX_CREDENTIALS_AN_OWNER])


def _is_plain(pid: int, found: Credentials) -> bool:
    """Whether the user may trace it. A set-gid program has a group that is not theirs to use."""
    # It may have run another program since its credentials were read.
    return os.stat(f"/proc/{pid}/status").st_uid == found.uid and credentials(pid) == found


def _scan(owner: int) -> list[OwnerProcess]:
    found: dict[Hashable, OwnerProcess] = {}
    for pid in psutil.pids():
        if procfs.owner_of(pid) == owner and len(found) < _MAX_PROCESSES_AN_OWNER:
            with contextlib.suppress(OSError):
                own = credentials(pid)
                namespaces = (os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("user", "mnt"))
                key = own, *namespaces, os.readlink(f"/proc/{pid}/root")
                if key not in found and own.uid == owner and _is_plain(pid, own):
                    found[key] = OwnerProcess(pid, own, mounts.devices_of(pid))
    return list(found.values())


OWNERS = Owners()
