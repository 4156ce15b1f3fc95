"""Serves `ophelp`: the CPU's type, and the numbers behind events' names."""

import os

from opcollect.events import catalog, generic, libpfm, lookup, specific
from opcollect.events.event import MIN_CLOCK_PERIOD_NS, Event, parse_events
from opcollect.perf import probes, refusals
from opcore.errors import OpctlError, UsageError
from opctld.tools import events
from opctld.tools.serving import Message, serve

_FREQUENCY = 99
_CLOCKS = "cpu-clock", "task-clock"


def answer(request: Message) -> Message:
    """With a `cpu`, it is all about that one, and nothing is tried on the kernel."""
    if cpu := request["cpu"]:
        _imagine(cpu)
    default = None if cpu else probes.default_event(_FREQUENCY)
    if request["command"] == "cpu":
        return {"default": default.name if default else "cycles", "cpu": _cpu(default)}
    if request["command"] == "list":
        listing = _listing() if cpu else events.answer({"words": [], "all": False})
        for row in listing["events"]:
            row["min_period"] = MIN_CLOCK_PERIOD_NS if row["name"] in _CLOCKS else 1
        return listing | {"cpu": _cpu(default)}
    if request["command"] == "numbers":
        return _numbers(request["name"])
    for event in parse_events(tuple(request["specs"]), _FREQUENCY):
        if not cpu and (refusal := probes.refusal_of(probes.as_permitted(event))):
            raise refusals.event_refused(event.name, event.attributes, refusal)
    return {}


def _imagine(cpu: str) -> None:
    if cpu.isascii() and cpu.isidentifier():
        os.environ["LIBPFM_FORCE_PMU"] = cpu
    library = libpfm.load()
    if library is None:
        raise OpctlError(f"cannot describe the CPU {cpu!r}", hint=lookup.INSTALL_LIBPFM)
    # The library is content with the beginning of a name.
    if not any(pmu.name.lower() == cpu.lower() for pmu in library.pmus.values()):
        raise UsageError(
            f"libpfm4 knows no CPU type {cpu!r} for {os.uname().machine}",
            hint="give its name for one, such as skl, icx, amd64_fam19h_zen3 or arm_n1",
        )


def _cpu(default: Event | None) -> str:
    if default and default.is_clock:
        return "CPU with timer interrupt"
    library = libpfm.load()
    cores = [pmu for pmu in library.pmus.values() if pmu.is_core] if library else []
    # What all of a maker's CPUs have in common says least about this one.
    cores.sort(key=lambda pmu: pmu.name == "ix86arch")
    return cores[0].description if cores else os.uname().machine


def _listing() -> Message:
    rows = [
        events.describe(listing) | {"sample": True}
        for listing in catalog.listings()
        if listing.source not in ("software", "hardware", "sysfs")
    ]
    return {"events": rows, "notes": []}


def _numbers(name: str) -> Message:
    """The CPU's own code and default mask where it has that name, and else the kernel's code."""
    event = parse_events((name,), _FREQUENCY)[0]
    library, bare = libpfm.load(), event.name.rpartition("::")[2].partition(".")[0]
    is_portable = name.lower() in generic.PORTABLE
    entry = None
    if library and (is_portable or not generic.find(bare)):
        entry = library.find(name if is_portable else bare.partition(":")[0])
    if entry is None:
        return {"code": event.attributes.config, "mask": 0}
    mask = 0
    for default in filter(lambda known: known.is_default, entry.masks):
        mask |= specific.mask_value(entry, default.code)
    return {"code": entry.code, "mask": mask}


if __name__ == "__main__":
    serve(answer)
