"""Asks a daemon what is new, and keeps the last interval and the total."""

import copy
import time
from collections.abc import Callable
from typing import Any

from opanalysis.live.activity import Activity
from opanalysis.reports.rows import Row

Message = dict[str, Any]


class Feed:
    """The polled state. `recent` takes the serial of its last reply. Errors pass through."""

    def __init__(
        self, recent: Callable[[int | None], Message], counters: Callable[[], list[Row]]
    ) -> None:
        self.read_counters = counters
        self._recent = recent
        self._serial: int | None = None
        self._polled_at = 0.0
        self.state = "stopped"
        self.events: list[Message] = []
        self.latest = Activity()
        self.total = Activity()

    @property
    def event_names(self) -> list[str]:
        return [event["name"] for event in self.events]

    def snapshot(self) -> "Feed":
        """Return a copy that later polls leave alone."""
        frozen = copy.copy(self)
        frozen.total = self.total.copy()
        return frozen

    def poll(self) -> None:
        # After a failure the daemon may be another one, to which the serial means nothing.
        after, self._serial = self._serial, None
        self.latest = Activity()
        reply = self._recent(after)
        earlier, self._polled_at = self._polled_at, time.monotonic()
        self._serial, self.state, self.events = reply["serial"], reply["state"], reply["events"]
        if after is not None:
            self.latest.add(reply["series"], self._polled_at - earlier)
            if reply["series"] or self.state == "running":
                self.total.add(reply["series"], self._polled_at - earlier)
