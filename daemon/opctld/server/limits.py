"""How much of the daemon a client may have. docs/protocol.md states these limits."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

MESSAGE_SECONDS = 10
# Administrators have a share of their own, so that others cannot lock them out.
MAX_CONNECTIONS = 128
MAX_CONNECTIONS_A_USER = 16
# Half of the connections, so that `status` still gets in while a store hangs.
MAX_WAITING = MAX_CONNECTIONS // 2
MAX_WAITING_A_USER = MAX_CONNECTIONS_A_USER // 2

# For each ordinary user: how many a second, and how many at once after a pause.
CONNECTION_RATE, CONNECTION_BURST = 100, 200
REQUEST_RATE, REQUEST_BURST = 1000, 1000
DUMP_RATE, DUMP_BURST = 1, 5
RECENT_RATE, RECENT_BURST = 20, 20
LOAN_RATE, LOAN_BURST = 500, 10_000
# Requests differ a thousandfold in their cost, so a costly one counts as several.
CPU_SHARE = 0.1

_MAX_IDLE_ACCOUNTS = 1024


class Pace:
    """A token bucket, kept as the time from which it allows the next use."""

    def __init__(self, rate: float, burst: int) -> None:
        self._interval = 1 / rate
        self._credit = (burst - 1) / rate
        self.ready_at = -math.inf

    def charge(self, now: float, cpu_seconds: float = 0) -> None:
        cost = max(self._interval, cpu_seconds / CPU_SHARE)
        self.ready_at = max(self.ready_at, now - self._credit) + cost

    def is_rested(self, now: float) -> bool:
        return self.ready_at <= now - self._credit


@dataclass(eq=False)
class Account:
    """What one ordinary user has used lately. It outlives their connections."""

    connections: Pace = field(default_factory=lambda: Pace(CONNECTION_RATE, CONNECTION_BURST))
    requests: Pace = field(default_factory=lambda: Pace(REQUEST_RATE, REQUEST_BURST))
    dumps: Pace = field(default_factory=lambda: Pace(DUMP_RATE, DUMP_BURST))
    recents: Pace = field(default_factory=lambda: Pace(RECENT_RATE, RECENT_BURST))
    loans: Pace = field(default_factory=lambda: Pace(LOAN_RATE, LOAN_BURST))

    def is_rested(self, now: float) -> bool:
        return all(pace.is_rested(now) for pace in vars(self).values())


class Accounts(dict[int, Account]):
    """By uid."""

    def __missing__(self, uid: int) -> Account:
        return self.setdefault(uid, Account())

    def forget_idle(self, connected: Collection[int], now: float) -> None:
        if len(self) > len(connected) + _MAX_IDLE_ACCOUNTS:
            for uid in [uid for uid in self if uid not in connected and self[uid].is_rested(now)]:
                del self[uid]
