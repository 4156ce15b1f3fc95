"""Everything that the page shows, as plain data. Each panel reads what it needs of it."""

from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.dimensions import user_name
from opanalysis.exports.html.changes import Changes
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.imbalance import imbalances
from opanalysis.exports.html.listings import annotated_source
from opanalysis.exports.html.stacks import PageTree
from opanalysis.exports.options import Options
from opanalysis.hosts import abbreviate, in_order
from opanalysis.render.header import describe_accounting, describe_stores
from opanalysis.reports.timeline import Timeline, divide
from opanalysis.stacks import has_stacks
from opcore import VERSION
from opcore.model.events import unit_of
from opcore.text import describe_event

_MILLISECOND_NS = 10**6


def gather(profile: Dataset, options: Options) -> dict[str, Any]:
    """Return the page's data. Its `sides` are the baseline, if there is one, and the profile."""
    sides = [(options.name, profile)]
    names, changes = profile.sampled_events(), None
    if options.baseline:
        sides.insert(0, (options.baseline_name, options.baseline))
        changes = Changes(sides[0], sides[1], inline=options.inline)
        names = [name for name in names if name in changes.events]
    functions = Functions(paired=bool(options.baseline))
    timelines = [(side, divide(side)) for _, side in sides]
    events = [_event(name, timelines, functions, options) for name in names]
    if changes:
        for event in events:
            event |= changes.marks(event["name"], functions, inclusive=event["hasStacks"])
    else:
        for event in events:
            event["imbalance"] = imbalances(profile, event["name"], functions)
    return {
        "version": VERSION,
        "sides": [
            _side(name, *timeline) for (name, _), timeline in zip(sides, timelines, strict=True)
        ],
        "events": events,
        "source": annotated_source(profile, options, functions),
        # These come last, since the others add to them.
        **functions.describe(),
        "warnings": list(dict.fromkeys(profile.warnings)),
    }


def _side(name: str, profile: Dataset, timeline: Timeline) -> dict[str, Any]:
    context = profile.context()
    hosts = in_order({series.host for series in profile.series if series.host})
    return {
        "name": name,
        "hosts": hosts,
        "hostSet": abbreviate(hosts),
        "applications": len({series.key.application for series in profile.series}),
        "selected": context["total"],
        "events": [describe_event(event) for event in context["events"]],
        "accounting": context["accounting"],
        "isMachineWide": context["accounting_scope"] == "machine",
        "owner": user_name(context["owner"]) if "owner" in context else None,
        "stores": describe_stores(context["stores"]),
        "reasons": describe_accounting(context),
        "completeness": context["stacks"],
        "bars": [_milliseconds(bar.start_ns, bar.end_ns) for bar in timeline.bars],
        "gaps": [_milliseconds(*gap) for gap in timeline.gaps],
    }


def _milliseconds(*times_ns: int) -> list[float]:
    return [time_ns / _MILLISECOND_NS for time_ns in times_ns]


def _event(
    name: str, sides: list[tuple[Dataset, Timeline]], functions: Functions, options: Options
) -> dict[str, Any]:
    series = [[one for one in side.series if one.key.event == name] for side, _ in sides]
    is_stacked = all(map(has_stacks, series))
    by_application = any(len({one.key.application for one in some}) > 1 for some in series)
    tree = PageTree(name, functions, has_stacks=is_stacked, by_application=by_application)
    cells = [tree.add(side, timeline.bars, inline=options.inline) for side, timeline in sides]
    return {
        "name": name,
        "unit": str(unit_of(name)),
        "hasStacks": is_stacked,
        "cells": cells,
        "tree": tree.describe(),
    }
