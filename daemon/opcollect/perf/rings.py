"""A set of open perf events, each with its ring."""

import errno
import mmap
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from opcollect.events.event import DUMMY, Attributes, Event
from opcollect.perf import probes, refusals, syscalls
from opcollect.perf.opening import Groups
from opcollect.perf.ring import Ring
from opcore.errors import OpctlError

# Less than any mapping's record. So the drain wakes while a new program still runs, and BPF soon
# stops using the table of a library that has been replaced.
_RECORDS_WATERMARK = 96
# It needs no counter, so it runs for just as long as its tasks are on its CPU.
_CLOCK = replace(DUMMY, period=0, inherit=True, enable_on_exec=True)


class Target(NamedTuple):
    """Where an event counts: on a CPU, for every task, one task's family, or one cgroup."""

    cpu: int
    task: int = -1
    cgroup_descriptor: int | None = None


class EventSpec(NamedTuple):
    """One event to open on every target that has it. `number` tags its samples."""

    event: Event
    number: int = 0


class Program(Protocol):
    """Writes to the rings of the events that it is attached to, through events of its own."""

    def attach(self, descriptor: int, cpu: int, attributes: Attributes) -> None: ...
    def outputs_of(self, descriptor: int) -> list[int]: ...
    def detach_all(self) -> None: ...


class _Opened(NamedTuple):
    descriptor: int
    spec: EventSpec
    attributes: Attributes
    target: Target


