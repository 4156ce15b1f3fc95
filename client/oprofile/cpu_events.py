"""What `ophelp` and `opcontrol` say of a CPU's events. It needs compiled code: import it late."""

import os

from opcollect.events import catalog, generic, libpfm, lookup, specific
from opcollect.events.catalog import Listing
from opcollect.events.event import MIN_CLOCK_PERIOD_NS, parse_events
from opcollect.perf import probes, refusals
from opcollect.perf.availability import PROBE_FREQUENCY, try_events
from opcore.errors import OpctlError, UsageError
from opcore.model.events import is_clock
from opcore.text import printable
from opctl.perf_setup import hide_libpfm_variables, prepare_for_perf_events


class CpuEvents:
    """The events of this machine or, given libpfm4's name for a `cpu_type`, of that CPU.

    For another CPU, nothing is tried on the kernel. libpfm4 settles on a CPU once in each process.
    """

    def __init__(self, cpu_type: str | None = None) -> None:
        self._is_this_machine = not cpu_type
        if cpu_type:
            _force_pmu(printable(cpu_type))
        else:
            prepare_for_perf_events()

    def default_event(self) -> str:
        return probes.default_event(PROBE_FREQUENCY).name if self._is_this_machine else "cycles"

    def cpu_description(self) -> str:
        if is_clock(self.default_event()):
            return "CPU with timer interrupt"
        library = libpfm.load()
        cores = [pmu for pmu in library.pmus.values() if pmu.is_core] if library else []
        # What all of a maker's CPUs have in common says least about this one.
        cores.sort(key=lambda pmu: pmu.name == "ix86arch")
        return cores[0].description if cores else os.uname().machine

    def list_events(self) -> tuple[list[tuple[Listing, int | None]], list[str]]:
        """Return each event with its least period, None if it can only be counted, and notes."""
        if not self._is_this_machine:
            of_the_kernel = "software", "hardware", "sysfs"
            return [(one, 1) for one in catalog.listings() if one.source not in of_the_kernel], []
        _, events, notes = try_events()
        return [
            (listing, _min_period(listing) if can_sample else None)
            for listing, can_sample, refusal in events
            if refusal is None
        ], notes

    def check(self, specs: list[str]) -> None:
        """Raise an error unless each of these events can be sampled."""
        for event in parse_events(tuple(map(printable, specs)), PROBE_FREQUENCY):
            if self._is_this_machine and (refusal := probes.refusal_of(probes.as_permitted(event))):
                raise refusals.event_refused(event.name, event.attributes, refusal)

    def code_and_mask(self, name: str) -> tuple[int, int]:
        """Return the CPU's own code and default mask if it has that name, else the kernel's."""
        event = parse_events((name,), PROBE_FREQUENCY)[0]
        library, bare = libpfm.load(), event.name.rpartition("::")[2].partition(".")[0]
        is_portable = name.lower() in generic.PORTABLE
        entry = None
        if library and (is_portable or not generic.find(bare)):
            entry = library.find(name if is_portable else bare.partition(":")[0])
        if entry is None:
            return event.attributes.config, 0
        mask = 0
        for default in filter(lambda known: known.is_default, entry.masks):
            mask |= specific.mask_value(entry, default.code)
        return entry.code, mask


def _min_period(listing: Listing) -> int:
    return MIN_CLOCK_PERIOD_NS if is_clock(listing.name) else 1


def _force_pmu(cpu_type: str) -> None:
    hide_libpfm_variables()
    if cpu_type.isascii() and cpu_type.isidentifier():
        os.environ["LIBPFM_FORCE_PMU"] = cpu_type
    library = libpfm.load()
    if library is None:
        raise OpctlError(f"cannot describe the CPU {cpu_type!r}", hint=lookup.INSTALL_LIBPFM)
    # The library is content with the beginning of a name.
    if not any(pmu.name.lower() == cpu_type.lower() for pmu in library.pmus.values()):
        raise UsageError(
            f"libpfm4 knows no CPU type {cpu_type!r} for {os.uname().machine}",
            hint="give its name for one, such as skl, icx, amd64_fam19h_zen3 or arm_n1",
        )
