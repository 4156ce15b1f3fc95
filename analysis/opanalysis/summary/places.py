"""Groups one host's series by where or by when their samples were taken."""

import math
from collections import defaultdict
from typing import NamedTuple

from opanalysis.series import Series
from opcore.model.keys import Key

# A longer job's slices are merged until there are about so many.
_MOST_SLICES = 180


class Place(NamedTuple):
    """Where and when samples were taken."""

    app: str
    rank: int | None
    thread: int | None
    start_ns: int
    end_ns: int


Places = dict[Place, list[Series]]


def by_thread(series: list[Series]) -> Places:
    """Group by rank and thread. A group's time is the first slice that it has samples in."""
    groups: dict[tuple[str, int | None, int | None], list[Series]] = defaultdict(list)
    for one in series:
        groups[one.key.application, one.key.rank, one.key.thread].append(one)
    return {
        Place(*where, *min((one.start_ns, one.start_ns + one.duration_ns) for one in some)): some
        for where, some in groups.items()
    }


def by_time(series: list[Series]) -> Places:
    """Group by time slice. The series of a program all take one key, so that they are added up."""
    if not series:
        return {}
    first_ns = min(one.start_ns for one in series)
    span_ns = max(one.start_ns + one.duration_ns for one in series) - first_ns
    shortest_ns = max(min(one.duration_ns for one in series), 1)
    width_ns = shortest_ns * max(math.ceil(span_ns / shortest_ns / _MOST_SLICES), 1)
    groups: Places = defaultdict(list)
    keys: dict[str, Key] = {}
    for one in series:
        start_ns, duration_ns = one.start_ns, one.duration_ns
        if shortest_ns < width_ns > duration_ns:
            start_ns, duration_ns = start_ns - (start_ns - first_ns) % width_ns, width_ns
        key = keys.setdefault(one.key.application, one.key)
        place = Place(key.application, None, None, start_ns, start_ns + duration_ns)
        groups[place].append(one._replace(key=key))
    return groups
