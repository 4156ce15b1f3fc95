"""Starts helpers from a descriptor table that has none of the users' files in it.

A new process closes what it inherits, and FUSE waits for its server at each close. So while the
daemon read from one user's hung server, through an overlay, it could start nobody's inspector.
"""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import threading
from collections.abc import Iterator
from typing import NamedTuple

from opcore import helper
from opctld.spawning import thread

_ANSWER = struct.Struct("i")


class _Child:
    """A process that the thread has started, with the few methods of a Popen that are needed."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self._lock = threading.Lock()  # Once it is reaped, its pid can be another's.

    def poll(self) -> int | None:
        with self._lock:
            if self.returncode is None:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def kill(self) -> None:
        with self._lock:
            if self.returncode is None:
                os.kill(self.pid, signal.SIGKILL)


Process = _Child | subprocess.Popen[bytes]


class Spawned(NamedTuple):
    """A helper, and the socket that is its standard input."""

    connection: socket.socket
    process: Process


class Spawner:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: socket.socket | None = None

    def prepare(self) -> None:
        """Start the thread, before any user's file is open. Only root's daemon has several users.

        A container that forbids `unshare` lets no user make such a mount either.
        """
        if self._connection or os.geteuid() != 0:
            return
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, _signals_blocked(), contextlib.suppress(OSError, RuntimeError):
            threading.Thread(target=thread.serve, args=[theirs.fileno()], daemon=True).start()
            _answer(ours)
            self._connection = ours

    def spawn(self, module: str) -> Spawned:
        """Start a helper that no signal to a whole batch job ends. Raises OSError."""
        if not self._connection:
            with _signals_blocked():
                started = helper.Helper(module, socket_type=socket.SOCK_SEQPACKET)
            return Spawned(started.socket, started.process)
        variables = map("=".join, helper.bare_environment().items())
        request = os.fsencode("\0".join([*helper.command_line(module), "", *variables, "", ""]))
        with contextlib.ExitStack() as on_failure:
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            on_failure.enter_context(ours)
            with theirs, self._lock:
                socket.send_fds(self._connection, [request], [theirs.fileno()])
                child = _Child(_answer(self._connection))
            on_failure.pop_all()
        helper.pass_on_priority(child.pid)
        return Spawned(ours, child)


def _answer(connection: socket.socket) -> int:
    if not (packed := connection.recv(_ANSWER.size)):
        raise ConnectionResetError("the thread that starts helpers has ended")
    if (number := int(_ANSWER.unpack(packed)[0])) < 0:
        raise OSError(-number, os.strerror(-number))
    return number


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """Block all signals. A new thread or process inherits that."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


SPAWNER = Spawner()
