"""What --callgraph adds to each sample that the kernel writes."""

import contextlib
import os
from dataclasses import replace

from opcollect.events.event import DUMMY, Attributes, Event, parse_events
from opcollect.unwind.rules import NATIVE
from opcore.errors import UsageError
from opcore.settings import Settings
from opcore.units import format_size

_USUAL_MAX_CHAIN = 127
_LONGEST_CHAIN = 0xFFFF  # perf_event_attr has 16 bits for it.
_FLAT_SAMPLE_BYTES = 48
_USUAL_CHAIN_BYTES = 32 * 8
_MIN_SAMPLES_IN_RING = 3
# The drain is woken at half of this, and on a busy machine may wait as long again for a CPU.
_RING_SECONDS = 0.08
# The largest ring holds 40 ms of copies at this rate.
_FASTEST_BY_DEFAULT_HZ = 5000
# With "fp", this much is copied for the innermost functions, which may have no frame pointer.
_FRAMELESS_BYTES = 1024


def with_stacks(attributes: Attributes, settings: Settings) -> Attributes:
    if settings.callgraph == "none":
        return attributes
    attributes = replace(attributes, max_chain=_max_chain())
    if settings.callgraph == "fp":
        depth = min(settings.stack_depth or attributes.max_chain, attributes.max_chain)
        copied = _FRAMELESS_BYTES if NATIVE else 0
        return replace(attributes, max_chain=depth, architecture=NATIVE, stack_bytes=copied)
    if NATIVE is None:
        raise UsageError(
            f"callgraph: stacks of {os.uname().machine} cannot be unwound from .eh_frame",
            hint="use --callgraph none, or fp and build with -fno-omit-frame-pointer",
        )
    copied = settings.stack_size // 8 * 8
    attributes = replace(
        attributes, architecture=NATIVE, stack_bytes=copied, exclude_user_chain=True
    )
    if 0 < settings.buffer_size < smallest_ring(attributes):
        raise UsageError(
            f"buffer_size: {format_size(settings.buffer_size)} is too small for stacks",
            hint=f"give at least {format_size(smallest_ring(attributes))}, or 'auto'; "
            "--callgraph none needs less",
        )
    return attributes


def has_room_for_copies(settings: Settings, locked_bytes: int | None) -> bool:
    """Whether "dwarf" would cost no samples, given the memory for each CPU's rings, if limited.

    An event of unknown rate may come in bursts, and a precise one can have no stacks.
    """
    if NATIVE is None:
        return False
    attributes = with_stacks(DUMMY, replace(settings, callgraph="dwarf", buffer_size=0))
    smallest = smallest_ring(attributes)
    events = parse_events(settings.event, settings.frequency)
    rates = [event.rate_hz for event in events] or [settings.frequency]
    return (
        all(rate and rate <= _FASTEST_BY_DEFAULT_HZ for rate in rates)
        and not any(event.attributes.precise for event in events)
        and not 0 < settings.buffer_size < smallest
        # Process records take a ring too.
        and (locked_bytes is None or (len(rates) + 1) * smallest < locked_bytes)
    )


def sample_bytes(attributes: Attributes) -> int:
    """Return about how much of a ring one sample takes."""
    chain = _USUAL_CHAIN_BYTES if attributes.max_chain else 0
    return _FLAT_SAMPLE_BYTES + chain + attributes.stack_bytes


def smallest_ring(attributes: Attributes) -> int:
    return 1 << (_MIN_SAMPLES_IN_RING * sample_bytes(attributes) - 1).bit_length()


def share_of_rate_that_fits(event: Event, ring_bytes: int) -> float:
    """Return how far to lower the rate, lest copies of the stack overflow a ring that is small."""
    if not (event.attributes.stack_bytes and event.rate_hz):
        return 1
    return min(ring_bytes // sample_bytes(event.attributes) / _RING_SECONDS / event.rate_hz, 1)


def _max_chain() -> int:
    """Return the length at which the kernel truncates a call chain, without saying so."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/perf_event_max_stack") as file:
        return min(max(int(file.read()), 1), _LONGEST_CHAIN)
    return _USUAL_MAX_CHAIN
