"""Admits ordinary users' requests to a serving thread one at a time, round-robin by user."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from opctld.server.limits import RateLimit
from opctld.server.request import Request, Result


class _Queued(NamedTuple):
    request: Request
    limit: RateLimit
    submit: Callable[[Request], None]


class FairQueue:
    """Holds ordinary users' requests until the last one is done and their rate limit allows.

    Administrators bypass it, so their requests wait for one user's request at most.
    """

    def __init__(self) -> None:
        # By uid, with the user who was served last at the end.
        self._waiting: dict[int, list[_Queued]] = {}
        self._running: _Queued | None = None
        self._cpu_seconds = 0.0

    def add(
        self, uid: int, request: Request, limit: RateLimit, submit: Callable[[Request], None]
    ) -> None:
        self._waiting.setdefault(uid, []).append(_Queued(request, limit, submit))

    def advance(self) -> float | None:
        """Submit the next request if it is due. Otherwise return when one will be, if known."""
        if self._running or not self._waiting:
            return None
        now = time.monotonic()
        for uid, queued in self._waiting.items():
            if due := next((one for one in queued if one.limit.ready_at <= now), None):
                queued.remove(due)
                del self._waiting[uid]
                if queued:
                    self._waiting[uid] = queued
                self._running = due
                due.submit(replace(due.request, run=self._run_timed))
                return None
        return min(one.limit.ready_at for queued in self._waiting.values() for one in queued)

    def finish(self) -> None:
        """Charge the request that has just ended to its user, and make way for the next."""
        assert self._running is not None
        self._running.limit.charge(time.monotonic(), self._cpu_seconds)
        self._running = None

    def _run_timed(self) -> Result:
        """Run the submitted request on the serving thread, and note the CPU time that it takes."""
        assert self._running is not None
        before = time.thread_time()
        try:
            return self._running.request.run()
        finally:
            self._cpu_seconds = time.thread_time() - before
