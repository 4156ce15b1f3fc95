"""The units in which events count."""

import enum
from typing import NamedTuple


class Unit(enum.StrEnum):
    """The values are those of pprof."""

    NANOSECONDS = "nanoseconds"
    COUNT = "count"


class Scale(NamedTuple):
    """What one count of an event is worth, as sysfs gives it: such as 2**-32 Joules."""

    factor: float = 1
    unit: str | None = None


def amount_of(count: int | None, scale: Scale | None) -> dict[str, object]:
    """Return a count as a row has it: its `value`, and its `unit` if sysfs gives one."""
    if scale is None:
        return {"value": count}
    factor = int(scale.factor) if scale.factor % 1 == 0 else scale.factor
    value = None if count is None else count * factor
    return {"value": value} | ({"unit": scale.unit} if scale.unit else {})


def describe_amount(value: float, unit: str | None) -> str:
    number = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    return f"{number} {unit}" if unit else number


_UNITS = {"cpu-clock": Unit.NANOSECONDS, "task-clock": Unit.NANOSECONDS}


def unit_of(event: str) -> Unit:
    """Return the unit of an event, whose name may have modifiers such as `:u`."""
    return _UNITS.get(event.partition(":")[0], Unit.COUNT)


def is_clock(event: str) -> bool:
    return unit_of(event) is Unit.NANOSECONDS
