"""Builds the journal entries that say what is being profiled, and what was counted."""

import os
from typing import Any, cast

from opcore import proc
from opcore.settings import Settings
from opcore.store.entries import CountedTotals, On
from opcore.text import printable

_MAX_JOURNALED_COUNTS = 1000
_FILTERS = ("image", "pid", "cgroup", "cpu")


def on_entry(settings: Settings, events: list[dict[str, object]], counted: list[str]) -> On:
    """Return the entry that begins a span of sampling with these settings."""
    system = os.uname()
    written = settings.as_written()
    return On(
        host=printable(system.nodename),
        boot=proc.boot_id(),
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
    """Return the entry for counted totals. Paths are bytes in it, as they need not be UTF-8."""
    return CountedTotals(
        rows=[
            row | {name: os.fsencode(row[name]) for name in ("app", "cgroup") if row.get(name)}
            for row in rows[:_MAX_JOURNALED_COUNTS]
        ]
    )
