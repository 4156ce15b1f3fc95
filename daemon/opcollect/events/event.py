"""Turns what people call an event into what the kernel is asked for."""

import math
from dataclasses import dataclass, replace

from opcollect.events import lookup, syntax, sysfs
from opcollect.events.codes import HARDWARE as HARDWARE
from opcollect.events.codes import SOFTWARE as SOFTWARE
from opcollect.events.codes import Code
from opcore.errors import UsageError
from opcore.text import split_events
from opcore.units import SECOND_NS

MIN_CLOCK_PERIOD_NS = 10_000  # The kernel raises a shorter one without saying so.
_CLOCKS = ((SOFTWARE, 0), (SOFTWARE, 1))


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
    sample_raw: bool = False  # A tracepoint's data, or a BPF program's.
    is_raw_alone: bool = False  # Its samples have such data, and nothing else.
    max_chain: int = 0  # With one, samples have call chains.
    exclude_user_chain: bool = False
    # With these, samples have the user's registers and a copy of the stack.
    architecture: int | None = None
    stack_bytes: int = 0
    # Not every kernel has these.
    sample_cgroup: bool = False
    read_lost: bool = False
    ksymbol_records: bool = False
    cgroup_records: bool = False
    stays_in_program: bool = False  # It follows new threads but not forks, and ends at an exec.


DUMMY = Attributes(SOFTWARE, 9, period=1, exclude_kernel=True, exclude_hypervisor=True)


@dataclass(frozen=True)
class Event:
    """An event that is ready to open, with the name under which it is stored.

    `note` says why this event stands in for the default one, or what it cannot see.
    `codes` override those of `attributes`, for an event that differs from one CPU to another.
    """

    name: str
    attributes: Attributes
    note: str | None = None
    codes: tuple[Code, ...] = ()

    @property
    def is_clock(self) -> bool:
        return (self.attributes.type, self.attributes.config) in _CLOCKS

    @property
    def rate_hz(self) -> int | None:
        """Samples a second on a busy CPU, where that is known."""
        if self.is_clock and self.attributes.period:
            return round(SECOND_NS / self.attributes.period)
        return self.attributes.frequency or None

    @property
    def leaves_cores_out(self) -> bool:
        return bool(self.codes) and _cores_left_out(list(self.codes)) is not None

    def on_cpu(self, cpu: int) -> Attributes | None:
        """Return what to open on that CPU, or None if its kind of core has no such event."""
        for code in self.codes:
            if code.cpus is None or cpu in code.cpus:
                return self._with(code)
        return None if self.codes else self.attributes

    def on_any_cpu(self) -> list[Attributes]:
        """Return what to open for a task, one for each kind of core. Their counts add up."""
        return [self._with(code) for code in self.codes] or [self.attributes]

    def _with(self, code: Code) -> Attributes:
        return replace(
            self.attributes,
            type=code.type,
            config=code.config,
            config1=code.config1,
            config2=code.config2,
        )

    def slowed(self, share: float) -> "Event":
        """Return the same event at that share of its rate, but at 1 Hz at the least."""
        if share >= 1:
            return self
        period, frequency = self.attributes.period, self.attributes.frequency
        if frequency:
            frequency = max(int(frequency * share), 1)
        elif self.is_clock:
            period = max(period, SECOND_NS // max(int(share * SECOND_NS / period), 1))
        else:
            period = math.ceil(period / share)
        return replace(
            self, attributes=replace(self.attributes, period=period, frequency=frequency)
        )

    def describe(self) -> dict[str, object]:
        return {
            "name": self.name,
            "frequency": self.rate_hz,
            "period": self.attributes.period or None,
            "note": self.note,
        }


def parse_event(spec: str, frequency: int) -> Event:
    """Parse any spelling in docs/events.md. Without a period, the event samples at `frequency`."""
    parts = syntax.parse(spec)
    name, codes = lookup.find(parts)
    first, period, mode = codes[0], parts.period, parts.mode
    if (first.type, first.config) in _CLOCKS:
        period = period or SECOND_NS // frequency
        if period < MIN_CLOCK_PERIOD_NS:
            raise UsageError(
                f"the period of {spec!r} is too short",
                hint=f"{name} counts nanoseconds: give at least {MIN_CLOCK_PERIOD_NS}",
            )
    attributes = Attributes(
        first.type,
        first.config,
        first.config1,
        first.config2,
        period=period,
        frequency=0 if period else frequency,
        exclude_user=mode == "k",
        exclude_kernel=mode == "u",
        exclude_hypervisor=bool(mode),
    )
    name = f"{name}:{mode}" if mode else name
    if first.cpus is None:
        return Event(name, attributes)
    return Event(name, attributes, _cores_left_out(codes), tuple(codes))


def _cores_left_out(codes: list[Code]) -> str | None:
    cores = sysfs.cores()
    covered = [pmu.name for pmu in cores if any(code.type == pmu.type for code in codes)]
    return f"on the cores of {', '.join(covered)} alone" if 0 < len(covered) < len(cores) else None


def parse_events(specs: tuple[str, ...], frequency: int) -> list[Event]:
    events = [parse_event(part, frequency) for spec in specs for part in split_events(spec)]
    names = [event.name for event in events]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(
                f"the event {name} is given twice", hint="give it once, or it would count double"
            )
    return events


def parse_counted_events(specs: tuple[str, ...]) -> list[Event]:
    """Parse events to count, which have neither period nor frequency."""
    return [
        replace(event, attributes=replace(event.attributes, period=0, frequency=0))
        for event in parse_events(specs, 1)
    ]
