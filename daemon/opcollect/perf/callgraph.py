"""What --callgraph adds to each sample that the kernel writes."""

import contextlib
import os
from dataclasses import replace

from opcollect.events.event import Attributes
from opcollect.unwind.rules import NATIVE
from opcore.errors import UsageError
from opcore.settings import Settings
from opcore.units import format_size

_USUAL_MAX_CHAIN = 127
_LONGEST_CHAIN = 0xFFFF  # perf_event_attr has 16 bits for it.
_FLAT_SAMPLE_BYTES = 48
_USUAL_CHAIN_BYTES = 32 * 8
_MIN_SAMPLES_IN_RING = 4


def with_stacks(attributes: Attributes, settings: Settings) -> Attributes:
    if settings.callgraph == "none":
        return attributes
    attributes = replace(attributes, max_chain=_max_chain())
    if settings.callgraph == "fp":
        depth = min(settings.stack_depth or attributes.max_chain, attributes.max_chain)
        return replace(attributes, max_chain=depth)
    if NATIVE is None:
        raise UsageError(
            f"callgraph: stacks of {os.uname().machine} cannot be unwound from .eh_frame",
            hint="use --callgraph fp, and build with -fno-omit-frame-pointer",
        )
    attributes = replace(attributes, architecture=NATIVE, stack_bytes=settings.stack_size // 8 * 8)
    if 0 < settings.buffer_size < smallest_ring(attributes):
        raise UsageError(
            f"buffer_size: {format_size(settings.buffer_size)} is too small for stacks",
            hint=f"give at least {format_size(smallest_ring(attributes))}, or 'auto'",
        )
    return attributes


def sample_bytes(attributes: Attributes) -> int:
    """Return about how much of a ring one sample takes."""
    chain = _USUAL_CHAIN_BYTES if attributes.max_chain else 0
    return _FLAT_SAMPLE_BYTES + chain + attributes.stack_bytes


def smallest_ring(attributes: Attributes) -> int:
    return 1 << (_MIN_SAMPLES_IN_RING * sample_bytes(attributes) - 1).bit_length()


def _max_chain() -> int:
    """Return the length at which the kernel truncates a call chain, without saying so."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/perf_event_max_stack") as file:
        return min(max(int(file.read()), 1), _LONGEST_CHAIN)
    return _USUAL_MAX_CHAIN
