"""Compares a recording with the running system, whose clock dates what was recorded since boot."""

import contextlib
import time
from typing import NamedTuple

from opcollect.perf import seccomp
from opcollect.perfdata import perfclock
from opcollect.perfdata.clock import DRIFT, Anchor, Clock
from opcollect.perfdata.header import Header
from opcollect.perfdata.processes import KERNEL_TEXT
from opcollect.perfdata.survey import Survey
from opcore.units import SECOND_NS

# By how much the scheduler's clock can differ from one CPU to the next.
_CPU_SKEW_NS = SECOND_NS // 1000


class Reading(NamedTuple):
    """A reading of the recording's clock, with bounds on its UTC. Earlier events have lower IDs."""

    own_ns: int
    earliest_ns: int
    latest_ns: int
    event_id: int | None = None

    @property
    def shift(self) -> int:
        return (self.earliest_ns + self.latest_ns) // 2 - self.own_ns

    def clock(self, suspended_ns: int = 0) -> Clock:
        lower = Anchor(self.own_ns, self.earliest_ns - suspended_ns)
        return Clock((lower,), (Anchor(self.own_ns, self.latest_ns),))


def booted_ns() -> int:
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def suspended_ns() -> int:
    """Return how long the machine has slept since boot. perf's clock stands still meanwhile."""
    return max(time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns(), 0)


def read_clock(clock_id: int | None) -> Reading:
    with contextlib.suppress(OSError):
        if clock_id is not None:
            before_ns, own_ns = time.time_ns(), time.clock_gettime_ns(clock_id)
            return Reading(own_ns, before_ns, time.time_ns())
        if not seccomp.is_fatal(perfclock.read):
            own_ns, before_ns, after_ns, event_id = perfclock.read()
            return Reading(own_ns, before_ns - _CPU_SKEW_NS, after_ns + _CPU_SKEW_NS, event_id)
    # Whoever imports may lack the right to perf events. Both clocks start at about the same moment.
    uptime_ns, now_ns = time.monotonic_ns(), time.time_ns()
    slack_ns = SECOND_NS + int(uptime_ns * DRIFT)
    return Reading(uptime_ns + slack_ns, now_ns, now_ns + 2 * slack_ns)


def is_of_another_boot(header: Header, survey: Survey, reading: Reading) -> bool:
    """Whether the recording has a time, an event or a kernel address that this boot has not had."""
    if survey.last_time > reading.own_ns:
        return True
    highest_id = max((max(event.ids, default=0) for event in header.events), default=0)
    if reading.event_id is not None and highest_id >= reading.event_id:
        return True
    text = next((m for m in survey.kernel_mappings if m.file.name.startswith(KERNEL_TEXT)), None)
    if text is None or not text.file_offset:
        return False
    return _address_of(text.file.name.removeprefix(KERNEL_TEXT)) not in (0, text.file_offset)


def _address_of(symbol: bytes) -> int:
    """Return a kernel symbol's address, or 0 if it is hidden. Those of the text come early."""
    with contextlib.suppress(OSError), open("/proc/kallsyms", "rb") as lines:
        ending = b" %s\n" % symbol
        return next((int(line.split()[0], 16) for line in lines if line.endswith(ending)), 0)
    return 0
