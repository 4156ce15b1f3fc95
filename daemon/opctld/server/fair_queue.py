"""Lets ordinary users' jobs into the control thread's queue, one at a time and in turn."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from opctld.server.commands import Request, Result
from opctld.server.limits import Pace


class _Turn(NamedTuple):
    job: Request
    pace: Pace
    submit: Callable[[Request], None]


class FairQueue:
    """An administrator's command so waits for one such job at most, however many are asked for."""

    def __init__(self) -> None:
        # By uid, with the user who was served last at the end.
        self._waiting: dict[int, list[_Turn]] = {}
        self._running: _Turn | None = None
        self._cpu_seconds = 0.0

    def add(self, uid: int, job: Request, pace: Pace, submit: Callable[[Request], None]) -> None:
        self._waiting.setdefault(uid, []).append(_Turn(job, pace, submit))

    def advance(self) -> float | None:
        """Submit the next job if it is due. Otherwise, the time at which one will be, if known."""
        if self._running or not self._waiting:
            return None
        now = time.monotonic()
        for uid, turns in self._waiting.items():
            if turn := next((turn for turn in turns if turn.pace.ready_at <= now), None):
                turns.remove(turn)
                del self._waiting[uid]
                if turns:
                    self._waiting[uid] = turns
                self._running = turn
                turn.submit(replace(turn.job, run=self._run))
                return None
        return min(turn.pace.ready_at for turns in self._waiting.values() for turn in turns)

    def finish(self) -> None:
        assert self._running is not None
        self._running.pace.charge(time.monotonic(), self._cpu_seconds)
        self._running = None

    def _run(self) -> Result:
        """On the control thread."""
        assert self._running is not None
        before = time.thread_time()
        try:
            return self._running.job.run()
        finally:
            self._cpu_seconds = time.thread_time() - before
