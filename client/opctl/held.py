"""A command that is forked at once, and held back until whatever measures it is ready."""

import atexit
import contextlib
import errno
import math
import os
import resource
import shutil
import signal
import time
from collections import deque
from typing import NoReturn

from opcore.errors import OpctlError
from opcore.launching import original_environment, was_ignored
from opcore.proc import io_counters
from opcore.text import printable
from opctl.streams import tell
from opctl.witness import ALL_SIGNALS, Witness, is_stopped

_STOPPING_SIGNALS = signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU
# A scheduler signals a job's processes one by one, and gets this long to reach the witness.
_SENDER_SECONDS = 0.1
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class CannotRun(OpctlError):
    """The command could not be started. The exit status is the one that a shell would give."""

    def __init__(self, name: str, reason: str, *, exists: bool) -> None:
        hint = "check its permissions" if exists else "check its spelling, or give its path"
        super().__init__(f"cannot run {name}: {reason}", hint)
        self.exit_status = _NOT_EXECUTABLE if exists else _NOT_FOUND


class HeldCommand:
    """A forked child that waits to exec. Either `cancel` it, or `release` it and `wait`.

    Each signal that the command would have got alone reaches it once. `program` is the name
    under which its death by a signal is reported. Once it has ended, `returncode` is its status or
    the negated signal, and `totals` are the kernel's, under the names of a job record.
    """

    def __init__(self, command: list[str], program: str = "opctl") -> None:
        path = shutil.which(command[0])
        if path is None:
            exists = "/" in command[0] and os.path.exists(command[0])
            reason = "it is not executable" if exists else "command not found"
            raise CannotRun(command[0], reason, exists=exists)
        self.path = os.path.realpath(path)
        self._command, self._program = command, program
        self._status: int | None = None
        self.returncode: int | None = None
        self.totals: dict[str, int] = {}
        self._witness: Witness | None = None
        self._unrelayed: deque[tuple[float, int]] = deque()  # when each is due, and its number
        self._stop_signal: int | None = None
        self._has_had_ctrl_c = False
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
        """Let the command run, and block this process's signals, so Ctrl-C keeps the results."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no status is kept.
        signal.pthread_sigmask(signal.SIG_BLOCK, ALL_SIGNALS)
        with contextlib.suppress(BlockingIOError):  # Under `ulimit -u`, every signal is relayed.
            self._witness = Witness(self.pid, self._command)
        with contextlib.suppress(BrokenPipeError):
            os.write(self._release, b"go")
        os.close(self._release)

    def wait(self) -> int:
        """Pass signals on until it ends, and return its exit status as a shell would."""
        self.ends_by(math.inf)
        assert self._status is not None
        return self._status

    def ends_by(self, deadline: float) -> bool:
        """Wait as `wait` does, until a `time.monotonic` deadline. Return whether it has ended."""
        while not self._has_ended():
            while self._unrelayed and self._unrelayed[0][0] <= time.monotonic():
                self._relay(self._unrelayed.popleft()[1])
            if self._stop_signal and is_stopped(self.pid):
                self._stop_too(self._stop_signal)
            due = self._unrelayed[0][0] if self._unrelayed else math.inf
            if received := next_signal(ALL_SIGNALS, min(deadline, due)):
                self._note(received)
            elif time.monotonic() >= deadline:
                return False
        return True

    def _note(self, received: signal.struct_siginfo) -> None:
        number, is_from_kernel = received.si_signo, received.si_code > 0
        own = os.getpid(), self._witness and self._witness.pid
        if number == signal.SIGCHLD if is_from_kernel else received.si_pid in own:
            return
        self._has_had_ctrl_c |= number == signal.SIGINT and is_from_kernel
        if number in _STOPPING_SIGNALS or number == signal.SIGCONT:
            self._stop_signal = None if number == signal.SIGCONT else number
        self._unrelayed.append((time.monotonic() + _SENDER_SECONDS, number))

    def _relay(self, number: int) -> None:
        if not (self._witness and self._witness.has_seen(number)):
            with contextlib.suppress(PermissionError):
                os.kill(self.pid, number)

    def _stop_too(self, number: int) -> None:
        """Stop until SIGCONT, so that the shell sees the job stop."""
        self._stop_signal = None
        while self._unrelayed:  # A stop must not be relayed after the job has been continued.
            self._relay(self._unrelayed.popleft()[1])
        if signal.SIGCONT not in signal.sigpending():
            _take_default_action(number)

    def _has_ended(self) -> bool:
        if self._status is not None:
            return True
        # It is reaped only after the witness has gone, which may signal its pid.
        ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ending is None:
            return False
        while received := signal.sigtimedwait({signal.SIGINT}, 0):
            self._note(received)
        if self._witness:
            self._witness.close()
        self.totals = _reap(self.pid)
        self._status = self.returncode = ending.si_status
        if ending.si_code != os.CLD_EXITED:
            self.returncode = -ending.si_status
            self._status += 128
            self._tell_death(ending.si_status, has_dumped=ending.si_code == os.CLD_DUMPED)
        return True

    def _tell_death(self, number: int, *, has_dumped: bool) -> None:
        if number == signal.SIGINT and self._has_had_ctrl_c:
            # A shell goes on with its script unless the child that it waits for dies of Ctrl-C too.
            atexit.register(_take_default_action, number)
        elif number not in (signal.SIGINT, signal.SIGPIPE):  # Shells say nothing of these.
            cause = f"signal {number}: {signal.strsignal(number)}{' (core dumped)' * has_dumped}"
            tell(printable(f"{self._program}: {self._command[0]} was ended by {cause}"))


def _reap(pid: int) -> dict[str, int]:
    """Reap a child, and return its totals. Its I/O counters then become a part of the parent's."""
    before = _own_io()
    usage = os.wait4(pid, 0)[2]
    # The child was a copy of this process until its exec, so a lower peak says nothing.
    has_grown = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {name: count - before[name] for name, count in _own_io().items()} | {
        "cpu_ns": round((usage.ru_utime + usage.ru_stime) * 1e9),
        "page_faults": usage.ru_minflt + usage.ru_majflt,
        "memory_peak_bytes": usage.ru_maxrss * 1024 * has_grown,
    }


def _own_io() -> dict[str, int]:
    with contextlib.suppress(OSError):
        return io_counters("self")
    return {}


def _take_default_action(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.pthread_sigmask(signal.SIG_BLOCK, {number})


def next_signal(blocked: frozenset[int], deadline: float) -> signal.struct_siginfo | None:
    """Take one of these signals, or None at the deadline."""
    while (seconds := deadline - time.monotonic()) > 0:
        # Stopped and continued past its timeout, sigtimedwait returns an uninitialised result.
        received = signal.sigtimedwait(blocked, min(seconds, 3600))
        if received and received.si_signo in blocked:
            return received
    return signal.sigtimedwait(blocked, 0)


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.read(256)


def _wait_and_exec(gate: int, path: str, command: list[str]) -> NoReturn:
    status = 1
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself.
            signal.signal(number, signal.SIG_IGN if was_ignored(number) else signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if os.read(gate, 2):
            environment = original_environment()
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
