"""A command that is forked at once, and held back until whatever measures it is ready."""

import contextlib
import errno
import os
import shutil
import signal
import time
from typing import NoReturn

from opcore.errors import OpctlError
from opctl.streams import tell

ENDING_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})
_AWAITED = ENDING_SIGNALS | {signal.SIGCHLD}
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class CannotRun(OpctlError):
    """The command could not be started. The exit status is the one that a shell would give."""

    def __init__(self, name: str, reason: str, *, exists: bool) -> None:
        hint = "check its permissions" if exists else "check its spelling, or give its path"
        super().__init__(f"cannot run {name}: {reason}", hint)
        self.exit_status = _NOT_EXECUTABLE if exists else _NOT_FOUND


class HeldCommand:
    """Either `cancel` it, or `release` it and `wait`."""

    def __init__(self, command: list[str]) -> None:
        path = shutil.which(command[0])
        if path is None:
            exists = "/" in command[0] and os.path.exists(command[0])
            reason = "it is not executable" if exists else "command not found"
            raise CannotRun(command[0], reason, exists=exists)
        self.path = os.path.realpath(path)
        self._status: int | None = None
        gate, self._release = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._release)
            _wait_and_exec(gate, path, command)
        os.close(gate)

    def cancel(self) -> None:
        os.close(self._release)
        with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored.
            os.waitpid(self.pid, 0)

    def release(self) -> None:
        """From here on no signal interrupts this process, so that Ctrl-C keeps the results."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no status is kept.
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        with contextlib.suppress(BrokenPipeError):
            os.write(self._release, b"go")
        os.close(self._release)

    def wait(self) -> int:
        """Pass signals on until it ends, and return its exit status as a shell would."""
        while (status := self._poll()) is None:
            self._relay(signal.sigwaitinfo(_AWAITED))
        return status

    def ends_by(self, deadline: float) -> bool:
        """Like `wait`, but no longer than a `time.monotonic` deadline."""
        while self._poll() is None:
            received = next_signal(_AWAITED, deadline)
            if received is None:
                return False
            self._relay(received)
        return True

    def _poll(self) -> int | None:
        if self._status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1])
            self._status = status if status >= 0 else 128 - status
        return self._status

    def _relay(self, received: signal.struct_siginfo) -> None:
        # What the terminal sends has reached the command already.
        if received.si_signo in ENDING_SIGNALS and received.si_code <= 0:
            with contextlib.suppress(PermissionError):
                os.kill(self.pid, received.si_signo)


def next_signal(blocked: frozenset[int], deadline: float) -> signal.struct_siginfo | None:
    """Take one of these signals, or None at the deadline."""
    while (seconds := deadline - time.monotonic()) > 0:
        # Stopped and continued past its timeout, sigtimedwait returns an uninitialised result.
        received = signal.sigtimedwait(blocked, min(seconds, 3600))
        if received and received.si_signo in blocked:
            return received
    return signal.sigtimedwait(blocked, 0)


def _original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own in the C locale, which could change what the command does."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.read(256)


def _wait_and_exec(gate: int, path: str, command: list[str]) -> NoReturn:
    status = 1
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself.
            signal.signal(number, signal.SIG_DFL)
        if os.read(gate, 2):
            environment = _original_environment()
            try:
                os.execvpe(command[0], command, environment)
            except OSError as error:
                if error.errno != errno.ENOEXEC or _is_binary(path):
                    raise
            # A script with no #! line, as a shell would run it.
            os.execve("/bin/sh", ["sh", path, *command[1:]], environment)
    except OSError as error:
        tell(f"opctl: cannot run {command[0]}: {error.strerror}")
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    finally:
        os._exit(status)
