"""Chooses how precisely each event is sampled, where the user has not said."""

import contextlib
import functools
from dataclasses import replace

from opcollect.events import sysfs
from opcollect.events.event import SOFTWARE, Event, parse_event
from opcollect.perf import opening, probes
from opcore.errors import UsageError

# The highest level is tied to one counter, which several events would have to share.
_HIGHEST_FOR_SEVERAL = 2
_KVM_USERS = "/sys/module/kvm_intel/refcnt"


def with_precision(events: list[Event]) -> list[Event]:
    """Return the events at the best level that costs them nothing. A group has one level.

    Only PEBS is chosen unasked. AMD's IBS is another PMU with other rules, and sysfs gives 0 there.
    """
    for event in events:
        if event.attributes.precise:
            _check(event)
    candidates = [event for event in events if _may_choose(event)]
    highest = sysfs.max_precise() if candidates and not runs_guests() else 0
    if sum(event.attributes.type != SOFTWARE for event in events) > 1:
        highest = min(highest, _HIGHEST_FOR_SEVERAL)
    levels = {}
    for unit in dict.fromkeys(event.group or event.name for event in candidates):
        members = [event for event in events if unit in (event.group, event.name)]
        levels[unit] = next((n for n in range(highest, 0, -1) if _works(members, n)), 0)
    return [_at(event, levels.get(event.group or event.name, 0)) for event in events]


def runs_guests() -> bool:
    """Whether KVM is in use. The kernel stops a counter with PEBS while a guest runs."""
    with contextlib.suppress(OSError, ValueError), open(_KVM_USERS) as file:
        return int(file.read()) > 0
    return False


def would_miss_guests(events: list[Event]) -> bool:
    """Whether a guest has been started since a precision was chosen for these events."""
    return any(event.attributes.precise and _may_choose(event) for event in events) and (
        runs_guests()
    )


def _check(event: Event) -> None:
    """Refuse a precision that the kernel would take, but that would give nothing or wrong data."""
    if event.attributes.type == SOFTWARE or not (sysfs.max_precise() or sysfs.has_ibs()):
        raise opening.lacks_precision(event)
    if event.attributes.max_chain:
        raise UsageError(
            f"{event.name} cannot be both precise and have stacks, which are of a later moment "
            "than its address",
            hint=f"give --callgraph none, or leave out :{'p' * event.attributes.precise}",
        )


def _may_choose(event: Event) -> bool:
    attributes = event.attributes
    return not (
        event.has_given_precision
        or attributes.max_chain
        or attributes.type == SOFTWARE
        or event.is_of_shared_pmu
    )


def _at(event: Event, level: int) -> Event:
    if not _may_choose(event):
        return event
    return replace(event, attributes=replace(event.attributes, precise=level))


def _works(members: list[Event], level: int) -> bool:
    return opening.open_together([_at(event, level) for event in members]) and _delivers(level)


@functools.cache
def _delivers(level: int) -> bool:
    """Whether precise samples arrive. A hypervisor may let such an event open, and send none."""
    for name in ("cycles", "instructions"):  # Some CPUs have the highest level for only one.
        with contextlib.suppress(OSError):
            return probes.delivers_a_sample(parse_event(f"{name}:100000:u{'p' * level}", 0))
    return False
