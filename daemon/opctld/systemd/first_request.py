"""Reads the request of the client whose connection made systemd start the daemon."""

import os
import socket
import time
from typing import Any

from opcore import locations, protocol
from opcore.admins import admin_group
from opcore.errors import UsageError
from opctld.server.admission import Admission
from opctld.server.limits import MESSAGE_SECONDS

_COMMANDS = ("start", "stop", "shutdown")


def receive(client: socket.socket) -> dict[str, Any]:
    """Return the client's request, which must be `start`, `stop` or `shutdown`.

    It is read before sampling begins, so that its filters apply from the first sample.
    """
    # The socket's mode keeps others out already, unless a drop-in has loosened it.
    if not Admission(admin_group()).peer_of(client).is_admin:
        raise protocol.admins_only("start")
    try:
        deadline = time.monotonic() + MESSAGE_SECONDS
        request = protocol.receive(client, protocol.MAX_REQUEST_BYTES, deadline)
    except (EOFError, OSError):
        request = {}
    if request.get("command") not in _COMMANDS:
        raise UsageError("the start socket was not asked to start", hint="use `opctl start`")
    return request


def require_same_directory(start_socket: socket.socket, session_dir: str) -> None:
    """Refuse another directory's start socket, whose clients would reach the wrong daemon."""
    expected = locations.start_socket(session_dir)
    if os.path.realpath(start_socket.getsockname()) != os.path.realpath(expected):
        raise UsageError(
            f"{start_socket.getsockname()} is not the start socket of {session_dir}",
            hint=f"make {locations.DEFAULT_SESSION_DIR} a symlink to that directory, "
            f"or set ListenStream={expected} in opctld.socket",
        )
