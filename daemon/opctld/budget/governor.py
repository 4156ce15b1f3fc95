"""Keeps the books of the overhead, and says when the rate must change."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from opcollect.events.event import Event
from opcollect.sampling.sampler import Plan, online_cpus
from opcore.settings import Settings
from opcore.units import SECOND_NS
from opctld.budget import policy
from opctld.budget.calibration import ASSUMED_NS, Costs

_MILLION = 10**6
# The daemon's time comes in bursts, so it is averaged over this many reviews.
_WINDOW = 6
_CALIBRATE_EVERY = 60


def review_seconds(settings: Settings) -> float:
    """In step with the flushes, which are most of the daemon's work, unless those are rare."""
    return min(max(settings.flush_interval / SECOND_NS, 1), 10)


class _Reading(NamedTuple):
    at: float
    cpu_seconds: float


class _Books(NamedTuple):
    """Replaced whole, since `status` reads it from another thread."""

    settings: Settings
    cpus: int
    readings: tuple[_Reading, ...]
    sampling: float = 0
    sample_ns: int | None = None
    rate_share: float = 1


class Governor:
    """The overhead is that of a machine whose CPUs are all busy, as an idle one delays nobody."""

    def __init__(self, daemon_cpu_seconds: Callable[[], float]) -> None:
        self._daemon_cpu_seconds = daemon_cpu_seconds
        self._costs = Costs()
        self._books: _Books | None = None
        self._reviews = self._reviews_at_this_rate = 0
        # For events with a period and no known rate: how many happen a second on the busiest CPU.
        self._counts: dict[tuple[str, int], int] = {}
        self._counted_at = 0.0
        self._busiest: deque[dict[str, float]] = deque(maxlen=_WINDOW)

    def rate_share(self, settings: Settings, events: list[Event]) -> float:
        """For events that are about to be opened."""
        if not settings.max_overhead:
            return 1
        daemon = self._daemon_share(self._books) if self._books else 0
        return policy.fitting_share(settings.max_overhead / _MILLION, self._cost(events), daemon)

    def watch(self, settings: Settings, plan: Plan) -> None:
        """Call it whenever the settings or the events have changed."""
        self._counts, self._counted_at = _counts_of(plan), time.monotonic()
        self._reviews_at_this_rate = 0
        for event in plan.events:
            self._costs.measured_ns(event)  # Before the first reading, which leaves the start out.
        readings = self._books.readings if self._books else (self._read(),)
        cpus = len(settings.cpu or online_cpus())
        self._enter(_Books(settings, cpus, readings), plan)

    def review(self, plan: Plan | None) -> float | None:
        """Call it every `review_seconds`. Returns a new share of the asked rate, if one is due."""
        if (books := self._books) is None:
            return None
        books = self._books = books._replace(readings=(*books.readings[-_WINDOW:], self._read()))
        if plan is None:
            return None
        self._reviews += 1
        self._reviews_at_this_rate += 1
        if self._reviews % _CALIBRATE_EVERY == 0:
            self._costs.measure(plan.events)
        self._note_busiest(plan)
        self._enter(books, plan)
        if not (budget := books.settings.max_overhead / _MILLION):
            return None
        demand, daemon = self._cost(plan.asked), self._daemon_share(books)
        share = policy.next_share(plan.rate_share, budget, demand, daemon)
        # A raise waits until the whole window shows the daemon's work at the present rate.
        may_raise = self._reviews_at_this_rate >= _WINDOW
        is_due = share < plan.rate_share or (share > plan.rate_share and may_raise)
        changes_events = [event.slowed(share) for event in plan.asked] != plan.events
        return share if is_due and changes_events else None

    def status(self, *, is_sampling: bool) -> dict[str, Any] | None:
        if (books := self._books) is None:
            return None
        sampling, daemon = books.sampling * is_sampling, self._daemon_share(books)
        return {
            "percent": 100 * (sampling + daemon),
            "sampling_percent": 100 * sampling,
            "daemon_percent": 100 * daemon,
            "sample_ns": books.sample_ns,
            "budget_percent": 100 * books.settings.max_overhead / _MILLION or None,
            "rate_percent": 100 * books.rate_share,
        }

    def _enter(self, books: _Books, plan: Plan) -> None:
        self._books = books._replace(
            sampling=self._cost(plan.events),
            sample_ns=max(filter(None, map(self._costs.measured_ns, plan.events)), default=None),
            rate_share=plan.rate_share,
        )

    def _cost(self, events: list[Event]) -> float:
        """The share of a busy CPU's time that taking their samples needs."""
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

    def _read(self) -> _Reading:
        return _Reading(time.monotonic(), self._daemon_cpu_seconds())

    def _daemon_share(self, books: _Books) -> float:
        first, now = books.readings[0], self._read()
        # Always over a whole window, or the first look at each program would pass for the rule.
        seconds = max(now.at - first.at, _WINDOW * review_seconds(books.settings))
        return max(now.cpu_seconds - first.cpu_seconds, 0) / seconds / books.cpus


def _counts_of(plan: Plan) -> dict[tuple[str, int], int]:
    """Reading an event interrupts its CPU, so only those whose rate cannot be known otherwise."""
    names = {e.name for e in plan.events if not (e.is_clock or e.attributes.frequency)}
    return plan.ring_set.counts(names)
