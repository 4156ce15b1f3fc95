"""Counting mode: decides what `--count` attaches to, and switches from one plan to the next."""

import threading
import time
from dataclasses import dataclass, field

from opcollect.counting.counter import Counter
from opcollect.drain.drain import Drain
from opcollect.events.event import Event, parse_counted_events
from opcollect.perf import cgroups, probes
from opcollect.perf.cpus import online_cpus
from opcore.errors import UsageError
from opcore.settings import Settings
from opctld.counting.attached import AttachedCounters
from opctld.counting.interfaces import CgroupLookup, Workers
from opctld.counting.jobs import JobCounters, JobScope, events_for_jobs
from opctld.counting.live_counter import LiveCounter, Query, Row, summed

_CANNOT_SPLIT = (
    "whole cgroups or CPUs are being counted, and such counts cannot be taken apart by "
    "user, program or inner cgroup, and by job only for administrators and where perf events see "
    "the job's cgroup; --count with --image or --pid counts each process"
)


@dataclass
class CountPlan:
    """What to count. Without `system_wide` counters, each selected process gets its own."""

    events: list[Event]
    cgroups: list[str] | None
    cpus: tuple[int, ...]
    # Open but not enabled: a counter for each cgroup, or under None one for the CPUs.
    system_wide: dict[str | None, Counter] = field(default_factory=dict)
    jobs: JobScope | None = None

    def close(self) -> None:
        for counter in self.system_wide.values():
            counter.close()


class Counting:
    """Runs one plan at a time. Totals outlast a stop, as long as the events stay the same."""

    def __init__(self, drain: Drain, lookup: CgroupLookup, workers: Workers) -> None:
        self.attached = AttachedCounters(drain, lookup, workers)
        self._jobs = JobCounters()
        self._lookup = lookup
        self._lock = threading.Lock()
        self._plan: CountPlan | None = None
        self._is_on = False
        self._since_ns = 0
        self._earlier: dict[str | None, LiveCounter] = {}

    def prepare(self, settings: Settings) -> CountPlan | None:
        """Open what the settings ask to count, if anything. Whatever is running stays as it is."""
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
            _probe(events)
            return plan
        cpus = [cpu for cpu in online_cpus() if cpu in settings.cpu or not settings.cpu]
        try:
            for folder, path in zip(folders, paths, strict=True):
                counter = plan.system_wide[path] = Counter(events)
                with cgroups.opened(folder) as descriptor:
                    for cpu in cpus:
                        counter.add_cpu(cpu, descriptor)
            if not folders:
                counter = plan.system_wide[None] = Counter(events)
                for cpu in cpus:
                    counter.add_cpu(cpu)
            if for_jobs := events_for_jobs(events):
                plan.jobs = JobScope(for_jobs, cpus, plan.cgroups, settings.job_pattern)
        except BaseException:
            plan.close()
            raise
        return plan

    def begin(self, plan: CountPlan | None) -> None:
        """Switch to this plan, or with None to no counting."""
        self.end()
        before = self._plan
        # Totals of different spans would give wrong ratios, so other events start them afresh.
        is_fresh = not (
            plan and before and (plan.events, plan.cpus) == (before.events, before.cpus)
        )
        if is_fresh:
            self.attached.forget()
            self._jobs.forget()
        system_wide = plan.system_wide if plan else {}
        for counter in system_wide.values():
            counter.enable()
        with self._lock:
            continued = () if is_fresh else system_wide.keys() & self._earlier.keys()
            self._earlier = {cgroup: self._earlier[cgroup] for cgroup in continued}
            self._plan, self._is_on, self._since_ns = plan, plan is not None, time.monotonic_ns()
        if plan and not system_wide:
            self.attached.begin(plan.events, plan.cgroups)
        elif plan and plan.jobs:
            self._jobs.begin(plan.jobs)

    def end(self) -> None:
        """Release the hardware counters. The totals stay."""
        if not (self._plan and self._is_on):
            return
        if not self._plan.system_wide:
            self.attached.end()
        self._jobs.end()
        with self._lock:
            self._earlier, self._is_on = self._system_wide_totals(), False
            self._plan.close()

    def rows(self, query: Query) -> list[Row]:
        if (plan := self._plan) is None:
            return []
        scales = {event.name: event.scale for event in plan.events}
        rows = self.attached.rows(query, scales)
        # These hold everyone's programs.
        if (
            plan.system_wide
            and query.owner is None
            and query.spellings is None
            and query.pids is None
        ):
            with self._lock:
                totals = self._system_wide_totals()
            if query.jobs:
                totals |= {
                    place.cgroup: one for place, one in self._jobs.totals(query.jobs).items()
                }
            for cgroup, total in totals.items():
                job = self._lookup.job_of_cgroup(cgroup)
                if query.covers_cgroup(cgroup) and query.covers_job(job):
                    subject = {"app": None, "cgroup": cgroup, "cpus": plan.cpus or None}
                    subject |= {"job": job} if query.jobs else {}
                    rows += total.rows(subject, scales, is_system_wide=True)
        return rows

    def counted_by_job(self) -> dict[str, dict[str, int]]:
        """Return each batch job's scaled totals, by event. Any thread may call this.

        Like all totals, they start afresh when other events or CPUs are counted.
        """
        if (plan := self._plan) is None:
            return {}
        totals = self.attached.by_job()
        totals += [(place.job, total) for place, total in self._jobs.totals().items()]
        if any(map(self._lookup.job_of_cgroup, plan.system_wide)):
            with self._lock:
                for cgroup, total in self._system_wide_totals().items():
                    if job := self._lookup.job_of_cgroup(cgroup):
                        totals.append((job, total))
        return {
            job: {name: one.value for name, one in total.readings.items() if one.was_counted}
            for job, total in summed(totals).items()
        }

    def why_no_rows(self) -> str | None:
        """Return why a query can have found nothing, if the kind of counting is the reason."""
        return _CANNOT_SPLIT if self._plan and self._plan.system_wide else None

    def _system_wide_totals(self) -> dict[str | None, LiveCounter]:
        now = []
        for cgroup, counter in self._plan.system_wide.items() if self._plan and self._is_on else ():
            now.append((cgroup, LiveCounter(self._since_ns, counter.read_by_name(), spans=1)))
        return summed([*self._earlier.items(), *now])


def _probe(events: list[Event]) -> None:
    """Raise now for an event that cannot be counted, and not when the first process comes."""
    counter = Counter(events)
    try:
        counter.add_thread(0)
    finally:
        counter.close()
