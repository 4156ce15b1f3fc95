"""Opens the events of a set, each in its group, and explains what only that can get refused."""

import errno
import os
from collections.abc import Hashable
from dataclasses import replace

from opcollect.events import sysfs
from opcollect.events.event import SOFTWARE, Attributes, Event
from opcollect.perf import refusals, syscalls
from opcore.errors import OpctlError


class Groups:
    """Remembers the leader of each group on each CPU or task. The caller closes the descriptors.

    A group runs once its leader is enabled, so enable events in the reverse order of opening.
    """

    def __init__(self) -> None:
        self._leaders: dict[Hashable, int] = {}

    def open(
        self,
        event: Event,
        attributes: Attributes,
        target: int,
        cpu: int,
        is_cgroup: bool = False,
        cores: frozenset[int] | None = None,
    ) -> int:
        """Open an event. For a task on any CPU, each kind of `cores` has a group of its own.

        Raises OSError, or OpctlError if it would open but for its group or its precision.
        """
        place = event.group, target, cpu, cores
        leader = self._leaders.get(place, -1)
        try:
            descriptor = syscalls.perf_event_open(attributes, target, cpu, is_cgroup, leader)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOENT, errno.ENOSPC):
                raise
            if leader >= 0 and _opens(attributes, target, cpu, is_cgroup):
                raise _does_not_fit(event) from error
            if attributes.precise and _opens(
                replace(attributes, precise=0), target, cpu, is_cgroup
            ):
                raise lacks_precision(event) from error
            if target >= 0 and not is_cgroup and event.is_of_shared_pmu:
                raise OpctlError(
                    f"{event.name} counts whole CPUs, and cannot follow a process",
                    hint="count it with `opctl stat --cpu LIST`, or --count with no filter",
                ) from error
            raise
        if event.group:
            self._leaders.setdefault(place, descriptor)
        return descriptor


def open_together(events: list[Event]) -> bool:
    """Whether the events open for this thread as one group, on each kind of core."""
    groups, descriptors = Groups(), []
    try:
        for event in events:
            member = replace(event, group="together")
            for cores, attributes in event.by_kind_of_core:
                descriptors.append(groups.open(member, attributes, 0, -1, cores=cores))
    except (OSError, OpctlError):
        return False
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return True


def lacks_precision(event: Event) -> OpctlError:
    suffix = ":" + "p" * event.attributes.precise
    hint = f"leave out {suffix}, and the event gets the best level that suits it"
    if event.attributes.type == SOFTWARE:
        hint = f"only hardware events can be precise: leave out {suffix}"
    elif sysfs.has_ibs():
        hint = (
            "AMD's IBS takes only cycles with :p or :pp, with neither :u nor :k, a period that is "
            f"a multiple of 16, and on some kernels only whole CPUs; or leave out {suffix}"
        )
    elif refusals.lacks_pmu():
        hint = "this machine has no PMU: use --event cpu-clock, which needs none"
    return OpctlError(f"cannot sample {event.name} at the precision {suffix}", hint=hint)


def _does_not_fit(event: Event) -> OpctlError:
    return OpctlError(
        f"{event.name} does not fit into the group {event.group}",
        hint="a group's events must be of one PMU, and need no more counters than it has: split it",
    )


def _opens(attributes: Attributes, target: int, cpu: int, is_cgroup: bool) -> bool:
    try:
        os.close(syscalls.perf_event_open(attributes, target, cpu, is_cgroup))
    except OSError:
        return False
    return True
