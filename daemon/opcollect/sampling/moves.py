"""Opens the tracepoint by which the kernel tells of each process that moves to another cgroup.

It is for where a sample cannot name the cgroup that matters: under cgroup v1, and before Linux 5.7.
"""

import contextlib
import functools
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcollect.events.codes import TRACEPOINT
from opcollect.events.event import Attributes, Event
from opcollect.perf import syscalls
from opcollect.perf.rings import EventSpec, RingSet, Target
from opcore.errors import OpctlError

_MOUNTS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_FORMAT = "events/cgroup/cgroup_attach_task/format"
# About 1,000 moves, of which starting a task takes ten.
_RING, _SMALLEST_RING = 128 * 1024, 32 * 1024


class Tracepoint(NamedTuple):
    """The tracepoint's number and the offsets of its fields, which differ between kernels."""

    number: int
    hierarchy_at: int
    pid_at: int
    path_at: int


def open_rings(drain: Drain, targets: Sequence[Target]) -> RingSet | None:
    """Open the tracepoint on each target. Return None if the kernel lacks or refuses it."""
    if not (tracepoint := find_tracepoint()):
        return None
    attributes = Attributes(TRACEPOINT, tracepoint.number, period=1, sample_raw=True)
    spec = EventSpec(Event("moves between cgroups", attributes))
    drain.sideband.moves.expect(*tracepoint[1:])
    with contextlib.suppress(OpctlError):
        return RingSet([spec], targets, _RING, _SMALLEST_RING, skips_offline=True)
    return None


def parse_format(text: str) -> Tracepoint | None:
    offsets = dict(re.findall(r"field:.* (\w+);\s+offset:(\d+);\s+size:4;", text))
    number = re.search(r"^ID: (\d+)$", text, re.MULTILINE)
    names = "dst_root", "pid", "dst_path"
    if number is None or not offsets.keys() >= set(names):
        return None
    return Tracepoint(int(number[1]), *(int(offsets[name]) for name in names))


@functools.cache
def find_tracepoint() -> Tracepoint | None:
    if procfs.in_pid_namespace():  # Its pids would mean nothing here.
        return None
    for mount in _MOUNTS:
        with contextlib.suppress(OSError), open(f"{mount}/{_FORMAT}") as file:
            return parse_format(file.read())
    with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
        tracefs = syscalls.open_file_system(b"tracefs")
        cleanup.callback(os.close, tracefs)
        with open(os.open(_FORMAT, os.O_RDONLY, dir_fd=tracefs)) as file:
            return parse_format(file.read())
    return None
