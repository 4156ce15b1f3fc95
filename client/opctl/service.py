"""Reaches a daemon that systemd owns, and that is not running just now."""

import errno
import os
import time
from typing import Any

from opcore import locations, protocol
from opcore.connection import Connection
from opcore.errors import DaemonEnded, DaemonTimeout

_SETTLE_SECONDS = 2.0
_SEE_JOURNAL = "see `systemctl status opctld` and `journalctl -u opctld`"


def call(session_dir: str, request: dict[str, Any], deadline: float) -> dict[str, Any] | None:
    """Have systemd start the daemon with this request, and return the result.

    Return None if systemd is not in charge of this session directory.
    """
    for is_last_try in (False, True):  # One that is just ending may still take the connection.
        try:
            return _call(locations.start_socket(session_dir), request, deadline)
        except DaemonEnded as error:
            if is_last_try:
                raise DaemonEnded(error.message, _SEE_JOURNAL) from None
        except DaemonTimeout:
            raise DaemonTimeout("systemd has not started the daemon yet", _SEE_JOURNAL) from None
    return None


def is_wanted_up(session_dir: str) -> bool:
    """Whether systemd runs the daemon, or is about to start it again after a failure."""
    return os.path.exists(locations.start_socket(session_dir)) and os.path.exists(
        locations.SERVICE_MARKER
    )


def wait_until_down(session_dir: str) -> None:
    """Wait until systemd has noticed that the daemon is gone.

    The wait is short, since somebody may have started it again.
    """
    deadline = time.monotonic() + _SETTLE_SECONDS
    while is_wanted_up(session_dir) and time.monotonic() < deadline:
        time.sleep(0.005)


def _call(path: str, request: dict[str, Any], deadline: float) -> dict[str, Any] | None:
    connection = Connection.unconnected()
    try:
        failure = connection.connect(path, deadline)
        if failure == errno.EACCES and os.path.exists(path):
            raise protocol.admins_only(request["command"])
        return None if failure else connection.call(request, deadline)
    finally:
        connection.close()
