"""Finds the group of administrators, without depending on a name service that may be down."""

import contextlib
import functools
import grp
import os
import signal
import stat
import threading

from opcore.locations import ADMIN_GROUP, SERVICE_MARKER

_NAME_SERVICE_SECONDS = 1


def admin_group(session_dir: str | None = None) -> int | None:
    """Return the group that shares a root daemon's store and controls it, if there is one.

    If the name service does not answer, it is the group with which `session_dir` is shared already.
    """
    if os.geteuid() != 0:
        return None
    if gid := _in_group_file() or _of_service():
        return gid
    lookup = _lookup()
    if lookup.is_alive():
        return _shared_with(session_dir) if session_dir else None
    _lookup.cache_clear()
    return lookup.gid


def _in_group_file() -> int | None:
    with contextlib.suppress(OSError, ValueError, IndexError), open("/etc/group", "rb") as lines:
        for line in lines:
            if line.startswith(f"{ADMIN_GROUP}:".encode()):
                return int(line.split(b":")[2])
    return None


def _of_service() -> int | None:
    """Return what systemd has found, outside the sandbox that keeps the daemon from NIS or LDAP."""
    with contextlib.suppress(OSError):
        if (status := os.stat(SERVICE_MARKER)).st_uid == 0:
            return status.st_gid
    return None


def _shared_with(folder: str) -> int | None:
    with contextlib.suppress(OSError):
        status = os.stat(folder)
        if status.st_uid == 0 and stat.S_IMODE(status.st_mode) == 0o750:
            return status.st_gid or None
    return None


class _Lookup(threading.Thread):
    gid: int | None = None

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the caller's.
        with contextlib.suppress(KeyError):
            self.gid = grp.getgrnam(ADMIN_GROUP).gr_gid


@functools.cache
def _lookup() -> _Lookup:
    """Ask the name service. While one lookup hangs, no other is started or waited for."""
    lookup = _Lookup(name="name service", daemon=True)
    lookup.start()
    lookup.join(_NAME_SERVICE_SECONDS)
    return lookup
