"""Finds the codes for a name: generic, raw, in sysfs, or else in libpfm4."""

import re

from opcollect.events import generic, syntax, sysfs
from opcollect.events.codes import RAW, SOFTWARE, Code, Found
from opcollect.events.syntax import Spec
from opcore.errors import OpctlError, UsageError
from opcore.text import nearest

INSTALL_LIBPFM = "CPU-specific names need the package libpfm4 (libpfm on Red Hat)"
_FALLBACK = "use --event cpu-clock, which needs none"
_PMU_TYPE_SHIFT = 32
_ARM_NAMES = {"cycles": "cpu_cycles", "instructions": "inst_retired"}


def find(spec: Spec) -> Found:
    masks = tuple(mask for mask in spec.masks if mask != "0x0")
    name = ".".join([spec.name, *masks])
    found = None if masks and spec.name in generic.PORTABLE else _without_libpfm(spec, masks)
    if found and masks:
        raise syntax.unreadable(name, f"{found.name} takes no mask")
    if found:
        return found

    from opcollect.events import libpfm, specific

    library = libpfm.load()
    if library and (found := specific.find(library, spec.name, masks or spec.masks)):
        return found
    raise unknown(name)


def unknown(name: str) -> UsageError:
    """Return the error for an unknown name, with close ones as `opctl events` spells them."""
    from opcollect.events import libpfm

    library = libpfm.load()
    names = [event.name for event in generic.EVENTS]
    names += [*generic.ALIASES, *map(str.upper, generic.PORTABLE)]
    for pmu in sysfs.pmus():
        names += [event if pmu.is_core else f"{pmu.name}/{event}/" for event in pmu.events()]
    names += [entry.name for entry in library.entries()] if library else []
    spellings = {known.lower(): known for known in reversed(names)}
    event = name.lower().rpartition("::")[2].partition(".")[0]
    close = nearest(event, [known for known in spellings if known != event]) or ""
    close = re.sub(r"[^ ?]+", lambda word: spellings.get(word[0], word[0]), close)
    cures = [] if library else [INSTALL_LIBPFM]
    if not sysfs.cores():
        cures.append(f"this machine has no PMU for hardware events: {_FALLBACK}")
    hint = "; ".join(cures or ["`opctl events` lists what there is"])
    return UsageError(f"unknown event {name!r}", hint=f"{close} Else, {hint}" if close else hint)


def _without_libpfm(spec: Spec, masks: tuple[str, ...]) -> Found | None:
    if spec.terms:
        return _with_terms(spec)
    if event := generic.find(spec.name):
        return Found(event.name, _generic_codes(event))
    cores = sysfs.cores()
    if match := re.fullmatch("r(?:0x)?([0-9a-f]{1,16})", spec.name):
        config = int(match[1], 16)
        codes = [Code(pmu.type, config, cpus=pmu.cpus) for pmu in cores]
        return Found(f"r{config:x}", codes if cores[1:] else [Code(RAW, config)])
    having = [pmu for pmu in cores if spec.name in pmu.events()]
    if masks or not having:
        return None
    codes = [pmu.encode([spec.name]) for pmu in having]
    return Found(spec.name, codes, having[0].scale_of([spec.name]))


def _generic_codes(event: generic.Generic) -> list[Code]:
    cores = [] if event.type == SOFTWARE else sysfs.cores()
    if not cores[1:]:
        return [Code(event.type, event.config)]
    # Arm's driver takes a PMU's type in the config only from Linux 6.6, but has these by name.
    own_name = _ARM_NAMES.get(event.name, "")
    return [
        pmu.encode([own_name])
        if own_name in pmu.events()
        else Code(event.type, pmu.type << _PMU_TYPE_SHIFT | event.config, cpus=pmu.cpus)
        for pmu in cores
    ]


def _with_terms(spec: Spec) -> Found:
    """Encode PMU/TERMS/. On a hybrid CPU, which has no PMU `cpu`, that means every core PMU."""
    pmus = sysfs.pmus()
    chosen = [pmu for pmu in pmus if pmu.name.lower() == spec.name]
    if spec.name == "cpu" and not chosen:
        chosen = sysfs.cores()
    if chosen:
        name = f"{spec.name}/{','.join(spec.terms)}/"
        return Found(
            name, [pmu.encode(spec.terms) for pmu in chosen], chosen[0].scale_of(spec.terms)
        )
    names = [pmu.name for pmu in pmus]
    hint = nearest(spec.name, names) or f"it has {', '.join(names) or 'none in sysfs'}."
    if not sysfs.cores():
        hint += f" For want of the CPU's own PMU, {_FALLBACK}"
    raise OpctlError(f"this machine has no PMU {spec.name!r} to count with", hint=hint)
