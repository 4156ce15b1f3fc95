"""The commands by which users read their own part of the store, and the thread that serves them.

It is a thread of its own so that no reader delays a flush, and no flush a reader.
"""

import contextlib
import fcntl
import os
import queue
import socket
import termios
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from opcore.errors import ProtocolError
from opcore.protocol import MAX_DESCRIPTORS
from opcore.store.folder import Folder
from opctld.server.commands import Request, Result
from opctld.server.control_thread import Reply, reply_to
from opctld.server.redaction import redacted
from opctld.server.user_view import UserView, is_sample_file


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _are_files(value: object) -> bool:
    return (
        isinstance(value, list)
        and len(value) <= MAX_DESCRIPTORS
        and all(map(is_sample_file, value))
    )


_CHECKS: dict[str, tuple[Callable[[object], bool], str]] = {
    "name": (_is_text, "a session's name"),
    "handle": (_is_text, "the result of `session`"),
    "after": (_is_text, "a file's name, or empty"),
    "files": (_are_files, f"a list of at most {MAX_DESCRIPTORS} sample files"),
    "file": (is_sample_file, "a sample file's name"),
    "position": (lambda value: isinstance(value, int), "a number"),
    "digest": (_is_text, "a kept file's name"),
}
COMMANDS = {
    "sessions": (),
    "session": ("name",),
    "journal": ("handle",),
    "files": ("handle", "after"),
    "open": ("handle", "files"),
    "symbols": ("handle", "file", "position", "digest"),
}
_SEE_DOCS = "see docs/protocol.md; after an upgrade, restart the daemon"


@dataclass(frozen=True)
class Loan(Request):
    """Its result may list open `descriptors`, which the server sends along and gives back."""


class DescriptorServer:
    def __init__(self, root: Folder) -> None:
        self._shelf = UserView(root)
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def job_for(self, request: dict[str, Any], uid: int) -> Loan | None:
        """None if the command is not one of these."""
        command = request.get("command")
        if not isinstance(command, str) or command not in COMMANDS:
            return None
        names = COMMANDS[command]
        if unknown := request.keys() - {"version", "command", *names}:
            raise ProtocolError(f"{command} takes no {min(unknown)[:80]!r}", _SEE_DOCS)
        for name in names:
            is_valid, meaning = _CHECKS[name]
            if not is_valid(request.get(name)):
                raise ProtocolError(f"{name} must be {meaning}", _SEE_DOCS)
        work = partial(self._serve, command, uid, *(request[name] for name in names))
        return Loan(partial(redacted, work, "read your part of the store"))

    def submit(self, job: Request, deliver: Callable[[Reply], None]) -> None:
        self._work.put(lambda: deliver(reply_to(job)))

    def give_back(self, descriptors: list[int]) -> None:
        """They are closed on this thread, because on a network file system that can hang."""
        self._work.put(partial(_close, descriptors))

    def run(self) -> NoReturn:
        while True:
            self._work.get()()

    def _serve(self, command: str, uid: int, *arguments: Any) -> Result:
        match command:
            case "sessions":
                return {"sessions": self._shelf.sessions(uid)}
            case "session":
                return {"handle": self._shelf.open_session(uid, *arguments)}
            case "journal":
                return {"journal": self._shelf.journal(uid, *arguments)}
            case "files":
                return self._shelf.files(uid, *arguments)
            case "open":
                return self._open(uid, *arguments)
            case _:
                return {"descriptors": [self._shelf.open_symbols(uid, *arguments)]}

    def _open(self, uid: int, handle: str, names: list[str]) -> Result:
        opened: dict[str, int] = {}
        try:
            for name in dict.fromkeys(names):
                if (descriptor := self._shelf.open_file(uid, handle, name)) is not None:
                    opened[name] = descriptor
        except BaseException:
            _close(list(opened.values()))
            raise
        return {"files": list(opened), "descriptors": list(opened.values())}


def has_unread(connection: socket.socket) -> bool:
    """Whether some of what was sent still waits in the kernel for the client."""
    return any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            os.close(descriptor)
