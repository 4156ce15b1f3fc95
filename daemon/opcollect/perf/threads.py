"""The running threads to which a user may attach events, without the right to whole CPUs."""

import contextlib
import os
from collections.abc import Collection

import psutil

from opcore.errors import AccessDenied


def of_process(pid: int) -> list[int]:
    """Return the IDs of a process's threads, of which it has none once it has ended."""
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except (FileNotFoundError, ProcessLookupError):
        return []


def of_own_families(roots: Collection[int]) -> list[int]:
    """Return the threads of these processes, and of each descendant that this user may trace."""
    family = set(roots)
    for root in roots:
        require_traceable(root)
        with contextlib.suppress(psutil.Error):
            children = (child.pid for child in psutil.Process(root).children(recursive=True))
            family.update(filter(_is_traceable, children))
    return [thread for pid in sorted(family) for thread in of_process(pid)]


def require_traceable(pid: int) -> None:
    if not _is_traceable(pid):  # No setting of perf_event_paranoid would help.
        raise AccessDenied(
            f"process {pid} is another user's, or forbids tracing", hint="run this as root"
        ) from None


def _is_traceable(pid: int) -> bool:
    """Whether this user may trace it. The kernel guards this link as it does its events."""
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        return not isinstance(error, PermissionError) or os.geteuid() == 0
    return True
