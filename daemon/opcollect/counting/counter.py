"""Counts events in one thing: a command, a process, a cgroup or some CPUs."""

import os
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from opcollect.events.event import Attributes, Event
from opcollect.perf import refusals, syscalls
from opcollect.perf.opening import Groups

_READ = struct.Struct("QQQ")
_ATTACH_TRIES = 5


class Reading(NamedTuple):
    """An event's count. `value` is scaled up if the event had to share a hardware counter."""

    value: int = 0
    enabled_ns: int = 0
    running_ns: int = 0

    @property
    def running_share(self) -> float:
        """The part of the enabled time for which the event had a counter."""
        return self.running_ns / self.enabled_ns if self.is_scaled else 1.0

    def plus(self, other: "Reading") -> "Reading":
        return Reading(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    @property
    def is_scaled(self) -> bool:
        return self.running_ns < self.enabled_ns

    @property
    def was_counted(self) -> bool:
        """Whether it ever got a counter. If not, the count is unknown, and not zero."""
        return self.running_ns > 0 or self.enabled_ns == 0


class Counter:
    """Counts some events. `read` sums each over all the CPUs and threads that were added."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self._threads: set[int] = set()
        # Their time off a counter is mostly time on cores that lack them, so they are not scaled.
        self._partial = [event.leaves_cores_out for event in events]
        # For each event, and each CPU or thread, a descriptor for each kind of core.
        self._open: list[list[list[int]]] = [[] for _ in events]

    @property
    def descriptors(self) -> list[int]:
        return [descriptor for places in self._open for parts in places for descriptor in parts]

    def add_cpu(self, cpu: int, cgroup_descriptor: int | None = None) -> None:
        is_cgroup = cgroup_descriptor is not None
        target = -1 if cgroup_descriptor is None else cgroup_descriptor
        groups = Groups()
        for index, event in enumerate(self.events):
            kinds = [(None, attributes)] if (attributes := event.on_cpu(cpu)) else []
            self._add(index, groups, kinds, target, cpu, is_cgroup)

    def add_thread(self, thread: int, **flags: bool) -> None:
        """Open the events on a thread, with `flags` of Attributes. Raises ProcessLookupError."""
        self._threads.add(thread)
        groups = Groups()
        for index, event in enumerate(self.events):
            kinds = ((cores, replace(one, **flags)) for cores, one in event.by_kind_of_core)
            self._add(index, groups, kinds, thread, -1, False)

    def add_new_threads(self, pid: int, **flags: bool) -> bool:
        """Add the process's threads that are not counted yet. True if there were any."""
        try:
            threads = set(map(int, os.listdir(f"/proc/{pid}/task"))) - self._threads
        except FileNotFoundError:
            raise ProcessLookupError(pid) from None
        for thread in threads:
            try:
                self.add_thread(thread, **flags)
            except ProcessLookupError:
                continue
        return bool(threads)

    def add_process(self, pid: int, **flags: bool) -> None:
        """Start on every thread of a process, in a Counter of its own, with flags that inherit.

        A thread that appears meanwhile may or may not have inherited its events, so that means
        starting over. Raises ProcessLookupError.
        """
        for tries_left in reversed(range(_ATTACH_TRIES)):
            self.add_new_threads(pid, **flags)
            try:
                is_complete = set(map(int, os.listdir(f"/proc/{pid}/task"))) <= self._threads
            except FileNotFoundError:
                break
            if is_complete or not tries_left:
                break
            self.close()
        if not self.descriptors:
            raise ProcessLookupError(pid)

    def enable(self) -> None:
        for descriptor in reversed(self.descriptors):  # A leader starts its whole group.
            syscalls.set_enabled(descriptor, True)

    def read(self) -> list[Reading]:
        readings = []
        for places, is_partial in zip(self._open, self._partial, strict=True):
            value = enabled = running = 0
            for parts in places:
                count = span = ran = 0
                for descriptor in parts:
                    part = _READ.unpack(os.read(descriptor, _READ.size))
                    # On a hybrid CPU each kind of core runs for its own part of the one span.
                    count, span, ran = count + part[0], max(span, part[1]), ran + part[2]
                if is_partial and self._threads:
                    span = ran
                value += count * span // ran if 0 < ran < span else count
                enabled, running = enabled + span, running + min(ran, span)
            readings.append(Reading(value, enabled, running))
        return readings

    def read_by_name(self) -> dict[str, Reading]:
        return dict(zip((event.name for event in self.events), self.read(), strict=True))

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
        self._open = [[] for _ in self.events]
        self._threads.clear()

    def _add(
        self,
        index: int,
        groups: Groups,
        kinds: Iterable[tuple[frozenset[int] | None, Attributes]],
        target: int,
        cpu: int,
        is_cgroup: bool,
    ) -> None:
        event = self.events[index]
        parts: list[int] = []
        self._open[index].append(parts)
        for cores, attributes in kinds:
            try:
                parts.append(groups.open(event, attributes, target, cpu, is_cgroup, cores))
            except ProcessLookupError:
                raise
            except OSError as error:
                raise refusals.event_refused(event.name, attributes, error) from error
