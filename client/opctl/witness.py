"""A process that tells a wrapper whether a signal has reached its command too.

A signal does not say whether it was sent to one process, to a process group or to a whole job.
The witness is a sibling of the command whose pid nobody knows, so it gets only the last two kinds.
It also does to the command what SIGSTOP and SIGKILL, which cannot be caught, did to the wrapper.
"""

import contextlib
import fcntl
import os
import signal
import socket
import time
from typing import NoReturn

from opcore.proc import stat_fields

ALL_SIGNALS = frozenset(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
_NAME = b"signal-witness"
_POLL_SECONDS = 0.25
# How long before the wrapper's a signal may have come, and still be the same one.
_MEMORY_SECONDS = 2.0
_ANSWER_SECONDS = 2.0


class Witness:
    """Forks the witness. Block every signal first, and close it once the command has ended."""

    def __init__(self, command_pid: int, command: list[str]) -> None:
        wrapper_pid = os.getpid()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    _rename(command)
                    _Watch(theirs, wrapper_pid, command_pid).run()
                finally:
                    os._exit(0)
        self._socket.settimeout(_ANSWER_SECONDS)
        self._questions = 0
        self.has_seen(0)  # It is ready.

    def has_seen(self, number: int) -> bool:
        """Whether it got this signal lately. Each one that it got answers one question."""
        answer = b""
        with contextlib.suppress(OSError):
            if is_stopped(self.pid):  # With the group, of which only the wrapper was continued.
                os.kill(self.pid, signal.SIGCONT)
            self._socket.send(bytes([number]), socket.MSG_NOSIGNAL)
            self._questions += 1
            while self._questions:  # If it was stopped, earlier answers are still to come.
                answer = self._socket.recv(1)
                self._questions -= 1
        return answer == b"y" and not self._questions

    def close(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored.
            os.waitpid(self.pid, 0)
        self._socket.close()


class _Watch:
    """The loop that runs in the witness's process."""

    def __init__(self, wrapper: socket.socket, wrapper_pid: int, command_pid: int) -> None:
        self._wrapper, self._wrapper_pid, self._command_pid = wrapper, wrapper_pid, command_pid
        self._seen: list[tuple[int, float]] = []
        self._were_both_stopped = False
        close_all_but(wrapper.fileno())
        # A question then raises SIGIO, so that there is only one thing to wait for.
        fcntl.fcntl(wrapper, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(wrapper, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def run(self) -> NoReturn:
        while True:
            try:
                question = self._wrapper.recv(1)
            except BlockingIOError:
                self._take_signals(_POLL_SECONDS)
                self._follow_group()
                self._mirror_stops()
                continue
            except ConnectionError:
                question = b""
            if not question:  # The wrapper was killed, and alone the command would have been.
                os.kill(self._command_pid, signal.SIGKILL)
                os._exit(0)
            self._take_signals(0)
            self._follow_group()
            match = next((seen for seen in self._seen if seen[0] == question[0]), None)
            if match:
                self._seen.remove(match)
            with contextlib.suppress(ConnectionError):
                self._wrapper.send(b"y" if match else b"n")

    def _take_signals(self, seconds: float) -> None:
        while received := signal.sigtimedwait(ALL_SIGNALS, seconds):
            seconds = 0
            is_from_kernel = received.si_code > 0
            is_question = received.si_signo == signal.SIGIO and is_from_kernel
            if not is_question and (is_from_kernel or received.si_pid != self._wrapper_pid):
                self._seen.append((received.si_signo, time.monotonic()))
        self._seen = [seen for seen in self._seen if seen[1] > time.monotonic() - _MEMORY_SECONDS]

    def _follow_group(self) -> None:
        """Leave the process group if the command has, as `timeout` does: its signals miss it."""
        with contextlib.suppress(OSError):
            if os.getpgrp() == os.getpgid(self._wrapper_pid) != os.getpgid(self._command_pid):
                os.setpgid(0, 0)
                self._seen.clear()

    def _mirror_stops(self) -> None:
        with contextlib.suppress(OSError):
            if not is_stopped(self._wrapper_pid):
                self._were_both_stopped = False
            elif is_stopped(self._command_pid):
                self._were_both_stopped = True
            elif any(number == signal.SIGCONT for number, _ in self._seen):
                pass  # The whole job is being continued, and the wrapper's turn will come.
            elif self._were_both_stopped:
                os.kill(self._wrapper_pid, signal.SIGCONT)
            else:
                os.kill(self._command_pid, signal.SIGSTOP)
                if not is_stopped(self._wrapper_pid):  # It was continued in between.
                    os.kill(self._command_pid, signal.SIGCONT)


def close_all_but(*spared: int) -> None:
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))).difference(spared):
        with contextlib.suppress(OSError):  # One of them was the listing's own.
            os.close(descriptor)


def is_stopped(pid: int) -> bool:
    return stat_fields(pid)[0] == b"T"


def _rename(command: list[str]) -> None:
    """Take a name that `pkill` matches when it matches the command, and not for the wrapper's."""
    with contextlib.suppress(OSError), open("/proc/self/comm", "wb") as comm:
        comm.write(_NAME)
    with contextlib.suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        start, end = map(int, stat_fields("self")[45:47])
        title = b"\0".join([_NAME, *map(os.fsencode, command)])
        memory.seek(start)
        memory.write(title[: end - start - 1].ljust(end - start, b"\0"))
