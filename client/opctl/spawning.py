"""Runs one of opctld's programs, and notes how it ended if it never answers."""

import contextlib
import os
import resource
import socket
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from opcore.connection import Connection
from opcore.errors import DaemonEnded, OpctlError
from opcore.launching import python_command, python_environment

Launched = tuple[dict[str, Any], Connection, "subprocess.Popen[bytes]"]


class Crashed(OpctlError):
    """The process ended with its first request unanswered."""

    def __init__(self, last_words: str, returncode: int | None) -> None:
        self.last_words = last_words
        self.signal = -returncode if returncode and returncode < 0 else None
        silence = f"signal {self.signal} ended it" if self.signal else "it ended without a word"
        super().__init__(last_words or silence)


def spawn(request: dict[str, Any], deadline: float, flags: Sequence[str], module: str) -> Launched:
    ours, theirs = socket.socketpair()
    connection = Connection(ours)
    command = [*python_command(module), f"--launch-fd={theirs.fileno()}", *flags]
    # Until the daemon has opened its log, this catches what a broken installation prints.
    with theirs, open(os.memfd_create("stderr"), "w+b") as errors:
        with _soft_process_limit_lifted():
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[theirs.fileno()],
                cwd="/",
                env=python_environment(),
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
            if isinstance(error, DaemonEnded):
                errors.seek(0)
                raise Crashed(last_line(errors.read()), process.returncode) from None
            raise


@contextlib.contextmanager
def _soft_process_limit_lifted() -> Iterator[None]:
    """A job script's `ulimit -Su` is meant for its command, which may leave no room for this."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    resource.setrlimit(resource.RLIMIT_NPROC, (hard, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
