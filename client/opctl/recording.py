"""Runs one command under a private daemon, which lives no longer than this process."""

import contextlib
import os
import shutil
import signal
import sys
import time
from typing import Any, NoReturn

from opcore.errors import OpctlError, StoreBusy
from opctl.launch import launch

_RELAYED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class CannotRun(OpctlError):
    """The command could not be started. The exit status is the one that a shell would give."""

    def __init__(self, name: str, reason: str, *, exists: bool) -> None:
        hint = "check its permissions" if exists else "check its spelling, or give its path"
        super().__init__(f"cannot run {name}: {reason}", hint)
        self.exit_status = _NOT_EXECUTABLE if exists else _NOT_FOUND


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
        if shutil.which(command[0]) is None:
            exists = "/" in command[0] and os.path.exists(command[0])
            reason = "it is not executable" if exists else "command not found"
            raise CannotRun(command[0], reason, exists=exists)
        self._timeout = timeout
        gate, self._release = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            os.close(self._release)
            _wait_and_exec(gate, command)
        os.close(gate)
        flags = [
            f"--session-dir={session_dir}",
            f"--command-pid={self._pid}",
            *["--append"] * appends,
        ]
        try:
            _, self._connection, self._daemon = launch(request, self._deadline(), flags)
        except BaseException as error:
            os.close(self._release)
            os.waitpid(self._pid, 0)
            if isinstance(error, StoreBusy):
                error.hint = "give this recording a --session-dir of its own"
            raise

    def run(self) -> int:
        """Let the command run, and return its exit status as a shell would.

        From here on no signal interrupts this process, so that Ctrl-C keeps the samples.
        """
        awaited = _RELAYED | {signal.SIGCHLD}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no status is kept.
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        with contextlib.suppress(BrokenPipeError):
            os.write(self._release, b"go")
        os.close(self._release)
        while (ended := os.waitpid(self._pid, os.WNOHANG))[0] == 0:
            received = signal.sigwaitinfo(awaited)
            # What the terminal sends has reached the command already.
            if received.si_signo in _RELAYED and received.si_code <= 0:
                with contextlib.suppress(PermissionError):
                    os.kill(self._pid, received.si_signo)
        status = os.waitstatus_to_exitcode(ended[1])
        return status if status >= 0 else 128 - status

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


def _wait_and_exec(gate: int, command: list[str]) -> NoReturn:
    status = 1
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself.
            signal.signal(number, signal.SIG_DFL)
        if os.read(gate, 2):
            os.execvp(command[0], command)
    except OSError as error:
        print(f"opctl: cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    finally:
        os._exit(status)
