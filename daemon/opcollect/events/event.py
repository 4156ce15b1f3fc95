"""Turns what people call an event into what the kernel is asked for."""

import functools
import math
from dataclasses import dataclass, replace

from opcollect.events import lookup, syntax, sysfs
from opcollect.events.codes import HARDWARE as HARDWARE
from opcollect.events.codes import SOFTWARE as SOFTWARE
from opcollect.events.codes import Code
from opcore.errors import UsageError
from opcore.model.events import Scale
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
    precise: int = 0
    exclude_user: bool = False
    exclude_kernel: bool = False
    exclude_hypervisor: bool = False
    exclude_host: bool = False
    exclude_guest: bool = False
    inherit: bool = False
    enable_on_exec: bool = False
    wakeup_bytes: int = 1
    read_times: bool = False  # An event that only counts always does.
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
    The events of one `group`, which is its spelling, are on their counters at the same time.
    """

    name: str
    attributes: Attributes
    note: str | None = None
    codes: tuple[Code, ...] = ()
    group: str | None = None
    scale: Scale | None = None
    has_given_precision: bool = False

    @property
    def is_cycles(self) -> bool:
        return self.name.partition(":")[0] == "cycles"

    @property
    def may_be_multiplexed(self) -> bool:
        """Whether it needs a hardware counter, or its group may."""
        return self.attributes.type != SOFTWARE or self.group is not None

    @property
    def is_of_shared_pmu(self) -> bool:
        """Whether cores share its PMU, which then cannot tell one task or cgroup from another."""
        kinds = {code.type for code in self.codes}
        return bool(kinds) and any(pmu.type in kinds and not pmu.is_core for pmu in sysfs.pmus())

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

    @functools.cached_property
    def by_kind_of_core(self) -> list[tuple[frozenset[int] | None, Attributes]]:
        """What `on_any_cpu` returns, each with its CPUs if there are several kinds of core."""
        is_hybrid = bool(self.codes and sysfs.cores()[1:])
        cores = [code.cpus if is_hybrid else None for code in self.codes] or [None]
        return list(zip(cores, self.on_any_cpu(), strict=True))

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
        optional = {"precise": self.attributes.precise, "group": self.group}
        return {
            "name": self.name,
            "frequency": self.rate_hz,
            "period": self.attributes.period or None,
            "note": self.note,
        } | {key: value for key, value in optional.items() if value}


def parse_event(spec: str, frequency: int) -> Event:
    """Parse any spelling in docs/reference/events.md. Without a period, use `frequency`."""
    parts = syntax.parse(spec)
    name, codes, scale = lookup.find(parts)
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
        precise=parts.precise or 0,
        exclude_user=mode == "k",
        exclude_kernel=mode == "u",
        exclude_hypervisor=bool(mode),
    )
    name = f"{name}:{mode}" if mode else name
    event = Event(name, attributes, scale=scale, has_given_precision=parts.precise is not None)
    if first.cpus is None:
        return event
    return replace(event, note=_cores_left_out(codes), codes=tuple(codes))


def _parse_group(text: str, frequency: int) -> list[Event]:
    """Parse the events in braces, or one that has none."""
    if "{" not in text and "}" not in text:
        return [parse_event(text, frequency)]
    members = [parse_event(member, frequency) for member in syntax.members_of(text)]
    group = f"{{{','.join(event.name for event in members)}}}" if members[1:] else None
    return [replace(event, group=group) for event in members]


def _cores_left_out(codes: list[Code]) -> str | None:
    cores = sysfs.cores()
    covered = [pmu.name for pmu in cores if any(code.type == pmu.type for code in codes)]
    return f"on the cores of {', '.join(covered)} alone" if 0 < len(covered) < len(cores) else None


def parse_events(specs: tuple[str, ...], frequency: int) -> list[Event]:
    parts = [part for spec in specs for part in split_events(spec)]
    events = [event for part in parts for event in _parse_group(part, frequency)]
    names = [event.name for event in events]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(
                f"the event {name} is given twice", hint="give it once, or it would count double"
            )
    return events


def parse_counted_events(specs: tuple[str, ...]) -> list[Event]:
    """Parse events to count, which have no period, frequency or precision."""
    return [
        replace(event, attributes=replace(event.attributes, period=0, frequency=0, precise=0))
        for event in parse_events(specs, 1)
    ]
