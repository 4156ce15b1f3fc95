"""Accounts for the overhead, and says when the sampling rate must change."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from opcollect.events.event import Event
from opcollect.perf.cpus import online_cpus
from opcollect.sampling.sampler import Plan
from opcore.settings import Settings
from opcore.units import SECOND_NS
from opctld.budget import policy
from opctld.budget.calibration import ASSUMED_NS, SampleCosts

_MILLION = 10**6
# The daemon's time comes in bursts, so it is averaged over this many reviews.
_WINDOW = 6
_CALIBRATE_EVERY = 60


def review_seconds(settings: Settings) -> float:
    """Return the time between reviews of the overhead.

    It is the flush interval, within bounds, because flushes are most of the daemon's work.
    """
    return min(max(settings.flush_interval / SECOND_NS, 1), 10)


class _CpuTime(NamedTuple):
    at: float
    cpu_seconds: float


class _Overhead(NamedTuple):
    """The figures of the last review. They are replaced whole, as another thread reads them."""

    settings: Settings
    cpus: int
    readings: tuple[_CpuTime, ...]
    sampling: float = 0
    sample_ns: int | None = None
    rate_share: float = 1


class Governor:
    """Estimates the overhead, and holds it within `--max-overhead`.

    The figure is that of a machine whose CPUs are all busy, since an idle CPU delays nobody.
    """

    def __init__(self, daemon_cpu_seconds: Callable[[], float]) -> None:
        self._daemon_cpu_seconds = daemon_cpu_seconds
        self._costs = SampleCosts()
        self._overhead: _Overhead | None = None
        self._reviews_at_this_rate = 0
        # For events with a period and no known rate: how many happen a second on the busiest CPU.
        self._counts: dict[tuple[str, int], int] = {}
        self._counted_at = 0.0
        self._busiest: deque[dict[str, float]] = deque(maxlen=_WINDOW)

    def rate_share(self, settings: Settings, events: list[Event]) -> float:
        """Return the share of their rate at which these events should be opened."""
        if not settings.max_overhead:
            return 1
        daemon = self._daemon_share(self._overhead) if self._overhead else 0
        return policy.fitting_share(settings.max_overhead / _MILLION, self._cost(events), daemon)

    def watch(self, settings: Settings, plan: Plan) -> None:
        """Account for this plan from now on. Call it whenever settings or events have changed."""
        self._counts, self._counted_at = _counts_of(plan), time.monotonic()
        self._reviews_at_this_rate = 0
        for event in plan.events:
            self._costs.measured_ns(event)  # Before the first reading, which leaves the start out.
        readings = self._overhead.readings if self._overhead else (self._read(),)
        cpus = len(settings.cpu or online_cpus())
        self._update(_Overhead(settings, cpus, readings), plan)

    def review(self, plan: Plan | None) -> float | None:
        """Update the figures, and return a new share of the asked rate if one is due.

        Call it every `review_seconds`.
        """
        if (overhead := self._overhead) is None:
            return None
        overhead = self._overhead = overhead._replace(
            readings=(*overhead.readings[-_WINDOW:], self._read())
        )
        if plan is None:
            return None
        self._reviews_at_this_rate += 1
        # By the wall clock, so that all nodes spin at once.
        if round(time.time() / review_seconds(overhead.settings)) % _CALIBRATE_EVERY == 0:
            self._costs.measure(plan.events)
        self._note_busiest(plan)
        self._update(overhead, plan)
        if not (budget := overhead.settings.max_overhead / _MILLION):
            return None
        demand, daemon = self._cost(plan.asked), self._daemon_share(overhead)
        share = policy.next_share(plan.rate_share, budget, demand, daemon)
        # A raise waits until the whole window shows the daemon's work at the present rate.
        may_raise = self._reviews_at_this_rate >= _WINDOW
        is_due = share < plan.rate_share or (share > plan.rate_share and may_raise)
        changes_events = [event.slowed(share) for event in plan.asked] != plan.events
        return share if is_due and changes_events else None

    def status(self, *, is_sampling: bool) -> dict[str, Any] | None:
        if (overhead := self._overhead) is None:
            return None
        sampling, daemon = overhead.sampling * is_sampling, self._daemon_share(overhead)
        return {
            "percent": 100 * (sampling + daemon),
            "sampling_percent": 100 * sampling,
            "daemon_percent": 100 * daemon,
            "sample_ns": overhead.sample_ns,
            "budget_percent": 100 * overhead.settings.max_overhead / _MILLION or None,
            "rate_percent": 100 * overhead.rate_share,
        }

    def _update(self, overhead: _Overhead, plan: Plan) -> None:
        self._overhead = overhead._replace(
            sampling=self._cost(plan.events),
            sample_ns=max(filter(None, map(self._costs.measured_ns, plan.events)), default=None),
            rate_share=plan.rate_share,
        )

    def _cost(self, events: list[Event]) -> float:
        """Return the share of a busy CPU's time that sampling these events takes."""
        return sum(
            self._samples_a_second(event) * (self._costs.measured_ns(event) or ASSUMED_NS)
            for event in events
        ) / float(SECOND_NS)

    def _samples_a_second(self, event: Event) -> float:
        if event.is_clock:
            return SECOND_NS / event.attributes.period
        busiest = max((rates.get(event.name, 0) for rates in self._busiest), default=0)
        return event.attributes.frequency or busiest / event.attributes.period

    def _note_busiest(self, plan: Plan) -> None:
        counts, now = _counts_of(plan), time.monotonic()
        rates: dict[str, float] = {}
        for (name, cpu), count in counts.items():
            rate = (count - self._counts.get((name, cpu), 0)) / (now - self._counted_at)
            rates[name] = max(rates.get(name, 0), rate)
        self._busiest.append(rates)
        self._counts, self._counted_at = counts, now

    def _read(self) -> _CpuTime:
        return _CpuTime(time.monotonic(), self._daemon_cpu_seconds())

    def _daemon_share(self, overhead: _Overhead) -> float:
        first, now = overhead.readings[0], self._read()
        # Always over a whole window, or inspecting the first programs would look like steady load.
        seconds = max(now.at - first.at, _WINDOW * review_seconds(overhead.settings))
        return max(now.cpu_seconds - first.cpu_seconds, 0) / seconds / overhead.cpus


def _counts_of(plan: Plan) -> dict[tuple[str, int], int]:
    """Read, by name and CPU, the events whose rate cannot be known otherwise.

    The others are left alone, since reading an event interrupts its CPU.
    """
    names = {e.name for e in plan.events if not (e.is_clock or e.attributes.frequency)}
    return plan.ring_set.counts(names)
