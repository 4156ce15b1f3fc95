"""Opens the events anew when CPUs come or go, or when the budget asks for another rate."""

import functools
import logging
import time
from collections.abc import Callable

from opcollect.events.event import Event
from opcollect.sampling.sampler import Plan, Sampler, online_cpus
from opcore.errors import OpctlError
from opcore.settings import Settings
from opcore.units import SECOND_NS
from opctld.budget.governor import Governor
from opctld.counting.counting import Counting

log = logging.getLogger(__name__)

# The announcement comes a moment after the CPU has begun to run tasks.
_ANNOUNCEMENT_LAG_NS = SECOND_NS // 10


class Follower:
    """`reopened` hears of each new plan once it is sampling, and `give_up` ends the sampling."""

    def __init__(
        self,
        sampler: Sampler,
        counting: Counting,
        governor: Governor,
        reopened: Callable[[Plan], None],
        give_up: Callable[[], None],
    ) -> None:
        self._sampler, self._counting, self._governor = sampler, counting, governor
        self._reopened, self._give_up = reopened, give_up
        self._followed_at_ns = self._cpus_seen_at_ns = time.monotonic_ns()
        self._lacks_cpus = False
        self._error: str | None = None

    def follow_cpus(self, settings: Settings, announced_at_ns: int) -> None:
        """Switching SMT announces half of the CPUs at once, and one reopening serves them all."""
        if announced_at_ns >= self._followed_at_ns:
            self._follow_cpus(settings, announced_at_ns - _ANNOUNCEMENT_LAG_NS)

    def review(self, settings: Settings) -> None:
        share = self._governor.review(self._sampler.active)
        seen_at_ns, self._cpus_seen_at_ns = self._cpus_seen_at_ns, time.monotonic_ns()
        if online_cpus() != self._sampler.followed_cpus:  # Some containers get no announcements.
            self._follow_cpus(settings, seen_at_ns)
        elif self._lacks_cpus:
            self._open_on_every_cpu(settings)
        elif share is not None and not self._sampler.is_of_one_task:
            try:
                self._reopen(settings, lambda _: share)
            except OpctlError as error:
                self._complain(f"cannot change the rate: {error.message}")

    def _follow_cpus(self, settings: Settings, since_ns: int) -> None:
        """Events on a CPU that has been offline stay dead."""
        if self._sampler.is_of_one_task:
            return  # Its events live in its children, and cannot be opened again.
        self._followed_at_ns = time.monotonic_ns()
        try:
            self._sampler.follow_processes_anew(since_ns)
        except OpctlError as error:  # With no process records, samples would get wrong names.
            self._complain(f"sampling has stopped, after a change of CPUs: {error.message}")
            self._give_up()
        else:
            self._open_on_every_cpu(settings)

    def _open_on_every_cpu(self, settings: Settings) -> None:
        """If that fails, the old events go on where they can, and each review tries again."""
        self._lacks_cpus = False
        if self._sampler.active is None:
            return
        try:
            self._reopen(settings, functools.partial(self._governor.rate_share, settings))
            # Counters on processes follow them to any CPU.
            if (plan := self._counting.prepare(settings)) and plan.wholes:
                self._counting.begin(plan)
        except OpctlError as error:
            self._lacks_cpus = True
            self._complain(f"cannot follow a change of CPUs yet: {error.message}")

    def _reopen(self, settings: Settings, rate_share_for: Callable[[list[Event]], float]) -> None:
        """Never by PERF_EVENT_IOC_PERIOD: samples of two periods would then share a ring."""
        plan = self._sampler.prepare(settings, rate_share_for, is_strict=False)
        self._sampler.begin(plan)
        self._reopened(plan)
        self._error = None

    def _complain(self, message: str) -> None:
        if message != self._error:
            log.error("%s", message)
        self._error = message
