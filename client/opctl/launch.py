"""Starts an opctld process, and hands it its first request."""

import os
import socket
import subprocess
from collections.abc import Sequence
from typing import Any

from opcore.errors import DaemonEnded, OpctlError
from opcore.launching import python_command
from opctl.connection import Connection


def launch(
    request: dict[str, Any], deadline: float, flags: Sequence[str] = (), module: str = "opctld"
) -> tuple[dict[str, Any], Connection, "subprocess.Popen[bytes]"]:
    """The request's result, with the connection and the process that a private daemon lives by."""
    ours, theirs = socket.socketpair()
    connection = Connection(ours)
    command = [*python_command(module), f"--launch-fd={theirs.fileno()}", *flags]
    # Until the daemon has opened its log, this catches what a broken installation prints.
    with theirs, open(os.memfd_create("stderr"), "w+b") as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            pass_fds=[theirs.fileno()],
            cwd="/",
            env={},
            start_new_session=True,
        )
        theirs.close()
        try:
            return connection.call(request, deadline), connection, process
        except BaseException as error:
            connection.close()
            try:
                process.wait(1)
            except subprocess.TimeoutExpired:
                process.kill()
            errors.seek(0)
            last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            if last_words and isinstance(error, DaemonEnded):
                raise OpctlError(
                    f"the daemon could not start: {last_words}", hint="reinstall opctl"
                ) from None
            raise
