"""The samples of one function, line or instruction, for each event."""

from collections import Counter
from collections.abc import Mapping
from typing import Any


class Counts:
    def __init__(self) -> None:
        self.samples: Counter[str] = Counter()
        self.events: Counter[str] = Counter()

    def count(self, event: str, samples: int, events: int) -> None:
        self.samples[event] += samples
        self.events[event] += events

    def add(self, other: "Counts") -> None:
        self.samples.update(other.samples)
        self.events.update(other.events)

    def percent(self, event: str, totals: Mapping[str, int]) -> float:
        """Return the share by events, as in reports. `totals` are the selected events by name."""
        return 100 * self.events[event] / (totals[event] or 1)

    def weight(self, totals: Mapping[str, int]) -> float:
        """Return the largest share of any event."""
        return max((self.percent(event, totals) for event in self.events), default=0)

    def describe(self, totals: Mapping[str, int], prefix: str = "") -> dict[str, Any]:
        return {
            f"{prefix}samples": self.samples.total(),
            f"{prefix}counts": {
                event: {
                    "samples": self.samples[event],
                    "events": self.events[event],
                    "percent": self.percent(event, totals),
                }
                for event in totals
                if event in self.samples
            },
        }
