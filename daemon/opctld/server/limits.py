"""The limits on clients' connections and requests. docs/reference/protocol.md states them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from opctld.token_bucket import TokenBucket

MESSAGE_SECONDS = 10
# Administrators have a share of their own, so that others cannot lock them out.
MAX_CONNECTIONS = 128
MAX_CONNECTIONS_A_USER = 16
# Half of the connections, so that `status` still gets in while a store hangs.
MAX_WAITING = MAX_CONNECTIONS // 2
MAX_WAITING_A_USER = MAX_CONNECTIONS_A_USER // 2

# For each ordinary user: how many a second, and how many in a burst.
CONNECTION_RATE, CONNECTION_BURST = 100, 200
REQUEST_RATE, REQUEST_BURST = 1000, 1000
DUMP_RATE, DUMP_BURST = 1, 5
RECENT_RATE, RECENT_BURST = 20, 20
READ_RATE, READ_BURST = 500, 10_000
# Requests differ a thousandfold in their cost, so a costly one counts as several.
CPU_SHARE = 0.1

_MAX_IDLE_USERS = 1024


class RateLimit(TokenBucket):
    """A token bucket that also holds its user to CPU_SHARE of one core."""

    def charge(self, now: float, cpu_seconds: float = 0) -> None:
        self.take(now, max(1, cpu_seconds / CPU_SHARE * self.rate))


@dataclass(eq=False)
class UserLimits:
    """One ordinary user's rate limits, which all their connections share and none resets."""

    connections: RateLimit = field(
        default_factory=lambda: RateLimit(CONNECTION_RATE, CONNECTION_BURST)
    )
    requests: RateLimit = field(default_factory=lambda: RateLimit(REQUEST_RATE, REQUEST_BURST))
    dumps: RateLimit = field(default_factory=lambda: RateLimit(DUMP_RATE, DUMP_BURST))
    recents: RateLimit = field(default_factory=lambda: RateLimit(RECENT_RATE, RECENT_BURST))
    reads: RateLimit = field(default_factory=lambda: RateLimit(READ_RATE, READ_BURST))

    def is_idle(self, now: float) -> bool:
        return all(limit.is_full(now) for limit in vars(self).values())


class LimitsByUser(dict[int, UserLimits]):
    """Each ordinary user's rate limits, by uid."""

    def __missing__(self, uid: int) -> UserLimits:
        return self.setdefault(uid, UserLimits())

    def forget_idle(self, connected: Collection[int], now: float) -> None:
        """Once there are many users, forget those with no connection and no recent use."""
        if len(self) > len(connected) + _MAX_IDLE_USERS:
            for uid in [uid for uid in self if uid not in connected and self[uid].is_idle(now)]:
                del self[uid]