class RingSet:
    """Opens every event disabled, or none at all.

    If it `skips_offline`, a CPU that is on its way out or in is no failure. A uevent will follow.
    Given `mapped_cpus`, the events of other CPUs get no rings until `map_cpu`.
    """

    def __init__(
        self,
        specs: Sequence[EventSpec],
        targets: Sequence[Target],
        size: int,
        smallest_size: int,
        *,
        skips_offline: bool = False,
        mapped_cpus: Collection[int] | None = None,
        program: Program | None = None,
    ) -> None:
        self._program = program
        self._mapped_cpus = mapped_cpus
        self._unmapped: list[_Opened] = []
        self._smallest_size = max(smallest_size, mmap.PAGESIZE)
        self.descriptors: list[int] = []
        self.rings: list[Ring] = []
        self.timers: dict[int, list[int]] = {}  # The clocks that sample a whole CPU, by period.
        self._names_and_cpus: dict[int, tuple[str, int]] = {}
        self._clocks: dict[Target, int] = {}
        self._cycles = next((spec.event.name for spec in specs if spec.event.is_cycles), None)
        self._skips_offline = skips_offline
        self._can_read_lost = all(spec.event.attributes.read_lost for spec in specs)
        self.size = max(size, mmap.PAGESIZE)
        try:
            while error := self._open_all(specs, targets):
                self.close()
                if self.size <= self._smallest_size:
                    raise refusals.ring_refused(error)
                self.size //= 2
        except BaseException:
            self.close()
            raise

    def _open_all(self, specs: Sequence[EventSpec], targets: Sequence[Target]) -> OSError | None:
        """Open and map every event. Return the error if locked memory runs out at this size."""
        groups = Groups()
        for event, number in specs:
            for target in targets:
                cpu, task, cgroup = target
                if (attributes := event.on_cpu(cpu)) is None:
                    continue
                attributes = replace(
                    attributes,
                    wakeup_bytes=_RECORDS_WATERMARK
                    if attributes.process_records
                    else self.size // 2,
                    inherit=task > 0,
                    enable_on_exec=task > 0,
                    read_times=task > 0 and event.may_be_multiplexed,
                )
                try:
                    if attributes.read_times and target not in self._clocks:
                        self._clocks[target] = syscalls.perf_event_open(_CLOCK, task, cpu)
                    descriptor = groups.open(
                        event,
                        attributes,
                        task if cgroup is None else cgroup,
                        cpu,
                        cgroup is not None,
                    )
                except OSError as error:
                    if error.errno == errno.ESRCH and len({target.task for target in targets}) > 1:
                        continue  # One of several threads has ended since they were listed.
                    if self._skips_offline and error.errno == errno.ENODEV:
                        continue
                    if cgroup is not None and probes.is_hidden_cgroup(cgroup):
                        raise OpctlError(
                            "cgroup: the kernel's perf events cannot see it",
                            hint="if no controller is enabled yet, write +pids to the root's "
                            "cgroup.subtree_control",
                        ) from error
                    raise refusals.event_refused(event.name, attributes, error) from error
                opened = _Opened(descriptor, EventSpec(event, number), attributes, target)
                self._unmapped.append(opened)
                is_wanted = self._mapped_cpus is None or cpu in self._mapped_cpus
                if is_wanted and (refusal := self._map(opened, self.size)):
                    return refusal
        return None

    def _map(self, opened: _Opened, size: int) -> OSError | None:
        descriptor, (event, number), attributes, target = opened
        cpu = target.cpu
        try:
            ring = Ring(
                descriptor,
                size=size,
                event=number,
                cpu=cpu,
                period=attributes.period,
                has_cgroup=attributes.sample_cgroup,
                max_chain=attributes.max_chain,
                architecture=attributes.architecture,
                has_raw_data=attributes.sample_raw,
            )
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOMEM):
                return error
            raise refusals.event_refused(event.name, attributes, error) from error
        if event.may_be_multiplexed:
            ring.expect_multiplexing(
                is_of_whole_cpu=target == Target(cpu),
                counts_cycles=event.name == self._cycles,
                clock=self._clocks.get(target, -1),
            )
        if self._program:
            self._program.attach(descriptor, cpu, attributes)
        if event.is_clock and target == Target(cpu):
            self.timers.setdefault(attributes.period, []).append(descriptor)
        self._unmapped.remove(opened)
        self._names_and_cpus[descriptor] = event.name, cpu
        self.rings.append(ring)
        self.descriptors.append(descriptor)
        return None

    def map_cpu(self, cpu: int) -> bool:
        """Give one more CPU its rings, as large as fit. False if there is no memory for them."""
        for opened in [opened for opened in self._unmapped if opened.target.cpu == cpu]:
            size = self.size
            while self._map(opened, size):
                if size <= self._smallest_size:
                    return False
                size //= 2
        return True

    def set_enabled(self, enabled: bool) -> None:
        """Switch all events. A leader runs only while its members do, and a clock likewise."""
        descriptors = [*self._clocks.values(), *self.descriptors]
        for descriptor in reversed(descriptors) if enabled else descriptors:
            syscalls.set_enabled(descriptor, enabled)

    def restart_timers(self, period: int) -> None:
        """Have the clocks with this period take their next samples one period from now."""
        for descriptor in self.timers[period]:
            syscalls.set_period(descriptor, period)

    def counts(self, names: Collection[str]) -> Counter[tuple[str, int]]:
        """Return how often each of these events has happened so far, by name and CPU."""
        counts: Counter[tuple[str, int]] = Counter()
        for descriptor in self.descriptors:
            name, cpu = self._names_and_cpus[descriptor]
            if name in names:
                counts[name, cpu] += _read(descriptor)[0]
        return counts

    def unreported_losses(self) -> Iterator[tuple[Ring, int]]:
        """Yield each ring's losses beyond those that its records told. Drain the rings first."""
        for descriptor, ring in zip(self.descriptors, self.rings, strict=True):
            if self._can_read_lost:
                outputs = self._program.outputs_of(descriptor) if self._program else []
                writers = descriptor, *outputs
                lost = sum(_read(writer)[-1] for writer in writers)
                yield ring, max(lost - ring.lost, 0)

    def close(self) -> None:
        """Close the events. The kernel frees one once the drain has let go of its ring too."""
        self.rings.clear()
        self.timers.clear()
        while self.descriptors:
            os.close(self.descriptors.pop())
        if self._program:
            self._program.detach_all()
        while self._unmapped:
            os.close(self._unmapped.pop().descriptor)
        while self._clocks:
            os.close(self._clocks.popitem()[1])


def _read(descriptor: int) -> memoryview:
    """Return an event's count, then its two times and its losses if it was opened for those."""
    return memoryview(os.read(descriptor, 32)).cast("Q")
