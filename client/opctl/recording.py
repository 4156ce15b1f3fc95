"""Runs one command under a private daemon, which lives no longer than this process."""

import time
from typing import Any

from opcore.errors import StoreBusy
from opctl.held import HeldCommand
from opctl.launch import launch


class Recording:
    """The command is forked at once, and held until sampling is on."""

    def __init__(
        self,
        command: list[str],
        session_dir: str,
        request: dict[str, Any],
        timeout: float,
        *,
        appends: bool,
    ) -> None:
        self._timeout = timeout
        self._command = HeldCommand(command)
        flags = [
            f"--session-dir={session_dir}",
            f"--command-pid={self._command.pid}",
            *["--append"] * appends,
        ]
        try:
            _, self._connection, self._daemon = launch(request, self._deadline(), flags)
        except BaseException as error:
            self._command.cancel()
            if isinstance(error, StoreBusy):
                error.hint = "give this recording a --session-dir of its own"
            raise

    def run(self) -> int:
        """Let the command run, and return its exit status as a shell would."""
        self._command.release()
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
