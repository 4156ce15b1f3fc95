"""What the daemon does before it samples: gets its first request, its config and its store."""

import contextlib
import os
import resource
import signal
import socket
import time
from collections.abc import Iterator
from typing import Any

from opcollect.perf import syscalls
from opcore import locations, protocol
from opcore.config import read_config
from opcore.errors import OpctlError, StoreBusy, StoreError
from opcore.rlimits import raise_soft_limits
from opcore.store import hosts
from opcore.store.folder import Folder
from opcore.store.leases import Lease
from opctld.systemd import first_request
from opctld.systemd.manager import Manager
from opctld.systemd.stop_marker import StopMarker

_LAUNCH_SECONDS = 60


def first_message(
    session_dir: str,
    launcher: socket.socket | None,
    manager: Manager | None,
    stop_marker: StopMarker | None,
) -> dict[str, Any]:
    """Return the request of the client that caused this start, or else `start` or `stop`."""
    if launcher:
        deadline = time.monotonic() + _LAUNCH_SECONDS
        return protocol.receive(launcher, protocol.MAX_REQUEST_BYTES, deadline)
    if manager and manager.client:
        message = first_request.receive(manager.client)
    else:
        message = {"command": "stop" if stop_marker and stop_marker.exists() else "start"}
    if manager and manager.start_socket:
        first_request.require_same_directory(manager.start_socket, session_dir)
    return message


def load_config(path: str | None, message: dict[str, Any]) -> dict[str, object]:
    """Return the config file's settings, unless the first message brings its own.

    A file named with --config is also put into a `start`, so that it replaces a saved config.
    """
    if message.get("config") is not None:
        return {}
    config = read_config(path)
    if path and message["command"] == "start":
        message["config"] = config
    return config


def prepare_process() -> None:
    """Leave the working directory, ignore SIGHUP, and raise the limit on open files."""
    syscalls.keep_heap_small()
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            os.chdir("/")
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            raise_soft_limits(resource.RLIMIT_NOFILE)
            return
    raise OpctlError(
        "/proc is missing, or shows the processes of another PID namespace",
        hint="mount this namespace's own, as `unshare --mount-proc` does",
    )


@contextlib.contextmanager
def own_store(session_dir: str, manager: Manager | None) -> Iterator[tuple[Folder, Lease]]:
    """Take the store for this daemon alone. A refusal gets the cure that suits how it was run."""
    try:
        with hosts.own_for_daemon(session_dir) as taken:
            yield taken
    except StoreBusy as error:
        if manager:
            error.hint = "if `opctl start` started a daemon outside systemd, run `opctl shutdown`"
        raise
    except StoreError as error:
        is_refused = isinstance(error.__cause__, PermissionError) and os.geteuid() != 0
        if is_refused and session_dir == locations.DEFAULT_SESSION_DIR:
            error.hint = "use sudo, or profile one command without root: `opctl record -- COMMAND`"
        raise
