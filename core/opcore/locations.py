"""Finds the session directory, and from it alone the daemon's socket."""

from __future__ import annotations

import os

from opcore.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

DEFAULT_SESSION_DIR = "/var/lib/opctl"
RECORD_DIR = "opctl_data"
STATE_FILE = "state.json"
SYSTEM_SOCKET_DIR = "/run/opctl"
# systemd keeps it while the service runs or waits for a restart: RuntimeDirectory= in the unit.
SERVICE_MARKER = f"{SYSTEM_SOCKET_DIR}/service"
ADMIN_GROUP = "opctl"


def session_directory(
    given: str | os.PathLike[str] | None = None, default: str = DEFAULT_SESSION_DIR
) -> str:
    """Return the absolute session directory: the given one, the environment's or the default."""
    if given is None:
        given = os.environ.get("OPCTL_SESSION_DIR") or default
    path = os.fspath(given)
    if not path or "\0" in path:
        raise UsageError(
            f"{path!r} is not a directory name", hint="give --session-dir a path, or leave it out"
        )
    return os.path.abspath(os.path.expanduser(path.replace("%H", os.uname().nodename)))


def socket_directories(uid: int) -> list[str]:
    """Return the folders where a daemon run by `uid` may put its socket, best first.

    The environment plays no part, so that cron and a login shell agree.
    """
    if uid == 0:
        return [SYSTEM_SOCKET_DIR]
    return [f"/run/user/{uid}/opctl", f"/tmp/opctl-{uid}"]


def socket_name(session_dir: str) -> str:
    """Return the name of the directory's socket, which is short however long the path is."""
    return _name_for(os.path.realpath(session_dir), os.path.realpath(DEFAULT_SESSION_DIR))


def _name_for(real_path: str, default_path: str) -> str:
    if real_path == default_path:
        return "opctld.sock"
    # FNV-1a, because importing hashlib would add a tenth to the run time of `opctl status`.
    # Nobody gains from a collision: only the daemon's own user can write the socket's folder.
    digest = 0xCBF29CE484222325
    for byte in os.fsencode(real_path):
        digest = ((digest ^ byte) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return f"{digest:016x}.sock"


def start_socket(session_dir: str) -> str:
    """Return the path at which systemd listens for `opctl start`, if it runs this daemon."""
    return f"{SYSTEM_SOCKET_DIR}/{socket_name(session_dir).removesuffix('.sock')}.start"


def socket_candidates(session_dir: str) -> Iterator[str]:
    """Yield the sockets on which this user may find the directory's daemon.

    The path is first taken as it is spelt, because resolving it would hang if the store does.
    """
    folders = dict.fromkeys(socket_directories(0) + socket_directories(os.geteuid()))
    spelt = _name_for(session_dir, DEFAULT_SESSION_DIR)
    yield from (f"{folder}/{spelt}" for folder in folders)
    if (name := socket_name(session_dir)) != spelt:
        yield from (f"{folder}/{name}" for folder in folders)
