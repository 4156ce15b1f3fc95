"""Reopens the events after a CPU hotplug, or when the overhead budget asks for another rate."""

import functools
import logging
import time
from collections.abc import Callable

from opcollect.events.event import Event
from opcollect.perf.cpus import online_cpus
from opcollect.sampling.precision import would_miss_guests
from opcollect.sampling.sampler import Plan, Sampler
from opcore.errors import OpctlError
from opcore.settings import Settings
from opcore.units import SECOND_NS
from opctld.budget.governor import Governor
from opctld.counting.counting import Counting

log = logging.getLogger(__name__)

# The kernel's uevent comes a moment after the CPU has begun to run tasks.
_ANNOUNCEMENT_LAG_NS = SECOND_NS // 10


class Reopener:
    """Replaces the running events with new ones for the same settings.

    `on_reopened` gets each new plan once it is sampling. `stop_sampling` is called if process
    records can no longer be had.
    """

    def __init__(
        self,
        sampler: Sampler,
        counting: Counting,
        governor: Governor,
        on_reopened: Callable[[Plan], None],
        stop_sampling: Callable[[], None],
    ) -> None:
        self._sampler, self._counting, self._governor = sampler, counting, governor
        self._on_reopened, self._stop_sampling = on_reopened, stop_sampling
        self._followed_at_ns = self._cpus_seen_at_ns = time.monotonic_ns()
        self._lacks_cpus = False
        self._error: str | None = None

    def follow_cpus(self, settings: Settings, announced_at_ns: int) -> None:
        """Reopen the events, unless that has been done since this announcement.

        Switching SMT announces half of the CPUs at once, and one reopening serves them all.
        """
        if announced_at_ns >= self._followed_at_ns:
            self._follow_cpus(settings, announced_at_ns - _ANNOUNCEMENT_LAG_NS)

    def review(self, settings: Settings) -> None:
        """Reopen the events after a change of CPUs, to retry, or for another precision or rate."""
        plan = self._sampler.active
        share = self._governor.review(plan)
        misses_guests = plan and would_miss_guests(plan.events)
        seen_at_ns, self._cpus_seen_at_ns = self._cpus_seen_at_ns, time.monotonic_ns()
        if online_cpus() != self._sampler.followed_cpus:  # Some containers get no uevents.
            self._follow_cpus(settings, seen_at_ns)
        elif self._lacks_cpus or (misses_guests and not self._sampler.is_of_one_task):
            self._open_on_every_cpu(settings)
        elif share is not None and not self._sampler.is_of_one_task:
            try:
                self._reopen(settings, lambda _: share)
            except OpctlError as error:
                self._log_once(f"cannot change the rate: {error.message}")

    def _follow_cpus(self, settings: Settings, since_ns: int) -> None:
        """Reopen all per-CPU events, since those of a CPU that has been offline stay dead."""
        if self._sampler.is_of_one_task:
            return  # Its children have inherited the events, so they cannot be reopened.
        self._followed_at_ns = time.monotonic_ns()
        try:
            self._sampler.follow_processes_anew(since_ns)
        except OpctlError as error:  # With no process records, samples would get wrong names.
            self._log_once(f"sampling has stopped, after a change of CPUs: {error.message}")
            self._stop_sampling()
        else:
            self._open_on_every_cpu(settings)

    def _open_on_every_cpu(self, settings: Settings) -> None:
        """Reopen the sampled and counted events on the CPUs that are online.

        If that fails, the old events go on where they can, and each review tries again.
        """
        self._lacks_cpus = False
        if self._sampler.active is None:
            return
        try:
            self._reopen(settings, functools.partial(self._governor.rate_share, settings))
            # Counters on processes follow them to any CPU.
            if (plan := self._counting.prepare(settings)) and plan.system_wide:
                self._counting.begin(plan)
        except OpctlError as error:
            self._lacks_cpus = True
            self._log_once(f"cannot follow a change of CPUs yet: {error.message}")

    def _reopen(self, settings: Settings, rate_share_for: Callable[[list[Event]], float]) -> None:
        """Switch to new events. PERF_EVENT_IOC_PERIOD would mix two periods in one ring."""
        plan = self._sampler.prepare(settings, rate_share_for, is_strict=False)
        self._sampler.begin(plan)
        self._on_reopened(plan)
        self._error = None

    def _log_once(self, message: str) -> None:
        if message != self._error:
            log.error("%s", message)
        self._error = message
