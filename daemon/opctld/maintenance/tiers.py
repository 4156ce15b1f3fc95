"""How wide a time slice is at each age."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from opcore.units import SECOND_NS

MINUTE_NS = 60 * SECOND_NS
HOUR_NS = 60 * MINUTE_NS
DAY_NS = 24 * HOUR_NS
# Each width, and the age from which it applies.
_TIERS = ((DAY_NS, 35 * DAY_NS), (HOUR_NS, DAY_NS))


class Tiers(NamedTuple):
    """The widths of slices at one time. None grows across `barriers`, where the host changed."""

    now_ns: int
    barriers: Sequence[int] = ()

    def slice_for(self, start_ns: int, duration_ns: int) -> tuple[int, int]:
        """Return the start and the duration of the slice in which this one belongs by now."""
        for width_ns, age_ns in _TIERS:
            wide_ns = start_ns - start_ns % width_ns
            if wide_ns + width_ns + age_ns <= self.now_ns and duration_ns < width_ns:
                end_ns = max(wide_ns + width_ns, start_ns + duration_ns)
                following = bisect.bisect_right(self.barriers, wide_ns)
                if following == len(self.barriers) or self.barriers[following] >= end_ns:
                    return wide_ns, width_ns
        return start_ns, duration_ns

    def slice_at(self, time_ns: int) -> tuple[int, int]:
        return self.slice_for(time_ns - time_ns % MINUTE_NS, MINUTE_NS)
