"""Runs one command under a private daemon, which lives no longer than this process."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

from opcore.errors import StoreBusy
from opctl.held import HeldCommand
from opctl.launch import launch
from opctl.stat.measuring import Vigil


class Recording:
    """The command is forked at once, and held until sampling is on.

    With a Vigil in its place, what the settings choose is sampled, or else the whole machine.
    """

    def __init__(
        self,
        command: list[str] | Vigil,
        session_dir: str,
        request: dict[str, Any],
        timeout: float,
        *,
        appends: bool,
    ) -> None:
        self._timeout = timeout
        self._command = HeldCommand(command) if isinstance(command, list) else command
        flags = [f"--session-dir={session_dir}", *["--append"] * appends]
        if isinstance(self._command, HeldCommand):
            flags += [f"--command-pid={self._command.pid}"]
        else:
            flags += [f"--command-pid={os.getpid()}", "--unfiltered"]
        try:
            _, self._connection, self._daemon = launch(request, self._deadline(), flags)
        except BaseException as error:
            self._command.cancel()
            if isinstance(error, StoreBusy):
                error.hint = "give this recording a --session-dir of its own"
            raise

    def run(self, announce: Callable[[], object] = lambda: None) -> int:
        """Let the command run, and return its exit status as a shell would.

        By the time that it calls `announce`, a signal ends the run and loses nothing.
        """
        self._command.release()
        announce()
        self._command.ends_by(math.inf)
        return self._command.wait()

    def finish(self) -> dict[str, Any]:
        """Write the last samples, end the daemon, and return its last status."""
        try:
            status = self._connection.call({"command": "shutdown"}, self._deadline())
        finally:
            self._connection.close()
        self._daemon.wait()
        return status

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout
