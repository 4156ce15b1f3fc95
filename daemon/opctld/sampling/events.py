"""Turns what people call an event into what the kernel is asked for."""

from dataclasses import dataclass, replace

from opcore.errors import UsageError
from opcore.text import nearest
from opcore.units import SECOND_NS

HARDWARE, SOFTWARE = 0, 1
MIN_CLOCK_PERIOD_NS = 10_000  # The kernel raises a shorter one without saying so.

# The generic events of linux/perf_event.h, which the kernel maps to each CPU's own codes.
_GENERIC = {
    "cycles": (HARDWARE, 0),
    "instructions": (HARDWARE, 1),
    "cache-references": (HARDWARE, 2),
    "cache-misses": (HARDWARE, 3),
    "branches": (HARDWARE, 4),
    "branch-misses": (HARDWARE, 5),
    "bus-cycles": (HARDWARE, 6),
    "stalled-cycles-frontend": (HARDWARE, 7),
    "stalled-cycles-backend": (HARDWARE, 8),
    "ref-cycles": (HARDWARE, 9),
    "cpu-clock": (SOFTWARE, 0),
    "task-clock": (SOFTWARE, 1),
    "page-faults": (SOFTWARE, 2),
    "context-switches": (SOFTWARE, 3),
    "cpu-migrations": (SOFTWARE, 4),
    "minor-faults": (SOFTWARE, 5),
    "major-faults": (SOFTWARE, 6),
    "alignment-faults": (SOFTWARE, 7),
    "emulation-faults": (SOFTWARE, 8),
}
_ALIASES = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}


@dataclass(frozen=True)
class Attributes:
    """The parts of perf_event_attr that vary. At most one of period and frequency is set."""

    type: int
    config: int
    config1: int = 0
    config2: int = 0
    period: int = 0
    frequency: int = 0
    exclude_user: bool = False
    exclude_kernel: bool = False
    exclude_hypervisor: bool = False
    exclude_host: bool = False
    exclude_guest: bool = False
    inherit: bool = False
    enable_on_exec: bool = False
    wakeup_bytes: int = 1
    process_records: bool = False
    # Not every kernel has these.
    sample_cgroup: bool = False
    read_lost: bool = False
    ksymbol_records: bool = False
    cgroup_records: bool = False
    stays_in_program: bool = False  # It follows new threads but not forks, and ends at an exec.


DUMMY = Attributes(SOFTWARE, 9, period=1, exclude_kernel=True, exclude_hypervisor=True)


@dataclass(frozen=True)
class Event:
    """`note` says why this event stands in for the one that would be the default."""

    name: str
    attributes: Attributes
    note: str | None = None

    @property
    def is_clock(self) -> bool:
        return (self.attributes.type, self.attributes.config) == _GENERIC["cpu-clock"]

    @property
    def rate_hz(self) -> int | None:
        """Samples a second on a busy CPU, where that is known."""
        if self.is_clock:
            return round(SECOND_NS / self.attributes.period)
        return self.attributes.frequency or None

    def on_cpu(self, cpu: int) -> Attributes | None:
        """What to open on that CPU, or None if its kind of core has no such event."""
        return self.attributes

    def on_any_cpu(self) -> list[Attributes]:
        """What to open for a task, one for each kind of core. Their counts add up."""
        return [self.attributes]

    def describe(self) -> dict[str, object]:
        return {
            "name": self.name,
            "frequency": self.rate_hz,
            "period": self.attributes.period or None,
            "note": self.note,
        }


def parse_event(spec: str, frequency: int) -> Event:
    """NAME[:PERIOD][:u|:k], in any letter case. Without a period it samples at `frequency`."""
    given, *modifiers = spec.strip().lower().split(":")
    name = _ALIASES.get(given, given)
    if name not in _GENERIC:
        raise UsageError(
            f"unknown event {spec!r}",
            hint=nearest(given, list(_GENERIC))
            or "try cycles, instructions, cpu-clock or page-faults; docs/sampling.md lists all",
        )
    periods = [word for word in modifiers if word.isascii() and word.isdigit() and len(word) < 19]
    modes = [word for word in modifiers if word in ("u", "k", "uk", "ku")]
    period = int(periods[0]) if periods else 0
    if len(periods[:1] + modes[:1]) != len(modifiers) or (periods and not period):
        raise UsageError(
            f"cannot read the event {spec!r}",
            hint="write NAME[:PERIOD][:u|:k], like cycles:1000000:u; the period must be above 0",
        )
    if name == "cpu-clock":
        period = period or SECOND_NS // frequency
        if period < MIN_CLOCK_PERIOD_NS:
            raise UsageError(
                f"the period of {spec!r} is too short",
                hint=f"cpu-clock counts nanoseconds: give at least {MIN_CLOCK_PERIOD_NS}",
            )
    mode = modes[0] if modes in (["u"], ["k"]) else ""
    attributes = Attributes(
        *_GENERIC[name],
        period=period,
        frequency=0 if period else frequency,
        exclude_user=mode == "k",
        exclude_kernel=mode == "u",
        exclude_hypervisor=bool(mode),
    )
    return Event(f"{name}:{mode}" if mode else name, attributes)


def parse_events(specs: tuple[str, ...], frequency: int) -> list[Event]:
    events = [parse_event(part, frequency) for spec in specs for part in spec.split(",")]
    names = [event.name for event in events]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(
                f"the event {name} is given twice", hint="give it once, or it would count double"
            )
    return events


def parse_counted_events(specs: tuple[str, ...]) -> list[Event]:
    """Events to count, which have neither period nor frequency."""
    return [
        replace(event, attributes=replace(event.attributes, period=0, frequency=0))
        for event in parse_events(specs, 1)
    ]
