"""The units in which events count."""

import enum


class Unit(enum.StrEnum):
    """The values are those of pprof."""

    NANOSECONDS = "nanoseconds"
    COUNT = "count"


_UNITS = {"cpu-clock": Unit.NANOSECONDS, "task-clock": Unit.NANOSECONDS}


def unit_of(event: str) -> Unit:
    """Return the unit of an event, whose name may have modifiers such as `:u`."""
    return _UNITS.get(event.partition(":")[0], Unit.COUNT)


def is_clock(event: str) -> bool:
    return unit_of(event) is Unit.NANOSECONDS
