"""The events of a perf.data file: their attributes, and the names that opctl gives them."""

import re
import struct
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from opcore.text import printable

# perf_event_attr, as far as sample_max_stack. An older file's is shorter, and the rest is zero.
_ATTRIBUTES = struct.Struct("=IIQQQQQ24xQQIiQIH")
_INHERIT, _FREQUENCY, _SAMPLE_ID_ALL, _USE_CLOCKID, _BUILD_ID = (
    1 << bit for bit in (1, 10, 18, 25, 34)
)
_EXCLUDE_USER, _EXCLUDE_KERNEL = 1 << 4, 1 << 5
_SOFTWARE, _CLOCKS, _DUMMY = 1, (0, 1), 9
TRACEPOINT, _RAW = 2, 4
SAMPLE_TIME, SAMPLE_CPU, SAMPLE_STACK = 1 << 2, 1 << 7, 1 << 13
SAMPLE_CHAIN, SAMPLE_ANY_ID = 1 << 5, 1 << 6 | 1 << 16
BRANCH_CALL_STACK = 1 << 11
# perf's spelling: a name, perhaps with terms that only set the rate or the stacks, and modifiers.
_SPELLING = re.compile(r"(?P<name>.+?)(?:(?:/(?P<terms>[^/]*)/:?|:)(?P<flags>[ukhIGHpPSDWeb]*))?")
_NEUTRAL_TERM = re.compile(r"(period|freq|call-graph|stack-size|max-stack|time)=\w+")


class Attributes(NamedTuple):
    """The parts of a recorded perf_event_attr that an import needs.

    Without a `clock_id`, the times are of perf's own clock. `mode` is u, k or empty for both.
    """

    type: int
    config: int
    period: int
    frequency: int
    sample_type: int
    read_format: int
    branch_format: int
    user_registers: int
    interrupt_registers: int
    max_chain: int
    has_trailer: bool
    is_inherited: bool
    maps_build_ids: bool
    clock_id: int | None
    mode: str

    @classmethod
    def parse(cls, data: bytes) -> "Attributes":
        fields = _ATTRIBUTES.unpack_from(data.ljust(_ATTRIBUTES.size, b"\0"))
        kind, _, config, rate, sample_type, read_format, flags, branches, user, *_ = fields
        period, frequency = (0, rate) if flags & _FREQUENCY else (rate, 0)
        return cls(
            *(kind, config, period, frequency, sample_type, read_format, branches, user),
            interrupt_registers=fields[-3],
            max_chain=fields[-1],
            has_trailer=bool(flags & _SAMPLE_ID_ALL),
            is_inherited=bool(flags & _INHERIT),
            maps_build_ids=bool(flags & _BUILD_ID),
            clock_id=fields[-4] if flags & _USE_CLOCKID else None,
            mode={_EXCLUDE_KERNEL: "u", _EXCLUDE_USER: "k"}.get(
                flags & (_EXCLUDE_USER | _EXCLUDE_KERNEL), ""
            ),
        )


@dataclass
class Event:
    """An event of the file. `spelling` is what perf called it."""

    attributes: Attributes
    ids: list[int]
    spelling: str = ""

    @property
    def is_dummy(self) -> bool:
        """Whether it takes no samples, and is there only for the records about processes."""
        return self.attributes[:2] == (_SOFTWARE, _DUMMY)

    def describe(self, name: str) -> dict[str, object]:
        kind, config, period, frequency, *_ = self.attributes
        if period and kind == _SOFTWARE and config in _CLOCKS:
            frequency = round(1e9 / period)
        return {"name": name, "frequency": frequency or None, "period": period or None}


def names_of(events: list[Event]) -> list[str]:
    """Name the events as `opctl record` would, so that the two compare, but never two alike."""
    spellings = [printable(event.spelling) or _generic_name(event) for event in events]
    short = list(map(_shortened, spellings))
    uses = Counter(short)
    seen: Counter[str] = Counter()
    names = []
    for spelling, name in zip(spellings, short, strict=True):
        name = name if uses[name] == 1 else spelling
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names


def _shortened(spelling: str) -> str:
    parts = _SPELLING.fullmatch(spelling)
    if parts is None:
        return spelling
    name, flags = parts["name"], parts["flags"] or ""
    terms = [term for term in (parts["terms"] or "").split(",") if term]
    terms = [term for term in terms if not _NEUTRAL_TERM.fullmatch(term)]
    mode = "" if ("u" in flags) == ("k" in flags) else "u" if "u" in flags else "k"
    if terms:
        return f"{name}/{','.join(terms)}/{mode}"
    return f"{name}:{mode}" if mode else name


def _generic_name(event: Event) -> str:
    from opcollect.events.generic import EVENTS  # Hardly any file leaves its events unnamed.

    code = event.attributes[:2]
    names = (generic.name for generic in EVENTS if (generic.type, generic.config) == code)
    name = next(names, f"r{code[1]:x}" if code[0] == _RAW else f"type-{code[0]}-{code[1]:#x}")
    return f"{name}:{event.attributes.mode}"
