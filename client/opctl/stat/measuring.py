"""Drives the private tool that holds the counters, for as long as a run lasts."""

import math
import signal
import time
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from opcore.errors import DaemonEnded, OpctlError
from opctl.held import ENDING_SIGNALS, next_signal
from opctl.launch import launch
from opctl.output import warn

_POLL_SECONDS = 0.05


class Run(Protocol):
    """What decides how long the counting lasts. A HeldCommand is one."""

    def cancel(self) -> None: ...
    def release(self) -> None: ...
    def ends_by(self, deadline: float) -> bool: ...
    def wait(self) -> int: ...


class Vigil:
    """A run with no command: until a signal comes or, if there are any, the processes end."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._births = {pid: _birth_of(pid) for pid in pids}
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._signals = ENDING_SIGNALS - {signal.SIGHUP} if is_under_nohup else ENDING_SIGNALS

    def cancel(self) -> None:
        """Nothing is held."""

    def release(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)

    def ends_by(self, deadline: float) -> bool:
        while not self._have_all_ended():
            pause = _POLL_SECONDS if self._births else math.inf
            if next_signal(self._signals, min(deadline, time.monotonic() + pause)):
                break
            if time.monotonic() >= deadline:
                return False
        return True

    def wait(self) -> int:
        return 0

    def _have_all_ended(self) -> bool:
        running = (birth and birth == _birth_of(pid) for pid, birth in self._births.items())
        return bool(self._births) and not any(running)


def _birth_of(pid: int) -> bytes | None:
    """What tells a process from a later one with its pid. None once its last thread has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    state, threads, start_time = fields[0], fields[17], fields[19]
    return None if (state, threads) == (b"Z", b"1") else start_time


class Measurement:
    """The counters are open once this exists, and count from `enable` on."""

    def __init__(self, request: dict[str, Any], timeout: float) -> None:
        self._timeout = timeout
        opened, self._connection, self._tool = launch(
            request | {"command": "open"}, time.monotonic() + timeout, module="opctld.tools.stat"
        )
        self.notes: list[str] = opened["notes"]

    def enable(self) -> None:
        self._call("enable")

    def counts(self, run: Run, interval: float | None) -> Iterator[dict[str, Any]]:
        """Those of each interval, and lastly those of what remains when the run ends."""
        began = time.monotonic()
        elapsed, has_ended = 0.0, False
        while not has_ended:
            now = time.monotonic()
            # Ticks keep to their grid, and those that were missed are not made up for.
            tick = now + interval - (now - began) % interval if interval else math.inf
            has_ended = run.ends_by(tick)
            counts = self._call("read")
            elapsed += counts["seconds"]
            yield counts | {"time": elapsed} if interval else counts
        if self._call("descendants")["are_running"]:
            warn("the command has left processes running, which are counted only up to its end")

    def close(self) -> None:
        self._connection.close()
        self._tool.kill()  # It has nothing to save, and may be why a call timed out.
        self._tool.wait()

    def _call(self, command: str) -> dict[str, Any]:
        try:
            return self._connection.call({"command": command}, time.monotonic() + self._timeout)
        except DaemonEnded:
            raise OpctlError(
                "the counts are lost: the process that held the counters has ended",
                hint="find out what killed it, and try again",
            ) from None
