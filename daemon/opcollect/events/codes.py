"""The numbers by which the kernel knows an event."""

from typing import NamedTuple

from opcore.model.events import Scale

# The fixed values of perf_event_attr.type. Every other PMU gets its number at boot.
HARDWARE, SOFTWARE, TRACEPOINT, CACHE, RAW, BREAKPOINT = range(6)


class Code(NamedTuple):
    """An event on one PMU. `cpus` are where it may be opened, if not everywhere."""

    type: int
    config: int
    config1: int = 0
    config2: int = 0
    cpus: frozenset[int] | None = None


class Found(NamedTuple):
    """A code for each kind of core that has the event, and the name under which it is stored."""

    name: str
    codes: list[Code]
    scale: Scale | None = None
