"""A token bucket, which limits the rate of log messages and of users' requests."""

import math


class TokenBucket:
    """Allows `burst` uses at once, and `rate` a second after that.

    Its only state is `ready_at`, the time from which it allows the next use.
    """

    def __init__(self, rate: float, burst: int) -> None:
        self.rate = rate
        self._burst_seconds = (burst - 1) / rate
        self.ready_at = -math.inf

    def take(self, now: float, tokens: float = 1) -> None:
        """Take the tokens even if it holds fewer. The next use then waits that much longer."""
        self.ready_at = max(self.ready_at, now - self._burst_seconds) + tokens / self.rate

    def is_full(self, now: float) -> bool:
        return self.ready_at <= now - self._burst_seconds
