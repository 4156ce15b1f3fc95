"""The PMUs that the kernel describes in sysfs, with their formats and named events.

A name that was asked for is only ever compared with a folder's listing, never put in a path.
"""

import math
import os
from collections.abc import Iterable
from typing import NamedTuple

from opcollect.events.codes import Code
from opcollect.events.syntax import number_of
from opcore.errors import UsageError
from opcore.model.events import Scale
from opcore.text import nearest
from opcore.units import parse_numbers

ROOT = "/sys/bus/event_source/devices"
# These patch or trap code, and some read their config as a pointer into the caller.
_NOT_COUNTERS = ("breakpoint", "kprobe", "tracepoint", "uprobe")
_NOT_EVENTS = (".scale", ".unit", ".per-pkg", ".snapshot")
_FIELDS = ("config", "config1", "config2")


class Pmu(NamedTuple):
    """A PMU in sysfs. `cpus` are its kind of core or, if cores share it, those that read it."""

    name: str
    type: int
    is_core: bool
    cpus: frozenset[int] | None

    def events(self) -> dict[str, str]:
        """Return the terms of each named event, by its name in lower case."""
        files = self._files("events")
        return {name: terms for name, terms in files.items() if not name.endswith(_NOT_EVENTS)}

    def scale_of(self, terms: Iterable[str]) -> Scale | None:
        """Return the scale and unit of the named event among these terms, if it has either."""
        folder = f"{ROOT}/{self.name}/events"
        spelt = {name.lower(): name for name in _listing(folder)}
        for name in filter(None, map(spelt.get, terms)):
            text, unit = _read(f"{folder}/{name}.scale"), _read(f"{folder}/{name}.unit")
            try:
                factor = float(text or 1)
            except ValueError:
                continue
            if 0 < factor < math.inf and (factor != 1 or unit):
                return Scale(factor, unit or None)
        return None

    def encode(self, terms: Iterable[str]) -> Code:
        """Encode the terms. Later ones override earlier ones, so a named event can be adjusted."""
        formats = {field: f"{field}:0-63" for field in _FIELDS} | self._files("format")
        events = self.events()
        values: dict[str, str] = {}
        for term in terms:
            for part in (term if term in formats else events.get(term, term)).split(","):
                name, _, value = part.strip().partition("=")
                if value != "?" or name not in values:
                    values.pop(name, None)
                    values[name] = value or "1"
        fields = dict.fromkeys(_FIELDS, 0)
        for name, value in values.items():
            if name not in formats:
                raise UsageError(
                    f"the PMU {self.name} has no term or event {name!r}",
                    hint=nearest(name, [*formats, *events])
                    or f"its terms are {', '.join(formats)}; see `opctl events {self.name}/`",
                )
            self._place(fields, name, value, formats[name])
        return Code(self.type, fields["config"], fields["config1"], fields["config2"], self.cpus)

    def _place(self, fields: dict[str, int], name: str, value: str, layout: str) -> None:
        """Put a term's value in a layout such as config:0-7,32-35, from its lowest bit up."""
        field, _, ranges = layout.partition(":")
        if field not in fields:
            raise UsageError(
                f"the term {name} of {self.name} goes in {field}, which opctl cannot set",
                hint="leave it out",
            )
        bits = parse_numbers(ranges)
        number = number_of(value)
        if number is None or number >> len(bits):
            raise UsageError(
                f"the term {name} of {self.name} needs a value that fits in {len(bits)} bits",
                hint=f"give {name}=N, from 0 to {(1 << len(bits)) - 1:#x}",
            )
        for index, bit in enumerate(bits):
            fields[field] = fields[field] & ~(1 << bit) | (number >> index & 1) << bit

    def _files(self, folder: str) -> dict[str, str]:
        path = f"{ROOT}/{self.name}/{folder}"
        return {name.lower(): (_read(f"{path}/{name}") or "").lower() for name in _listing(path)}


def pmus() -> list[Pmu]:
    found = []
    for name in _listing(ROOT):
        number = _read(f"{ROOT}/{name}/type")
        if number and name not in _NOT_COUNTERS:
            own = _read(f"{ROOT}/{name}/cpus")
            listed = _read(f"{ROOT}/{name}/cpumask") if own is None else own
            cpus = None if listed is None else frozenset(parse_numbers(listed) if listed else ())
            found.append(Pmu(name, int(number), name == "cpu" or own is not None, cpus))
    return found


def cores() -> list[Pmu]:
    """Return one PMU for each kind of core: none in most VMs, and several on a hybrid CPU."""
    return [pmu for pmu in pmus() if pmu.is_core]


def max_precise() -> int:
    """Return the highest level of precise sampling that every kind of core has. Only x86 tells."""
    levels = (number_of(_read(f"{ROOT}/{pmu.name}/caps/max_precise") or "") for pmu in cores())
    return min((level or 0 for level in levels), default=0)


def has_ibs() -> bool:
    """Whether precise events go to AMD's instruction-based sampling."""
    return "ibs_op" in _listing(ROOT)


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _read(path: str) -> str | None:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return None
