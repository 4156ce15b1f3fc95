"""Runs one command under a private daemon, which lives no longer than the process that holds it."""

import math
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from opcore.errors import StoreBusy
from opctl import streams
from opctl.held import HeldCommand
from opctl.launch import launch
from opctl.runs import OpenEndedRun
from opctl.witness import close_all_but

_MAX_COMMAND_CHARACTERS = 1000


class Recording:
    """A command and its private daemon. The command is held until sampling is on.

    With an OpenEndedRun in its place, the settings choose what is sampled: by default, everything.
    """

    def __init__(
        self,
        command: list[str] | OpenEndedRun,
        session_dir: str,
        request: dict[str, Any],
        timeout: float,
        *,
        appends: bool,
        program: str = "opctl",
    ) -> None:
        self._timeout = timeout
        self._started_ns = self._ended_ns = 0
        self._command = HeldCommand(command, program) if isinstance(command, list) else command
        flags = [f"--session-dir={session_dir}", *["--append"] * appends]
        if isinstance(self._command, HeldCommand):
            flags += [f"--command-pid={self._command.pid}"]
        else:
            flags += [f"--command-pid={os.getpid()}", "--unfiltered"]
        try:
            _, self._connection, self._daemon = launch(request, self._deadline(), flags)
            self._call("command_starts", words=_shortened(command))
        except BaseException as error:
            self._command.cancel()
            if isinstance(error, StoreBusy):
                error.hint = "give this recording a --session-dir of its own"
            raise

    def run(self, announce: Callable[[], object] = lambda: None) -> int:
        """Let the command run, and return its exit status as a shell would.

        By the time that it calls `announce`, a signal ends the run and loses nothing.
        """
        self._started_ns = time.monotonic_ns()
        self._command.release()
        announce()
        self._command.ends_by(math.inf)
        self._ended_ns = time.monotonic_ns()
        return self._command.wait()

    def has_descendants(self) -> bool:
        """Whether the command, which has ended, has left processes running."""
        return bool(self._call("descendants")["are_running"])

    def detach(self) -> int:
        """Write the samples so far, and fork a process that takes the recording over.

        Returns its pid. That process gets 0, once the last descendant has ended or SIGINT has come.
        """
        self._call("dump")
        if pid := os.fork():
            self._daemon.returncode = 0  # It is no longer this process's to wait for.
            return pid
        os.setsid()
        os.chdir("/")
        for descriptor in range(3):
            streams.discard(descriptor)
        # A pipe or a PMI socket that stayed open here would keep its other end waiting.
        close_all_but(0, 1, 2, self._connection.socket.fileno())
        while self.has_descendants() and not signal.sigtimedwait({signal.SIGINT}, 0):
            pass  # The daemon waits a moment before each answer.
        self._ended_ns = time.monotonic_ns()
        return 0

    def finish(self) -> dict[str, Any]:
        """Write the last samples, end the daemon, and return its last status."""
        try:
            self._call(
                "command_ended",
                elapsed_ns=self._ended_ns - self._started_ns,
                exit_status=self._command.returncode,
                totals=dict(self._command.totals),
            )
            status = self._call("shutdown")
        finally:
            self._connection.close()
        self._daemon.wait()
        return status

    def _call(self, command: str, **arguments: object) -> dict[str, Any]:
        return self._connection.call({"command": command, **arguments}, self._deadline())

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout


def _shortened(command: list[str] | OpenEndedRun) -> list[str]:
    """Return the beginning of a command line, which may be longer than any request."""
    words: list[str] = []
    room = _MAX_COMMAND_CHARACTERS
    for word in command if isinstance(command, list) else ():
        if (room := room - len(word) - 1) < 0:
            return [*words, word[: max(len(word) + room, 0)] + "..."]
        words.append(word)
    return words
