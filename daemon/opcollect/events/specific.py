"""Encodes a CPU's own events, with their masks, through libpfm4.

On the Pentium 4, libpfm 4.13 and the kernel disagree on the bits of machine_clear's masks MOCLEAR
and SMCLEAR.
"""

import functools
import operator

from opcollect.events import sysfs
from opcollect.events.codes import RAW, Code, Found
from opcollect.events.libpfm import Entry, Library, NoDriver, Refused
from opcollect.events.syntax import number_of
from opcore.errors import OpctlError, UsageError
from opcore.text import nearest

# Modes go to the kernel as flags, so as libpfm's modifiers they would be lost without a word.
_MODES = ("u", "k", "h", "g", "hv")


def find(library: Library, name: str, masks: tuple[str, ...]) -> Found | None:
    """Return the event's codes, or None if libpfm does not know the name on this CPU."""
    names = [name]
    if "::" not in name and sysfs.cores()[1:]:
        names += [f"{pmu.name}::{name}" for pmu in library.pmus.values() if pmu.is_core]
    by_type: dict[int, Code] = {}
    words: list[str] = []
    errors = []
    for entry in filter(None, map(library.find, names)):
        try:
            checked = [word for mask in masks for word in _checked(entry, mask)]
            code = _encode(library, entry, checked)
        except UsageError as error:  # Another kind of core may have this mask.
            errors.append(error)
        else:
            by_type.setdefault(code.type, code)
            words = words or checked
    if errors and not by_type:
        raise errors[0]
    return Found(".".join([name, *words]).lower(), list(by_type.values())) if by_type else None


def _encode(library: Library, entry: Entry, words: list[str]) -> Code:
    try:
        code = library.encode(entry, words)
    except NoDriver:
        raise _no_driver(entry) from None
    except Refused as error:
        raise UsageError(
            f"cannot encode {'.'.join([entry.name, *words])}: {error}", hint=_choices(entry)
        ) from None
    pmu = next((pmu for pmu in sysfs.pmus() if pmu.type == code.type), None)
    # Where the kernel lacks an uncore PMU, libpfm falls back on the core's type.
    if not entry.pmu.is_core and (pmu is None or code.type == RAW):
        raise _no_driver(entry)
    return code._replace(cpus=pmu.cpus if pmu else None)


def _checked(entry: Entry, mask: str) -> list[str]:
    if (number := number_of(mask)) is not None:
        return _numbered(entry, number)
    names = [known.name for known in entry.masks]
    allowed = {word.lower() for word in names + entry.modifiers}.difference(_MODES)
    if mask.partition("=")[0] not in allowed:
        close = nearest(mask.upper(), [name.upper() for name in names])
        raise UsageError(f"{entry.name} has no mask {mask!r}", hint=close or _choices(entry))
    return [mask]


def _numbered(entry: Entry, number: int) -> list[str]:
    """Check a numeric mask, which libpfm does not do. For the Pentium 4, turn it into names."""
    is_by_name = entry.pmu.name.startswith("netburst")
    values = {mask.name: mask_value(entry, mask.code) for mask in entry.masks}
    if number == 0 and 0 not in values.values():
        return []  # OProfile's way to ask for no mask in particular.
    if number & ~functools.reduce(operator.or_, values.values(), 0):
        raise UsageError(f"{entry.name} has no mask {number:#x}", hint=_choices(entry))
    if is_by_name:
        return [name for name, value in values.items() if value & number]
    return [hex(number)]


def mask_value(entry: Entry, code: int) -> int:
    """Return a mask as the CPU's manual gives it. For the Pentium 4, libpfm has a bit number."""
    return 1 << code if entry.pmu.name.startswith("netburst") else code


def _choices(entry: Entry) -> str:
    if not entry.masks:
        return f"it takes no mask: write {entry.name}[:PERIOD][:u|:k]"
    return (
        f"write it like {entry.name}.{entry.masks[0].name}; "
        f"`opctl events --all {entry.name}` lists its masks"
    )


def _no_driver(entry: Entry) -> OpctlError:
    return OpctlError(
        f"{entry.name} belongs to the PMU {entry.pmu.name}, which this kernel does not offer",
        hint="load its driver; in a VM, use --event cpu-clock, which needs no PMU",
    )
