"""Serves the commands that pass users descriptors: of their part of the store, and of BPF."""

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

from opcore.errors import AccessDenied
from opcore.protocol import MAX_DESCRIPTORS
from opcore.store.folder import Folder
from opctld.server.lending import Lender
from opctld.server.redaction import redacted
from opctld.server.request import (
    Message,
    Reply,
    Request,
    Result,
    malformed,
    refuse_other_arguments,
    reply_to,
)
from opctld.server.user_view import UserView, is_sample_file

_MAX_JOBS = 1024
_MAX_EVENTS = 16


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _are_files(value: object) -> bool:
    return (
        isinstance(value, list)
        and len(value) <= MAX_DESCRIPTORS
        and all(map(is_sample_file, value))
    )


def _are_jobs(value: object) -> bool:
    return isinstance(value, list) and len(value) <= _MAX_JOBS and all(map(_is_text, value))


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value >= 0


def _are_counts(value: object, lengths: range) -> bool:
    return isinstance(value, list) and len(value) in lengths and all(map(_is_count, value))


_CHECKS: dict[str, tuple[Callable[[object], bool], str]] = {
    "name": (_is_text, "a session's name"),
    "handle": (_is_text, "the result of `session`"),
    "after": (_is_text, "a file's name, or empty"),
    "files": (_are_files, f"a list of at most {MAX_DESCRIPTORS} sample files"),
    "file": (is_sample_file, "a sample file's name"),
    "position": (lambda value: isinstance(value, int), "a number"),
    "jobs": (_are_jobs, f"a list of at most {_MAX_JOBS} job IDs"),
    "since_ns": (lambda value: isinstance(value, int | None), "a number, or nil"),
    "until_ns": (lambda value: isinstance(value, int | None), "a number, or nil"),
    "digest": (_is_text, "a kept file's name"),
    "events": (lambda n: _is_count(n) and n in range(1, _MAX_EVENTS + 1), f"1 to {_MAX_EVENTS}"),
    "namespace": (partial(_are_counts, lengths=range(2, 3)), "a device and an inode"),
    "loan": (_is_count, "the result of `loan`"),
    "event": (_is_count, "a number"),
    "cpus": (
        partial(_are_counts, lengths=range(MAX_DESCRIPTORS + 1)),
        f"a list of at most {MAX_DESCRIPTORS} CPUs",
    ),
}
COMMANDS = {
    "sessions": (),
    "session": ("name",),
    "journal": ("handle",),
    "files": ("handle", "after"),
    "jobs": ("handle", "jobs", "since_ns", "until_ns"),
    "open": ("handle", "files"),
    "symbols": ("handle", "file", "position", "digest"),
    "loan": ("events", "namespace"),
    "outputs": ("loan", "event", "cpus"),
}


@dataclass(frozen=True)
class ReadRequest(Request):
    """A reading command. Its result may list open `descriptors`, which go as SCM_RIGHTS."""


class DescriptorServer:
    """Runs reading commands on a thread of their own, so reads and flushes do not wait in line."""

    def __init__(self, root: Folder, lends: Callable[[], bool] = lambda: False) -> None:
        self._view, self._lender, self._lends = UserView(root), Lender(), lends
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def parse(self, message: Message, uid: int) -> ReadRequest | None:
        """Check a message and return its request, or None if it is not a reading command."""
        command = message.get("command")
        if not isinstance(command, str) or command not in COMMANDS:
            return None
        names = COMMANDS[command]
        refuse_other_arguments(message, names)
        for name in names:
            is_valid, meaning = _CHECKS[name]
            if not is_valid(message.get(name)):
                raise malformed(f"{name} must be {meaning}")
        work = partial(self._serve, command, uid, *(message.get(name) for name in names))
        return ReadRequest(partial(redacted, work, "read your part of the store"))

    def submit(self, request: Request, deliver: Callable[[Reply], None]) -> None:
        self._work.put(lambda: deliver(reply_to(request)))

    def close_later(self, descriptors: list[int]) -> None:
        """Close descriptors on the reader thread, since that can hang on a network file system."""
        self._work.put(partial(_close, descriptors))

    def run(self) -> NoReturn:
        while True:
            self._work.get()()

    def _serve(self, command: str, uid: int, *arguments: Any) -> Result:
        match command:
            case "sessions":
                return {"sessions": self._view.sessions(uid)}
            case "session":
                return {"handle": self._view.open_session(uid, *arguments)}
            case "journal":
                return {"journal": self._view.journal(uid, *arguments)}
            case "files":
                return self._view.files(uid, *arguments)
            case "jobs":
                return {"jobs": self._view.job_records(uid, *arguments)}
            case "loan":
                if not self._lends():
                    raise AccessDenied(
                        "this node records no Python frames", "ask for python = true"
                    )
                return self._lender.lend(uid, *arguments)
            case "outputs":
                return self._lender.outputs(uid, *arguments)
            case "open":
                return self._open(uid, *arguments)
            case _:
                return {"descriptors": [self._view.open_symbols(uid, *arguments)]}

    def _open(self, uid: int, handle: str, names: list[str]) -> Result:
        opened: dict[str, int] = {}
        try:
            for name in dict.fromkeys(names):
                if (descriptor := self._view.open_file(uid, handle, name)) is not None:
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
