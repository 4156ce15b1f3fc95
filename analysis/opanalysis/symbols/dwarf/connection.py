"""Starts the process that calls libdw, asks it, and replaces it when a file has killed it."""

import signal
import socket
import subprocess
import weakref
from typing import Any

import msgpack

from opcore.errors import OpctlError
from opcore.launching import python_command

LIBRARY = "libdw.so.1"
TIMEOUT_SECONDS = 60


class WorkerDied(Exception):
    """The message says how."""


class Connection:
    """One process serves every image of a profile."""

    def __init__(self) -> None:
        self._worker: _Worker | None = None

    def ask(self, *query: object) -> dict[str, Any]:
        """Raises WorkerDied, or OpctlError if there is no libdw."""
        # After any exception, Ctrl-C included, a late answer must not pass for the next one.
        worker, self._worker = self._worker or _Worker(), None
        answer = worker.ask(query)
        self._worker = worker
        return answer


class _Worker:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        command = python_command("opanalysis.symbols.dwarf.worker")
        with theirs:
            self._process = subprocess.Popen(
                [*command, LIBRARY, str(TIMEOUT_SECONDS)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        weakref.finalize(self, _end, self._process, self._socket)
        self._answers = msgpack.Unpacker()
        if error := self._receive().get("error"):
            raise OpctlError(
                f"lines and inlined functions need libdw, which cannot be loaded: {error}",
                hint="install libdw1 (Debian, Ubuntu, SUSE) or elfutils-libs (RHEL, Fedora)",
            )

    def ask(self, query: tuple[object, ...]) -> dict[str, Any]:
        try:
            self._socket.sendall(msgpack.packb(query), socket.MSG_NOSIGNAL)
            return self._receive()
        except ConnectionError:
            raise self._death() from None

    def _receive(self) -> dict[str, Any]:
        while not isinstance(answer := next(self._answers, None), dict):
            if not (data := self._socket.recv(65536)):
                raise self._death()
            self._answers.feed(data)
        return answer

    def _death(self) -> WorkerDied:
        status = self._process.wait()
        if status == -signal.SIGALRM:
            return WorkerDied(f"libdw gave no answer within {TIMEOUT_SECONDS} s")
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return WorkerDied(f"the process that calls libdw ended: {how}")


def _end(process: "subprocess.Popen[bytes]", connection: socket.socket) -> None:
    connection.close()
    process.kill()
    process.wait()
