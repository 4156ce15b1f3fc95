"""Runs a module of this installation in a helper process, with a socket as its standard input.

msgpack is imported only to exchange messages, so that `doctor` and `--help` run without it.
"""

import contextlib
import os
import resource
import signal
import site
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from opcore.errors import OpctlError
from opcore.rlimits import soft_limit
from opcore.syscalls import memfd_create

_MAX_ERROR_BYTES = 64 * 1024


class HelperDied(OpctlError):
    """A helper ended with a request unanswered. `last_words` is its last line of errors."""

    def __init__(self, last_words: str, returncode: int | None) -> None:
        self.last_words = last_words
        self.signal = -returncode if returncode and returncode < 0 else None
        silence = f"signal {self.signal} ended it" if self.signal else "it ended without a word"
        super().__init__(last_words or silence)


class Helper:
    """A child Python that takes nothing from PATH, PYTHONPATH or the current folder.

    By default it runs in `/` and in a session of its own, with a bare environment. One that
    `is_attached` works on the user's files: it shares this process's folder, session and
    environment, and is killed when this object is freed.
    """

    def __init__(
        self,
        module: str,
        *arguments: str,
        is_attached: bool = False,
        socket_type: socket.SocketKind = socket.SOCK_STREAM,
    ) -> None:
        with contextlib.ExitStack() as on_failure:
            self.socket, theirs = socket.socketpair(socket.AF_UNIX, socket_type)
            on_failure.enter_context(self.socket)
            # A job script's `ulimit -Su` is meant for its command, and may leave no room for this.
            with theirs, soft_limit(resource.RLIMIT_NPROC):
                self._errors = memfd_create("stderr")
                weakref.finalize(self, os.close, self._errors)
                self.process = subprocess.Popen(
                    command_line(module, *arguments),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=self._errors,
                    cwd=None if is_attached else "/",
                    env=None if is_attached else bare_environment(),
                    start_new_session=not is_attached,
                )
            on_failure.pop_all()
        self._answers = _messages(self.socket)
        if is_attached:
            weakref.finalize(self, _end, self.process, self.socket)
        else:
            pass_on_priority(self.process.pid)

    def ask(self, request: object) -> Any:
        """Return the answer of a helper that calls `serve`. Raises HelperDied.

        If `socket` has a timeout, this may raise TimeoutError, after which only `death` is of use.
        """
        if self.socket.fileno() >= 0:
            with contextlib.suppress(ConnectionError, StopIteration):
                self.socket.sendall(_pack(request), socket.MSG_NOSIGNAL)
                return next(self._answers)
        raise self.death()

    def death(self) -> HelperDied:
        """Close the socket, give the helper a second to exit, and return how it ended.

        After that it is killed, but not waited for, since it may be stuck on a dead mount.
        """
        self.socket.close()
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            self.process.kill()
        start = max(os.fstat(self._errors).st_size - _MAX_ERROR_BYTES, 0)
        output = os.pread(self._errors, _MAX_ERROR_BYTES, start)
        return HelperDied(last_line(output), self.process.returncode)


def command_line(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-E", "-P", "-X", "utf8", "-m", module, *arguments]


def serve(answer: Callable[[Any], object]) -> None:
    """Answer each request of `Helper.ask`, until the other side has gone."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # Else the parent survives Ctrl-C too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with socket.socket(fileno=0) as connection, contextlib.suppress(ConnectionError):
        for request in _messages(connection):
            connection.sendall(_pack(answer(request)))


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _pack(message: object) -> bytes:
    import msgpack

    return bytes(msgpack.packb(message, unicode_errors="surrogateescape"))


def _messages(connection: socket.socket) -> Iterator[Any]:
    import msgpack

    unpacker = msgpack.Unpacker(unicode_errors="surrogateescape", max_buffer_size=0)
    while data := connection.recv(65536):
        unpacker.feed(data)
        yield from unpacker


def _end(process: "subprocess.Popen[bytes]", connection: socket.socket) -> None:
    connection.close()
    process.kill()
    process.wait()


def pass_on_priority(pid: int) -> None:
    """Give a negative nice value to the autogroup of a helper's new session, which starts at 0.

    A process's own value counts only within its autogroup. So a command that is recorded under
    `nice -n -20` could otherwise keep its daemon from the CPU until the rings overflowed.
    """
    if (nice := os.nice(0)) < 0:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/autogroup", "w") as autogroup:
            autogroup.write(str(nice))


def bare_environment() -> dict[str, str]:
    """Return what this Python needs to start, which may include LD_LIBRARY_PATH."""
    # Or it would ask the name service for the user's home, which can hang.
    environment = {"PYTHONUSERBASE": site.getuserbase()}
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    own = os.path.realpath(sys.base_prefix)
    if needed := [
        path for path in folders if path and os.path.dirname(os.path.realpath(path)) == own
    ]:
        environment["LD_LIBRARY_PATH"] = ":".join(needed)
    return environment
