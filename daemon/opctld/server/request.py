"""A request that has been checked and is ready to run, and the client that it came from."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from opcore import protocol
from opcore.errors import OpctlError, ProtocolError

log = logging.getLogger(__name__)

Message = dict[str, Any]
Result = dict[str, Any]
Reply = dict[str, Any]


@dataclass(frozen=True)
class Peer:
    """The client at the other end of a connection, as SO_PEERCRED identifies it."""

    uid: int
    is_admin: bool
    pid: int = 0
    has_hung_up: Callable[[], bool] = field(default=lambda: False, compare=False)


@dataclass(frozen=True)
class Request:
    """The work that a message asks for, and how the server is to schedule it."""

    run: Callable[[], Result]
    is_instant: bool = False  # It touches no disk, so the server runs it without queueing.
    ends_daemon: bool = False
    syncs: bool = False  # It counts against an ordinary user's rate of dumps.


def result_of(request: Request) -> Result:
    """Run the request. Whatever goes wrong is raised as an OpctlError."""
    try:
        return request.run()
    except OpctlError:
        raise
    except Exception as error:
        log.exception("a command failed")
        hint = "this is a fault in opctl: please report it; `opctl doctor` checks the machine"
        raise OpctlError(f"the daemon failed: {error!r}", hint) from error


def reply_to(request: Request) -> Reply:
    """Run the request, and return the reply that carries its result or its error."""
    try:
        return {"result": result_of(request)}
    except OpctlError as error:
        return protocol.failure(error)


def malformed(problem: str) -> ProtocolError:
    """Return the error for a message with a wrong command or argument."""
    return ProtocolError(
        problem, "see docs/reference/protocol.md; after an upgrade, restart the daemon"
    )


def refuse_other_arguments(message: Message, known: Collection[str]) -> None:
    if unknown := message.keys() - {"version", "command", *known}:
        raise malformed(f"{message['command']} takes no {min(unknown)[:80]!r}")
