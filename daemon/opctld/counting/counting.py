"""Counting mode: decides what `--count` attaches to, and switches from one plan to the next."""

import threading
import time
from dataclasses import dataclass, field

from opcollect.counting.counter import Counter
from opcollect.drain.drain import Drain
from opcollect.events.event import Event, parse_counted_events
from opcollect.perf import cgroups, probes
from opcollect.sampling.sampler import online_cpus
from opcore.errors import UsageError
from opcore.settings import Settings
from opctld.counting.attached import AttachedCounters
from opctld.counting.live_counter import LiveCounter, Query, Row, summed
from opctld.resolve.placements import Placements

_CANNOT_SPLIT = (
    "whole cgroups or CPUs are being counted, and such counts cannot be taken apart by "
    "user, program, job or inner cgroup; --count with --image or --pid counts each process"
)


@dataclass
class CountPlan:
    """With no `wholes`, it attaches to each process that passes the filters."""

    events: list[Event]
    cgroups: list[str] | None
    cpus: tuple[int, ...]
    # Open but not enabled: a counter for each cgroup, or under None one for the CPUs.
    wholes: dict[str | None, Counter] = field(default_factory=dict)

    def close(self) -> None:
        for counter in self.wholes.values():
            counter.close()


class Counting:
    """Totals last across stops, for as long as the same events are counted."""

    def __init__(self, drain: Drain, placements: Placements) -> None:
        self.attached = AttachedCounters(drain, placements)
        self._placements = placements
        self._lock = threading.Lock()
        self._plan: CountPlan | None = None
        self._is_on = False
        self._since_ns = 0
        self._earlier: dict[str | None, LiveCounter] = {}

    def prepare(self, settings: Settings) -> CountPlan | None:
        """A failure leaves whatever is running as it was."""
        if not settings.count:
            return None
        events = [probes.as_permitted(event) for event in parse_counted_events(settings.count)]
        folders = cgroups.outermost_folders(settings.cgroup)
        paths = [cgroups.path_of(folder) for folder in folders]
        plan = CountPlan(events, paths or None, settings.cpu)
        if settings.image or settings.pid:
            if settings.cpu:
                raise UsageError(
                    "count: processes are counted on every CPU, so --cpu cannot apply",
                    hint="give --cpu all, or count a --cgroup instead",
                )
            _try_out(events)
            return plan
        cpus = [cpu for cpu in online_cpus() if cpu in settings.cpu or not settings.cpu]
        try:
            for folder, path in zip(folders, paths, strict=True):
                counter = plan.wholes[path] = Counter(events)
                with cgroups.opened(folder) as descriptor:
                    for cpu in cpus:
                        counter.add_cpu(cpu, descriptor)
            if not folders:
                counter = plan.wholes[None] = Counter(events)
                for cpu in cpus:
                    counter.add_cpu(cpu)
        except BaseException:
            plan.close()
            raise
        return plan

    def begin(self, plan: CountPlan | None) -> None:
        self.end()
        before = self._plan
        # Totals of different spans would give wrong ratios, so other events start them afresh.
        is_fresh = not (
            plan and before and (plan.events, plan.cpus) == (before.events, before.cpus)
        )
        if is_fresh:
            self.attached.forget()
        wholes = plan.wholes if plan else {}
        for counter in wholes.values():
            counter.enable()
        with self._lock:
            kept = () if is_fresh else wholes.keys() & self._earlier.keys()
            self._earlier = {cgroup: self._earlier[cgroup] for cgroup in kept}
            self._plan, self._is_on, self._since_ns = plan, plan is not None, time.monotonic_ns()
        if plan and not wholes:
            self.attached.begin(plan.events, plan.cgroups)

    def end(self) -> None:
        """Give the hardware counters back."""
        if not (self._plan and self._is_on):
            return
        if not self._plan.wholes:
            self.attached.end()
        with self._lock:
            self._earlier, self._is_on = self._whole_tallies(), False
            self._plan.close()

    def rows(self, query: Query) -> list[Row]:
        if (plan := self._plan) is None:
            return []
        rows = self.attached.rows(query)
        # These hold everyone's programs.
        if plan.wholes and query.owner is None and query.spellings is None and query.pids is None:
            with self._lock:
                tallies = self._whole_tallies()
            for cgroup, tally in tallies.items():
                job = self._placements.job_of_cgroup(cgroup)
                if query.covers_cgroup(cgroup) and query.covers_job(job):
                    subject = {"app": None, "cgroup": cgroup, "cpus": plan.cpus or None}
                    subject |= {"job": job} if query.jobs else {}
                    rows += tally.rows(subject, is_whole=True)
        return rows

    def why_no_rows(self) -> str | None:
        return _CANNOT_SPLIT if self._plan and self._plan.wholes else None

    def _whole_tallies(self) -> dict[str | None, LiveCounter]:
        now = []
        for cgroup, counter in self._plan.wholes.items() if self._plan and self._is_on else ():
            readings = zip((event.name for event in counter.events), counter.read(), strict=True)
            now.append((cgroup, LiveCounter(self._since_ns, dict(readings), spans=1)))
        return summed([*self._earlier.items(), *now])


def _try_out(events: list[Event]) -> None:
    """Fail now for an event that cannot be counted, not when the first process comes."""
    counter = Counter(events)
    try:
        counter.add_thread(0)
    finally:
        counter.close()
