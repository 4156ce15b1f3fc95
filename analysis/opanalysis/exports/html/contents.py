"""Everything that the page shows, as plain data. Each panel reads what it needs of it."""

from typing import Any

from opanalysis.category_rules import CATEGORIES
from opanalysis.dataset import Dataset
from opanalysis.exports.html.changes import Changes
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.listings import annotated_source
from opanalysis.exports.html.locations import Locations
from opanalysis.exports.html.sides import Side
from opanalysis.exports.html.stacks import PageTree
from opanalysis.exports.html.verdict import verdict_on
from opanalysis.exports.options import Options
from opanalysis.reports.diff.sides import with_sides
from opanalysis.stacks import has_stacks
from opcore import VERSION
from opcore.model.events import unit_of


def gather(profile: Dataset, options: Options) -> dict[str, Any]:
    """Return the page's data. Its `sides` are the baseline, if there is one, and the profile."""
    named = [(options.name, profile)]
    names, changes = profile.sampled_events(), None
    if options.baseline:
        named.insert(0, (options.baseline_name, options.baseline))
        changes = Changes(named[0], named[1], inline=options.inline)
        names = [name for name in names if name in changes.events]
    functions = Functions(paired=bool(changes))
    locations = Locations(profile, are_apart=not changes)
    sides = [Side(*one, locations) for one in named]
    events = [_event(name, sides, functions, options) for name in names]
    for event in events:
        event["unsampled"] = locations.unsampled(profile, event["name"])
        if changes:
            event |= changes.marks(event["name"], functions, has_stacks=event["hasStacks"])
    contents = {
        "version": VERSION,
        "categories": CATEGORIES,
        "sides": [side.describe() for side in sides],
        "events": events,
        "verdict": None if changes else verdict_on(profile, functions, locations),
        "source": annotated_source(sides[-1], names, options, functions),
        # These come last, since the others add to them.
        "units": locations.describe(),
        **functions.describe(),
    }
    if options.baseline:
        profile.warnings[:] = with_sides(profile.warnings, options.baseline, profile)
    return contents | {"warnings": list(dict.fromkeys(profile.warnings))}


def _event(name: str, sides: list[Side], functions: Functions, options: Options) -> dict[str, Any]:
    series = [[one for one in side.profile.series if one.key.event == name] for side in sides]
    is_stacked = all(map(has_stacks, series))
    by_application = any(len({one.key.application for one in some}) > 1 for some in series)
    tree = PageTree(name, functions, has_stacks=is_stacked, by_application=by_application)
    cells = [tree.add(side, inline=options.inline) for side in sides]
    return {
        "name": name,
        "unit": str(unit_of(name)),
        "hasStacks": is_stacked,
        "cells": cells,
        "tree": tree.describe(),
    }
