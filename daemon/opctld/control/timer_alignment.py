"""Has the sampling timers of every CPU, on every node, fire at the same moments."""

import math
import time

from opcollect.perf.rings import RingSet
from opcore.units import SECOND_NS
from opctld import alignment

# The timers get a new phase this often, which also follows a step of the wall clock. Each restart
# loses less than one sample on each CPU.
_EPOCH_SECONDS = 60
# With a shorter period, nearly every phase of a job's work is interrupted whatever is done.
_SHORTEST_PERIOD_NS = 4_000_000
# With a longer one, the restarts would lose more than a thousandth of the samples.
_LONGEST_PERIOD_NS = 100_000_000
# How late a restart may be. It doubles after each miss, so that an overloaded node is soon done.
_TOLERANCE_NS = 250_000


class TimerAlignment:
    """Restarts each whole-CPU clock at a multiple of its period on the wall clock, plus a phase.

    The kernel keeps a timer's phase from then on, and NTP slews that clock with the wall clock.
    An event on a task or a cgroup stops with it, and a hardware counter has no timer to align.
    """

    def __init__(self) -> None:
        self._aligned: tuple[RingSet, int] | None = None
        self._tolerance_ns = _TOLERANCE_NS
        self._due_ns: dict[int, int] = {}  # By period, on the wall clock.

    def step(self, ring_set: RingSet | None) -> float:
        """Restart the timers whose moment has come. Return the seconds until the next one's."""
        if ring_set is None or not ring_set.timers:
            self._aligned = None
            return math.inf
        now_ns, epoch_ns = time.time_ns(), round(_EPOCH_SECONDS * SECOND_NS)
        epoch = now_ns // epoch_ns
        if self._aligned != (ring_set, epoch):
            self._aligned, self._tolerance_ns = (ring_set, epoch), _TOLERANCE_NS
            periods = (p for p in ring_set.timers if _SHORTEST_PERIOD_NS <= p <= _LONGEST_PERIOD_NS)
            self._due_ns = {period: _next_moment(period, epoch, now_ns) for period in periods}
        for period, due_ns in list(self._due_ns.items()):
            late_ns = time.time_ns() - due_ns
            if late_ns > self._tolerance_ns:
                self._due_ns[period] = _next_moment(period, epoch, due_ns + late_ns)
                self._tolerance_ns *= 2
            elif late_ns >= 0:
                ring_set.restart_timers(period)
                del self._due_ns[period]
        return (min([(epoch + 1) * epoch_ns, *self._due_ns.values()]) - time.time_ns()) / SECOND_NS


def _next_moment(period_ns: int, epoch: int, now_ns: int) -> int:
    return now_ns + (round(alignment.phase_of(epoch) * period_ns) - now_ns) % period_ns
