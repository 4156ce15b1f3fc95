"""Chooses the events that `opctl stat` and `ocount` count."""

import contextlib
from collections.abc import Sequence

from opcollect.counting.counter import Counter
from opcollect.events.event import Event, parse_counted_events
from opcollect.perf import probes
from opcore.errors import OpctlError

_SOFTWARE = "task-clock", "context-switches", "cpu-migrations", "page-faults"
_HARDWARE = "cycles", "instructions", "branches", "branch-misses"
# These happen in kernel mode alone, so in user mode they would always read zero.
_ALWAYS_ZERO = "context-switches:u", "cpu-migrations:u"


def choose_events(specs: Sequence[str]) -> tuple[list[Event], list[str]]:
    """Return the events, and notes for the user on how they were chosen.

    No specs stand for the default set of `opctl stat`, and `default` for the one event of `ocount`.
    """
    if list(specs) == ["default"]:
        if cycles := _if_it_opens("cycles"):
            return [cycles], list(filter(None, [cycles.note]))
        return _parse(["task-clock"]), ["no PMU here counts cycles, so this counts nanoseconds"]
    events = _parse(specs or _SOFTWARE)
    notes = list(dict.fromkeys(event.note for event in events if event.note))
    if zero := [event.name for event in events if event.name in _ALWAYS_ZERO]:
        outcome = "always zero" if specs else "left out"
        notes.append(f"{outcome}, since only kernel mode has any: {', '.join(zero)}")
    if specs:
        return events, notes
    hardware = {name: _if_it_opens(name) for name in _HARDWARE}
    if absent := [name for name, event in hardware.items() if event is None]:
        notes.append(
            f"no PMU here counts {', '.join(absent)}"
            + "; `opctl doctor` says why" * (len(absent) == len(hardware))
        )
    software = [event for event in events if event.name not in _ALWAYS_ZERO]
    return software + list(filter(None, hardware.values())), notes


def _parse(specs: Sequence[str]) -> list[Event]:
    events = map(probes.as_permitted, parse_counted_events(tuple(specs)))
    return list({event.name: event for event in events}.values())


def _if_it_opens(name: str) -> Event | None:
    try:
        with contextlib.closing(Counter(_parse([name]))) as counter:
            counter.add_thread(0)
    except OpctlError:
        return None
    return counter.events[0]
