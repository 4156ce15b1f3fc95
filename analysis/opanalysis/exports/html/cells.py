"""Costs by location, by bar of the timeline and by some key, as assets/cells.js reads them."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import sub

from opanalysis.exports.html.locations import Group
from opanalysis.exports.html.packing import Column

_LOW_32_BITS = 2**32 - 1


class Cells:
    """A cell is a key with its samples and events. Those of a group lie together."""

    def __init__(self) -> None:
        self.keys = array("I")
        self._samples: list[int] = []
        self._events: list[int] = []
        self._locations, self._bars, self._starts = array("I"), array("I"), array("I")

    def add(self, group: Group, counted: Iterable[tuple[int, int, int]]) -> None:
        """Add keys with their samples and events. A key may come again."""
        self._locations.append(group.location)
        self._bars.append(group.bar)
        self._starts.append(len(self.keys))
        keys, samples, events, before = self.keys, self._samples, self._events, None
        for key, more_samples, more_events in sorted(counted):
            if key == before:
                samples[-1] += more_samples
                events[-1] += more_events
            else:
                keys.append(key)
                samples.append(more_samples)
                events.append(more_events)
                before = key

    def describe(self, keys: Sequence[int] | None = None) -> dict[str, Column]:
        """Return the columns, perhaps with other keys. Differences of keys compress far better."""
        keys = self.keys if keys is None else keys
        steps = map(_LOW_32_BITS.__and__, map(sub, keys, chain([0], keys)))
        return {
            "locations": Column(self._locations),
            "bars": Column(self._bars),
            "starts": Column([*self._starts, len(keys)]),
            "keySteps": Column(array("I", steps)),
            "samples": Column(self._samples),
            "events": Column(self._events),
        }
