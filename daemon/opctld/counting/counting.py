"""Counting mode: decides what `--count` attaches to, and switches from one plan to the next."""

import threading
import time
from dataclasses import dataclass, field

from opcore.errors import UsageError
from opcore.settings import Settings
from opctld.counting.attached import AttachedCounters
from opctld.counting.counter import Counter
from opctld.counting.tallies import Query, Row, Tally, summed
from opctld.drain.drain import Drain
from opctld.sampling import cgroups, probes
from opctld.sampling.events import Event, parse_counted_events
from opctld.sampling.sampler import online_cpus


@dataclass
class CountPlan:
    """With no `wholes`, it attaches to each process that passes the filters."""

    events: list[Event]
    cgroups: list[str] | None
    # Open but not enabled: a counter for each cgroup, or under None one for the CPUs.
    wholes: dict[str | None, Counter] = field(default_factory=dict)

    def close(self) -> None:
        for counter in self.wholes.values():
            counter.close()


class Counting:
    """Totals last as long as the daemon, across stops and changes of plan."""

    def __init__(self, drain: Drain) -> None:
        self.attached = AttachedCounters(drain)
        self._lock = threading.Lock()
        self._plan: CountPlan | None = None
        self._since_ns = 0
        self._earlier: list[tuple[str | None, Tally]] = []

    def prepare(self, settings: Settings) -> CountPlan | None:
        """A failure leaves whatever is running as it was."""
        if not settings.count:
            return None
        events = [probes.as_permitted(event) for event in parse_counted_events(settings.count)]
        folders = cgroups.outermost_folders(settings.cgroup)
        plan = CountPlan(events, [cgroups.path_of(folder) for folder in folders] or None)
        if settings.image or settings.pid:
            if settings.cpu:
                raise UsageError(
                    "count: processes are counted on every CPU, so --cpu cannot apply",
                    hint="give --cpu all, or count a --cgroup instead",
                )
            _try_out(events)
            return plan
        try:
            for folder in list[str | None](folders) or [None]:
                counter = plan.wholes[folder and cgroups.path_of(folder)] = Counter(events)
                for cpu in (
                    cpu for cpu in online_cpus() if cpu in settings.cpu or not settings.cpu
                ):
                    if folder is None:
                        counter.add_cpu(cpu)
                    else:
                        with cgroups.opened(folder) as descriptor:
                            counter.add_cpu(cpu, descriptor)
        except BaseException:
            plan.close()
            raise
        return plan

    def begin(self, plan: CountPlan | None) -> None:
        self.end()
        if plan is None:
            return
        for counter in plan.wholes.values():
            counter.enable()
        with self._lock:
            self._plan, self._since_ns = plan, time.monotonic_ns()
        if not plan.wholes:
            self.attached.begin(plan.events, plan.cgroups)

    def end(self) -> None:
        """Give the hardware counters back."""
        if (plan := self._plan) is None:
            return
        if not plan.wholes:
            self.attached.end()
        with self._lock:
            self._earlier = list(self._whole_tallies().items())
            self._plan = None
            plan.close()

    def rows(self, query: Query) -> list[Row]:
        rows = self.attached.rows(query)
        # These hold everyone's programs, and cannot be taken apart.
        if query.owner is None and query.spellings is None and query.pids is None:
            with self._lock:
                tallies = self._whole_tallies()
            for cgroup, tally in tallies.items():
                if query.covers_cgroup(cgroup):
                    rows += tally.rows({"app": None, "cgroup": cgroup}, is_complete=True)
        return rows

    def _whole_tallies(self) -> dict[str | None, Tally]:
        now = []
        for cgroup, counter in self._plan.wholes.items() if self._plan else ():
            readings = zip((event.name for event in counter.events), counter.read(), strict=True)
            now.append((cgroup, Tally(self._since_ns, dict(readings))))
        return summed(self._earlier + now)


def _try_out(events: list[Event]) -> None:
    """Fail now for an event that cannot be counted, not when the first process comes."""
    counter = Counter(events)
    try:
        counter.add_thread(0)
    finally:
        counter.close()
