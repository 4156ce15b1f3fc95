"""Reads a session directory as it was at one moment, while `save`, `reset` or `record` runs.

Readers take no lock. They note which folder each name stands for. They start again if a name stands
for another folder when they open it, or if a session is removed while they read it.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from opcore.errors import SessionGone, StoreError
from opcore.store import access, layout
from opcore.store.extent import RemoteSession
from opcore.store.folder import Folder, store_errors
from opcore.text import nearest

ATTEMPTS = 5
# An inode number, or a daemon's handle. None stands for one that is not known.
Identity = int | str | None
_Result = TypeVar("_Result")


class Snapshot:
    """The sessions of a directory, each with the identity of its folder."""

    def __init__(self, root: Folder) -> None:
        self.root = root
        self.sessions = _list_sessions(root)
        if _list_sessions(root) != self.sessions:  # Listing a directory is not atomic.
            raise sessions_changed(root.path)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Folder]:
        """Open a session. Raises SessionGone if what is read of it is not of this snapshot."""
        self._require(name)
        listed = self.sessions[name]
        try:
            folder = layout.open_session(self.root, name)
        except StoreError:
            if _list_sessions(self.root) != self.sessions:
                raise sessions_changed(self.root.path) from None
            raise
        with folder:
            if listed is not None and _identity(folder) != listed:
                raise sessions_changed(self.root.path)
            try:
                yield folder
            except StoreError:
                self._require_present(name, folder)
                raise
            self._require_present(name, folder)

    def _require_present(self, name: str, folder: Folder) -> None:
        """Raise SessionGone if the open session has been removed.

        A session is renamed away before it is emptied, and its inode is not reused while it is
        open.
        """
        if isinstance(folder, RemoteSession):
            folder.extent()  # The daemon makes this check at each request.
            return
        own = _identity(folder)
        if _look_up(self.root, name) != own and own not in Snapshot(self.root).sessions.values():
            raise sessions_changed(self.root.path)

    def _require(self, name: str) -> None:
        if layout.check_session_name(name) in self.sessions:
            return
        if not (names := list(self.sessions)):
            raise StoreError(
                f"{self.root.path} holds no samples yet",
                hint="run `opctl start` first, or give the --session-dir that was used then",
            )
        raise StoreError(
            f"{self.root.path} has no session {name!r}",
            hint=nearest(name, names) or f"its sessions are {', '.join(names[:20])}",
        )


def read_snapshot(session_dir: str, read: Callable[[Snapshot], _Result]) -> _Result:
    """Call `read` until it has seen one state of the directory. It must start afresh each time."""
    with access.open_for_reading(session_dir) as root:
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(SessionGone):
                return read(Snapshot(root))
        return read(Snapshot(root))


def sessions_changed(session_dir: str) -> SessionGone:
    """Return the error for a directory whose sessions changed while they were read."""
    return SessionGone(
        f"sessions of {session_dir} kept being saved or removed while they were read",
        hint="run the command again",
    )


def _list_sessions(root: Folder) -> dict[str, Identity]:
    sessions: dict[str, Identity] = dict.fromkeys(layout.session_names(root))
    if root.descriptor < 0:
        # A daemon renames no session but `current`, so the others need no request.
        if layout.CURRENT in sessions:
            with layout.open_session(root, layout.CURRENT) as folder:
                sessions[layout.CURRENT] = _identity(folder)
        return sessions
    return {name: _look_up(root, name) for name in sessions}


def _look_up(root: Folder, name: str) -> Identity:
    with contextlib.suppress(OSError):
        return os.lstat(f"{layout.SAMPLES}/{name}", dir_fd=root.descriptor).st_ino
    return None


def _identity(folder: Folder) -> Identity:
    if isinstance(folder, RemoteSession):
        return folder.handle
    with store_errors("look at", folder.path):
        return os.fstat(folder.descriptor).st_ino
