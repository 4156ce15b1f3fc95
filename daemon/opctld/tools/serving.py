"""The loop that every tool runs: requests come on the socket that its launcher passed."""

import argparse
import contextlib
import resource
import socket
import time
from collections.abc import Callable
from typing import Any

from opcore import protocol
from opcore.errors import OpctlError

Message = dict[str, Any]
_A_YEAR = 365 * 86400


def serve(answer: Callable[[Message], Message]) -> None:
    """Reply to each request with its answer or its OpctlError, until the launcher has gone."""
    parser = argparse.ArgumentParser(description="opctl starts this for itself.")
    parser.add_argument("--launch-fd", type=int, required=True)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with (
        socket.socket(fileno=parser.parse_args().launch_fd) as launcher,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        while True:
            deadline = time.monotonic() + _A_YEAR
            request = protocol.receive(launcher, protocol.MAX_REQUEST_BYTES, deadline)
            try:
                reply = {"result": answer(request)}
            except OpctlError as error:
                reply = protocol.failure(error)
            launcher.sendall(protocol.encode(reply))
