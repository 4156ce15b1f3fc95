"""Simulates a job that waits at each collective for its most delayed core.

Every core has the same work between two collectives. The kernel's tick and the sampling timer
interrupt all cores, and the daemon takes time from one core of each node. Times are in µs.
"""

import bisect
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

NODES, CORES = 1000, 128
# The standard deviation of the nodes' clocks, and the time that restarting a node's timers takes.
CLOCK_ERROR_US, RESTART_US = 500, 1000

_Distribution = dict[int, float]


class Interrupts(NamedTuple):
    period_us: float
    durations_us: Sequence[int]


class Trace(NamedTuple):
    """The start and duration of each of the daemon's pauses. It repeats after `length_us`.

    Time 0 and that length are multiples of `cycle_us`, the flush interval, on the wall clock.
    """

    pauses: Sequence[tuple[float, float]]
    length_us: int
    cycle_us: int


class Noise(NamedTuple):
    tick: Interrupts | None = None
    samples: Interrupts | None = None
    daemon: Trace | None = None
    is_aligned: bool = False


class _Longest:
    """Draws the longest of many independent delays at once, by inverse transform sampling."""

    def __init__(self, distribution: _Distribution) -> None:
        self._values = sorted(distribution)
        self._cumulative = list(itertools.accumulate(map(distribution.__getitem__, self._values)))

    def of(self, count: int, rng: random.Random) -> int:
        index = bisect.bisect(self._cumulative, rng.random() ** (1 / count)) if count else 0
        return self._values[min(index, len(self._values) - 1)] if count else 0


def slowdown_percent(noise: Noise, work_us: int, seconds: float) -> float:
    """Return how much longer the job takes than it would with no noise at all."""
    rng = random.Random(0)
    ticks = _of_ticks(noise.tick, work_us)
    period_us = noise.samples.period_us if noise.samples else 2 * work_us
    each = _distribution_of(noise.samples.durations_us) if noise.samples else {0: 1.0}
    fewer = _sum_of(ticks, *[each] * int(work_us // period_us))
    with_fewer, with_more = _Longest(fewer), _Longest(_sum_of(fewer, each))
    phases = _phases(period_us, noise.is_aligned, rng)
    pauses = _DaemonPauses(noise, seconds, rng)
    now, steps = 0.0, 0
    while now < seconds * 1e6:
        start = now % period_us
        more = bisect.bisect(phases, start + work_us % period_us) - bisect.bisect(phases, start)
        delay = max(with_more.of(more, rng), with_fewer.of(NODES * CORES - more, rng))
        with_daemon = pauses.latest_end(now, now + work_us + with_fewer.of(1, rng))
        now, steps = max(now + work_us + delay, with_daemon), steps + 1
    return 100 * (now / (steps * work_us) - 1)


def _distribution_of(values: Sequence[int]) -> _Distribution:
    return {value: count / len(values) for value, count in Counter(values).items()}


def _sum_of(*distributions: _Distribution) -> _Distribution:
    total: _Distribution = {0: 1.0}
    for distribution in distributions:
        sums: _Distribution = {}
        for (a, p), (b, q) in itertools.product(total.items(), distribution.items()):
            sums[a + b] = sums.get(a + b, 0) + p * q
        total = sums
    return total


def _of_ticks(tick: Interrupts | None, work_us: int) -> _Distribution:
    """Return what the ticks take from one step. Their phase differs from node to node."""
    if tick is None:
        return {0: 1.0}
    whole, share = divmod(work_us / tick.period_us, 1)
    each = _distribution_of(tick.durations_us)
    last = {0: 1 - share} | {value: share * p for value, p in each.items() if value}
    return _sum_of(*[each] * int(whole), last)


def _phases(period_us: float, is_aligned: bool, rng: random.Random) -> list[float]:
    """Return when each core's timer fires, over two periods."""
    starts = [
        rng.gauss(0, CLOCK_ERROR_US) if is_aligned else rng.uniform(0, period_us)
        for _ in range(NODES)
    ]
    phases = sorted(
        (one + RESTART_US * n / CORES) % period_us for one in starts for n in range(CORES)
    )
    return [*phases, *(phase + period_us for phase in phases)]


class _DaemonPauses:
    """Each node replays the trace from another flush on or, unless aligned, from any moment."""

    def __init__(self, noise: Noise, seconds: float, rng: random.Random) -> None:
        self._coming: list[tuple[float, float, int]] = []  # The latest first.
        self._begun: list[tuple[float, float, int]] = []
        for node in range(NODES if (trace := noise.daemon) else 0):
            assert trace
            shift = rng.uniform(0, trace.length_us)
            if noise.is_aligned:
                shift += rng.gauss(0, CLOCK_ERROR_US) - shift % trace.cycle_us
            for start, duration in trace.pauses:
                at = (start + shift) % trace.length_us
                while at < seconds * 1e6:
                    self._coming.append((at, at + duration, node))
                    at += trace.length_us
        self._coming.sort(reverse=True)

    def latest_end(self, now: float, usual_end: float) -> float:
        """Return when the last of the daemons' cores is done with a step that begins now."""
        ends: dict[int, float] = {}
        self._begun = [pause for pause in self._begun if pause[1] > now]
        latest, index = usual_end, 0
        while index < len(self._begun) or (self._coming and self._coming[-1][0] < latest):
            if index == len(self._begun):
                self._begun.append(self._coming.pop())
            (start, end, node), index = self._begun[index], index + 1
            if start < (own := ends.get(node, usual_end)):
                ends[node] = own + max(end - max(start, now), 0)
                latest = max(latest, ends[node])
        return latest
