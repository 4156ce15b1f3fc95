"""What `status` and the journal say of the daemon's work."""

import os
from typing import Any, cast

import psutil

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcore.settings import Settings
from opcore.store import stalls
from opcore.store.entries import CountedTotals, On
from opcore.text import printable
from opctld.flush.flusher import Flusher
from opctld.resolve.tracker import Tracker

_MAX_JOURNALED_COUNTS = 1000
_FILTERS = ("image", "pid", "cgroup", "cpu")


def status_for_admins(
    settings: Settings, drain: Drain, tracker: Tracker, flusher: Flusher
) -> dict[str, Any]:
    """The part that others may not see: filters and errors name other people's programs."""
    process = psutil.Process()
    ended = [pid for pid in settings.pid if not drain.processes.is_running(pid)]
    return {
        "settings": settings.as_written(),
        "unmatched": {"image": tracker.image_filter.unmatched(), "pid": ended},
        "count_error": tracker.counting.attached.refusal,
        "store_error": stalls.describe() or flusher.error,
        "store": flusher.store_status(),
        "usage": {
            "cpu_seconds": sum(process.cpu_times()[:2]),
            "rss_bytes": process.memory_info().rss,
            "drain_passes": drain.passes,
        },
    }


def on_entry(settings: Settings, events: list[dict[str, object]], counted: list[str]) -> On:
    system = os.uname()
    written = settings.as_written()
    return On(
        host=printable(system.nodename),
        boot=procfs.boot_id(),
        kernel=system.release,
        machine=system.machine,
        events=events,
        counted=counted,
        separate=cast(list[str], written["separate"]),
        callgraph=settings.callgraph,
        keep=settings.keep,
        dependents=settings.dependents,
        vmlinux=None if settings.vmlinux == "none" else os.fsencode(settings.vmlinux),
        filter={
            name: [printable(str(value)) for value in values]
            for name in _FILTERS
            if (values := getattr(settings, name))
        },
    )


def counts_entry(rows: list[dict[str, Any]]) -> CountedTotals:
    """Paths are stored as bytes, since they need not be valid text."""
    return CountedTotals(
        rows=[
            row | {name: os.fsencode(row[name]) for name in ("app", "cgroup") if row.get(name)}
            for row in rows[:_MAX_JOURNALED_COUNTS]
        ]
    )
