"""Decides when a job is read next."""

import math
import os
import time
from collections.abc import Callable

from opctld import alignment
from opctld.token_bucket import TokenBucket

# What a process does after its last reading may be lost, so the interval is a share of the age.
_AGE_SHARE = 1 / 20
_MIN_SECONDS, _MAX_SECONDS = 0.25, 30
# From this interval on, all of a job's nodes read it at the same moments.
_ALIGNED_FROM_SECONDS = 1
# A launcher takes on the job's uid and affinity mask within moments, and the job may be brief.
_FIRST_SECONDS = 0.03
# However many threads a job has, reading it takes this many milliseconds of CPU time a second.
_BUDGET_MS, _BURST_MS = 5, 100


class Pacing:
    """`due_at` is on the monotonic clock."""

    def __init__(self) -> None:
        self.due_at = self._began_at = time.monotonic()
        self._budget = TokenBucket(_BUDGET_MS, _BURST_MS)

    def hurry(self) -> None:
        """Make a reading due as soon as the budget allows."""
        self.due_at = min(self.due_at, max(time.monotonic(), self._budget.ready_at))

    def restart(self) -> None:
        """Return to short intervals, since the job has only now begun."""
        self._began_at = time.monotonic()
        self.postpone()

    def postpone(self) -> None:
        now = time.monotonic()
        age = now - self._began_at
        interval = min(max(age * _AGE_SHARE, _MIN_SECONDS), _MAX_SECONDS, max(age, _FIRST_SECONDS))
        if interval >= _ALIGNED_FROM_SECONDS:
            interval = _aligned_wait(interval, time.time())
        else:
            interval *= 1 - os.urandom(1)[0] / 1024  # Or a periodic job is seen in one phase alone.
        self.due_at = max(now + interval, self._budget.ready_at)

    def charge(self, read: Callable[[], None]) -> None:
        """Take a reading, and charge its CPU time to the budget."""
        before = time.thread_time()
        read()
        self._budget.take(time.monotonic(), 1000 * (time.thread_time() - before))


def _aligned_wait(longest_seconds: float, now_seconds: float) -> float:
    """Return the wait from this time of day to the next moment that all nodes have in common.

    There is one in the first quarter of each slot, and slots have one of a few lengths.
    """
    slot_seconds = 0.8 * _MAX_SECONDS / 2.0 ** math.ceil(math.log2(_MAX_SECONDS / longest_seconds))
    number = math.floor(now_seconds / slot_seconds)
    waits = (
        (n + alignment.phase_of(n) / 4) * slot_seconds - now_seconds for n in (number, number + 1)
    )
    return next(wait for wait in waits if wait > 0)
