"""Decides which events to open where, and switches the drain from one set to the next."""

import contextlib
import mmap
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import psutil

from opcollect.drain.drain import Drain
from opcollect.events.event import DUMMY, Event, parse_events
from opcollect.perf import callgraph, cgroups, isolation, probes, refusals, threads
from opcollect.perf.affinity import Affinity, locked_memory_per_cpu
from opcollect.perf.cpus import online_cpus
from opcollect.perf.rings import EventSpec, RingSet, Target
from opcollect.sampling import moves
from opcollect.sampling.kernel_walk import Borrow, KernelWalk
from opcollect.sampling.precision import with_precision
from opcore.errors import UsageError
from opcore.model.events import Scale
from opcore.settings import Settings

_KIB = 1024
_PROCESS_RING, _SMALLEST_PROCESS_RING = 512 * _KIB, 32 * _KIB
_SMALLEST_AUTO_RING, _LARGEST_AUTO_RING = 64 * _KIB, 1024 * _KIB
_LARGEST_RING_OF_STACKS = 8192 * _KIB
_THREAD_RING = 16 * _KIB
# A process may have run on a CPU for this long before its clock there says so.
_ARRIVAL_LAG_NS = 2_000_000


@dataclass
class Plan:
    """Events that are open, but not yet enabled: those `asked` for, at a share of their rate."""

    events: list[Event]
    ring_set: RingSet
    asked: list[Event]
    rate_share: float


