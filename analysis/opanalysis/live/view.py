"""What a person has chosen to see, and the update that this makes of a feed."""

from dataclasses import dataclass
from typing import Any

from opanalysis.live.activity import COLUMNS, Ranking
from opanalysis.live.feed import Feed

# As `opctl top --json` prints it.
Update = dict[str, Any]

COUNTERS = "counters"
VIEWS = (*COLUMNS, COUNTERS)


@dataclass
class View:
    feed: Feed
    ranking: Ranking
    by: str = "app"
    event: str | None = None
    is_total: bool = False
    frozen: Feed | None = None

    def toggle_pause(self) -> None:
        """Freeze or release the view. The feed is still polled, or its total would have a gap."""
        self.frozen = None if self.frozen else self.feed.snapshot()

    def next_view(self) -> None:
        self.by = VIEWS[(VIEWS.index(self.by) + 1) % len(VIEWS)]

    def next_event(self) -> None:
        if names := (self.frozen or self.feed).event_names:
            self.event = names[(self._index_among(names) + 1) % len(names)]

    def update(self) -> Update:
        feed = self.frozen or self.feed
        if self.by == COUNTERS or not feed.events:  # A daemon that only counts has none.
            return {"state": feed.state, "by": COUNTERS, "rows": feed.read_counters()}
        activity = feed.total if self.is_total else feed.latest
        event = feed.events[self._index_among(feed.event_names)]
        rows = self.ranking.rows(activity, event["name"], self.by)
        return {
            "state": feed.state,
            "by": self.by,
            "event": event,
            "seconds": activity.seconds,
            "samples": sum(row["samples"] for row in rows),
            "rows": rows,
        }

    def _index_among(self, names: list[str]) -> int:
        """Return the index of the chosen event, or 0 if the daemon no longer samples it."""
        return names.index(self.event) if self.event in names else 0
