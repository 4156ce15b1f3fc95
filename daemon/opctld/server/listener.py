"""Creates the control socket where clients will look for it."""

import contextlib
import os
import socket
import stat
from collections.abc import Iterator

from opcore import locations
from opcore.errors import OpctlError


@contextlib.contextmanager
def listening(session_dir: str) -> Iterator[socket.socket]:
    """Yield the listening socket. The caller holds the store's lock, so an old one is dead."""
    path = f"{_socket_directory()}/{locations.socket_name(session_dir)}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as listener:
        try:
            _refuse_if_answered(path, session_dir)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            listener.bind(path)
            os.chmod(path, 0o666)  # What each peer may do is decided by its credentials.
            listener.listen(128)
        except OSError as error:
            raise OpctlError(
                f"cannot listen on {path}: {error.strerror}", hint="check that folder's permissions"
            ) from error
        try:
            yield listener
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _refuse_if_answered(path: str, session_dir: str) -> None:
    """Raise if a daemon listens there, as it may if its store was removed with the lock in it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        if probe.connect_ex(path) == 0:
            raise OpctlError(
                f"a daemon already serves {session_dir}", hint="end it with `opctl shutdown`"
            )


def _socket_directory() -> str:
    """Return a folder for the socket that only this user can write, making it if need be."""
    uid = os.geteuid()
    candidates = locations.socket_directories(uid)
    for folder in candidates:
        with contextlib.suppress(OSError):
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder, 0o700)
                os.chmod(folder, 0o755 if uid == 0 else 0o700)
            status = os.lstat(folder)
            if stat.S_ISDIR(status.st_mode) and status.st_uid == uid and not status.st_mode & 0o022:
                return folder
    raise OpctlError(
        f"cannot make a private folder for the socket at {' or '.join(candidates)}",
        hint="it must belong to you, and be writable by nobody else",
    )