class Sampler:
    """Samples whole CPUs or, given a `task` that has yet to exec, that task's family alone.

    With --pid, the running threads of those processes take the place of that task.
    """

    def __init__(
        self,
        drain: Drain,
        task: int = -1,
        *,
        follows_moves: bool = False,
        borrow: Borrow | None = None,
    ) -> None:
        """Open nothing yet. Without `follows_moves`, a move into a v1 cgroup may be missed."""
        self._drain = drain
        self._kernel_walk = KernelWalk(drain, borrow)
        self._task = task
        self._threads: list[int] = []
        self.is_of_one_task = task > 0
        self._follows_moves = follows_moves and not cgroups.samples_tell_all()
        self._process_rings: list[RingSet] = []
        self.followed_cpus: tuple[int, ...] = ()
        self.active: Plan | None = None
        # By the number that tags an event's samples. Counts may outlive their event.
        self.event_names: list[str] = []
        self.scales: dict[str, Scale | None] = {}
        self.affinity: Affinity | None = None
        self._bytes_per_cpu: int | None = None

    def confine_to(self, pid: int, settings: Settings, budget: int | None) -> None:
        """Before `prepare`: open rings only on the CPUs that a held command may use.

        They stay within a `budget` of bytes. CPUs that do not fit get theirs when it runs there.
        Without a budget, they leave each other CPU an equal share of the locked memory.
        """
        online = online_cpus()
        cpus = [cpu for cpu in online if cpu in os.sched_getaffinity(pid)]
        if budget is not None:
            smallest = callgraph.smallest_ring(callgraph.with_stacks(DUMMY, settings))
            least = _SMALLEST_PROCESS_RING + max(smallest, _SMALLEST_PROCESS_RING)
            fitting = max(budget // (least + 2 * mmap.PAGESIZE), 1)
            last_cpu = psutil.Process(pid).cpu_num()
            cpus = sorted(cpus, key=lambda cpu: cpu != last_cpu)[:fitting]
            self._bytes_per_cpu = budget // len(cpus) - 3 * mmap.PAGESIZE
        elif (share := locked_memory_per_cpu()) is not None:
            self._bytes_per_cpu = share - 3 * mmap.PAGESIZE
        self.affinity = Affinity(pid, cpus, online)

    def follow_affinity(self) -> bool:
        """Open rings on the CPUs that the command has moved to, and return whether it has.

        The drain is told that process records were missed, so what it knows may be stale.
        """
        visited = self.affinity.visited() if self.affinity else {}
        if not (visited and self.affinity and self.active):
            return False
        since_ns = time.monotonic_ns() - max(visited.values()) - _ARRIVAL_LAG_NS
        ring_sets = [*self._process_rings, self.active.ring_set]
        known = [len(ring_set.descriptors) for ring_set in ring_sets]
        mapped = [cpu for cpu in visited if all(each.map_cpu(cpu) for each in ring_sets)]
        for ring_set, count in zip(ring_sets, known, strict=True):
            self._connect(ring_set, count)
        for cpu in visited:
            (self.affinity.add if cpu in mapped else self.affinity.give_up)(cpu)
        self._drain.processes.missed_records(since_ns, time.monotonic_ns())
        return True

    def prepare(
        self,
        settings: Settings,
        rate_share_for: Callable[[list[Event]], float] = lambda _: 1,
        *,
        is_strict: bool = True,
    ) -> Plan:
        """Open what the settings ask for. A failure leaves whatever is running as it was.

        Unless it `is_strict`, CPUs that are offline are left out, and a frequency gives way to
        the kernel's limit, which the kernel lowers by itself when interrupts take too long.
        """
        if self._task > 0 and settings.cgroup:
            raise refusals.not_permitted("--cgroup needs whole CPUs")
        if self._task > 0 and settings.pid:
            self._threads = threads.of_own_families(settings.pid)
        asked = parse_events(settings.event, settings.frequency)
        if not (asked or settings.count):
            asked = [isolation.default_event(settings.frequency)]
        events = [isolation.with_note_on_tick(probes.as_permitted(event)) for event in asked]
        cpus = _chosen_cpus(settings.cpu, is_strict)
        for event in events:
            if is_strict and not any(map(event.on_cpu, cpus)):
                raise UsageError(
                    f"none of the chosen CPUs has the event {event.name}",
                    hint="add CPUs of its kind to --cpu, or choose from `opctl events`",
                )
        with contextlib.ExitStack() as cleanup:
            groups = [
                cleanup.enter_context(cgroups.opened(folder))
                for folder in cgroups.outermost_folders(settings.cgroup)
            ]
            targets = [
                Target(cpu, task, group)
                for cpu in cpus
                for task in self._threads or [self._task]
                for group in list[int | None](groups) or [None]
            ]
            self._follow_processes(events[0].name if events else "process records")
            asked = with_precision([self._to_sample(event, settings) for event in events])
            if not is_strict:
                asked = [probes.within_rate_limit(event) for event in asked]
            rate_share = rate_share_for(asked)
            events = [event.slowed(rate_share) for event in asked]
            ring_set = self._open(events, targets, settings, is_strict)
            if (fitting := _within_rings(events, ring_set.size, settings)) != events:
                ring_set.close()
                asked = _within_rings(asked, ring_set.size, settings)
                events, ring_set = fitting, self._open(fitting, targets, settings, is_strict)
        return Plan(events, ring_set, asked, rate_share)

    def _open(
        self, events: list[Event], targets: list[Target], settings: Settings, is_strict: bool
    ) -> RingSet:
        size = settings.buffer_size or self._shared(max(map(_ring_size_for, events), default=0))
        taken = self._process_rings[0].size
        size = settings.buffer_size or self._within_budget(size, max(len(events), 1), taken)
        smallest_size = settings.buffer_size or max(
            (callgraph.smallest_ring(event.attributes) for event in events), default=0
        )
        specs = [EventSpec(event, self.event_names.index(event.name)) for event in events]
        specs, program = self._kernel_walk.prepare(specs, targets, with_python=settings.python)
        return RingSet(
            specs,
            targets,
            max(size, smallest_size),
            smallest_size,
            skips_offline=not is_strict,
            mapped_cpus=self.affinity.cpus if self.affinity else None,
            program=program,
        )

    def begin(self, plan: Plan) -> None:
        self.end()
        self.active = plan
        self._connect(plan.ring_set)

    def end(self) -> None:
        """Count the last samples, and give the hardware counters back."""
        if self.active is None:
            return
        ring_set, self.active = self.active.ring_set, None
        ring_set.set_enabled(False)
        self._drain.drain()
        for ring, lost in ring_set.unreported_losses():
            self._drain.count_lost(lost, was_full=ring.was_full)
        self._update_drain_rings()
        ring_set.close()

    def follow_processes_anew(self, since_ns: int) -> None:
        """Reopen the process events on the CPUs now online, and note that records were missed."""
        if ring_sets := self._process_rings:
            self._drain.track()
            self._process_rings = []
            self._update_drain_rings()
            for ring_set in ring_sets:
                ring_set.close()
        try:
            self._follow_processes("process records")
        finally:
            self._drain.processes.missed_records(since_ns, time.monotonic_ns())

    def _follow_processes(self, name: str) -> None:
        """Open the event that brings process records, unless it is open. It outlasts a stop."""
        if not self._process_rings:
            attributes = replace(
                DUMMY,
                process_records=True,
                ksymbol_records=self._task < 0 and probes.supports("ksymbol_records"),
                cgroup_records=self._task < 0 and probes.supports("cgroup_records"),
            )
            self.followed_cpus = online_cpus()
            tasks = self._threads or [self._task]
            targets = [Target(cpu, task) for cpu in self.followed_cpus for task in tasks]
            size = _PROCESS_RING if os.geteuid() == 0 else _PROCESS_RING // 2
            records = RingSet(
                [EventSpec(Event(name, attributes))],
                targets,
                self._within_budget(self._shared(size), 3),
                self._shared(_SMALLEST_PROCESS_RING),
                skips_offline=True,
                mapped_cpus=self.affinity.cpus if self.affinity else None,
            )
            moved = moves.open_rings(self._drain, targets) if self._follows_moves else None
            self._drain.processes.misses_moves = not moved and (
                self._follows_moves or not cgroups.samples_carry_cgroup()
            )
            self._process_rings = [records, moved] if moved else [records]
            for ring_set in self._process_rings:
                self._connect(ring_set)

    def _shared(self, size: int) -> int:
        """Return each thread's share of a ring size, as all draw on one user's locked memory."""
        return max(size >> max(len(self._threads) - 1, 0).bit_length(), min(size, _THREAD_RING))

    def _within_budget(self, size: int, parts: int, taken: int = 0) -> int:
        """Bound a ring by one of so many parts of a CPU's budget, less what is taken."""
        if self._bytes_per_cpu is None:
            return size
        room = max((self._bytes_per_cpu - taken) // parts, _SMALLEST_PROCESS_RING)
        return min(size, 1 << room.bit_length() - 1)

    def _connect(self, ring_set: RingSet, already_watched: int = 0) -> None:
        self._update_drain_rings()
        for descriptor in ring_set.descriptors[already_watched:]:
            self._drain.watch(descriptor, has_process_records=ring_set in self._process_rings)
        if self._task < 0 or self._threads:  # A held task's are enabled by its exec.
            ring_set.set_enabled(True)

    def _update_drain_rings(self) -> None:
        self._drain.set_rings(
            [ring for ring_set in self._process_rings for ring in ring_set.rings],
            self.active.ring_set.rings if self.active else [],
        )

    def _to_sample(self, event: Event, settings: Settings) -> Event:
        if event.name not in self.event_names:
            self.scales[event.name] = event.scale
            self.event_names.append(event.name)
        attributes = replace(
            callgraph.with_stacks(event.attributes, settings),
            sample_cgroup=cgroups.samples_carry_cgroup(),
            read_lost=probes.supports("read_lost"),
        )
        return replace(event, attributes=attributes)


def _chosen_cpus(chosen: tuple[int, ...], is_strict: bool) -> tuple[int, ...]:
    online = online_cpus()
    if is_strict and (missing := sorted(set(chosen) - set(online))):
        raise UsageError(
            f"cpu: CPU {missing[0]} is not online",
            hint=f"choose from the {len(online)} online CPUs, {online[0]} to {online[-1]}",
        )
    return tuple(cpu for cpu in online if cpu in chosen or not chosen)


def _within_rings(events: list[Event], size: int, settings: Settings) -> list[Event]:
    """Return the events at rates that lose no samples, if locked memory kept their rings small."""
    fitting = []
    for event in events:
        share = callgraph.share_of_rate_that_fits(event, size)
        if share < 1 and size < _ring_size_for(event) and not settings.buffer_size:
            notes = event.note, "slowed to fit its stacks into `ulimit -l`, unlike --callgraph none"
            event = replace(event.slowed(share), note="; ".join(filter(None, notes)))
        fitting.append(event)
    return fitting


def _ring_size_for(event: Event) -> int:
    """Return room for a second of samples, within bounds that suit hundreds of CPUs.

    For copies of the stack it is a quarter of a second, which is over two passes of the drain.
    """
    size, largest = callgraph.sample_bytes(event.attributes), _LARGEST_AUTO_RING
    if event.attributes.stack_bytes:
        size, largest = size // 4, _LARGEST_RING_OF_STACKS
    wanted = event.rate_hz * size if event.rate_hz else largest
    smallest = max(_SMALLEST_AUTO_RING, callgraph.smallest_ring(event.attributes))
    return min(max(1 << (wanted - 1).bit_length(), smallest), largest)
