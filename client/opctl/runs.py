"""Stands in for a HeldCommand when `stat`, `ocount` or `operf` measures with no command."""

import math
import signal
import time
from collections.abc import Mapping, Sequence

from opcore.proc import start_ticks
from opctl.held import next_signal

_ENDING_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})
_POLL_SECONDS = 0.05


class OpenEndedRun:
    """A run with no command. It lasts until a signal comes, or until all of `pids` have ended."""

    returncode = None
    totals: Mapping[str, int] = {}

    def __init__(self, pids: Sequence[int]) -> None:
        self._start_times = {pid: start_ticks(pid) for pid in pids}
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._signals = _ENDING_SIGNALS - {signal.SIGHUP} if is_under_nohup else _ENDING_SIGNALS

    def cancel(self) -> None:
        """Do nothing, since no command is held."""

    def release(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)

    def ends_by(self, deadline: float) -> bool:
        while not self._have_all_ended():
            pause = _POLL_SECONDS if self._start_times else math.inf
            if next_signal(self._signals, min(deadline, time.monotonic() + pause)):
                break
            if time.monotonic() >= deadline:
                return False
        return True

    def wait(self) -> int:
        return 0

    def _have_all_ended(self) -> bool:
        running = (start and start == start_ticks(pid) for pid, start in self._start_times.items())
        return bool(self._start_times) and not any(running)
