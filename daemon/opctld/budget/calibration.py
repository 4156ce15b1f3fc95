"""Measures what one sample costs the program that it interrupts."""

import os
from collections import deque
from dataclasses import replace

from opcollect.events.event import HARDWARE, SOFTWARE, Attributes, Event
from opcollect.perf import syscalls
from opctld.budget.stopwatch import time_samples

# A sample costs less when the last one has left the caches warm, so they come 1 ms apart: about as
# often as a budget allows. A million cycles take about that long too.
_PERIOD = 1_000_000
_SAMPLES, _FEWEST_SAMPLES = 30, 10
_TIMEOUT_NS = 2 * _SAMPLES * _PERIOD
_REMEMBERED = 5
# For an event that could not be timed. It is on the high side, as in a virtual machine.
ASSUMED_NS = 20_000


class SampleCosts:
    """The cost of each kind of sample, as the median of its last few measurements."""

    def __init__(self) -> None:
        self._measured: dict[tuple[Attributes, ...], deque[int]] = {}

    def measured_ns(self, event: Event) -> int | None:
        """Return the cost, or None if it cannot be timed. A new kind takes 30 ms to measure."""
        proxies = _proxies(event)
        if proxies not in self._measured:
            self.measure([event])
        known = self._measured[proxies]
        return sorted(known)[len(known) // 2] if known else None

    def measure(self, events: list[Event]) -> None:
        for proxies in set(map(_proxies, events)):
            known = self._measured.setdefault(proxies, deque(maxlen=_REMEMBERED))
            if cost_ns := next(filter(None, map(_time, proxies)), None):
                known.append(cost_ns)


def _proxies(event: Event) -> tuple[Attributes, ...]:
    """Return events that fire in a plain loop and write the same record, the most alike first.

    The cost lies in the interrupt and the record, not in what was counted. So cycles stand in for
    every hardware event, on each kind of core, and the clock for the rest.
    """
    clock = replace(
        event.attributes,
        type=SOFTWARE,
        config=0,
        config1=0,
        config2=0,
        period=_PERIOD,
        frequency=0,
        exclude_user=False,
        wakeup_bytes=1 << 30,
    )
    if event.attributes.type == SOFTWARE:
        return (clock,)
    # The upper half of a generic event's config chooses the kind of core.
    kinds = [code.config >> 32 if code.type == HARDWARE else code.type for code in event.codes]
    return *(replace(clock, type=HARDWARE, config=kind << 32) for kind in kinds or [0]), clock


def _time(attributes: Attributes) -> int | None:
    """Return the mean time that a sample of this event takes, or None if that cannot be found."""
    try:
        descriptor = syscalls.perf_event_open(attributes, 0, -1)
        try:
            delays_ns = time_samples(descriptor, _SAMPLES, _TIMEOUT_NS)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    if len(delays_ns) < _FEWEST_SAMPLES:
        return None
    # On a busy machine the scheduler often takes the same interrupt to run another task, and the
    # hypervisor another guest. That time is not the sample's.
    # Not by `statistics`, whose import would add over a megabyte to the daemon.
    longest_ns = 3 * sorted(delays_ns)[len(delays_ns) // 4]
    usual = [delay for delay in delays_ns if delay <= longest_ns]
    return round(sum(usual) / len(usual))
