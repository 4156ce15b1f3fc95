"""Two profiles, row by row: all that `opctl diff --json` prints."""

from typing import Any

from opanalysis.comparing.noise import FALSE_ALARM_RATE, Tally, beyond_noise, p_value
from opanalysis.comparing.pairing import Label, Side
from opanalysis.dimensions import parse_dimensions, require_recorded
from opanalysis.graph.recorded import completeness, require_stacks
from opanalysis.profile import Profile, Row, SymbolTest
from opcore.errors import OpctlError, UsageError

Comparison = dict[str, Any]

# In percentage points.
_TRUNCATION_TOLERANCE = 1
_SHARED_SLICE = (
    "both sides hold some of the same samples: ranges are made of whole time slices, "
    "so leave a gap between them, or sample with a shorter --slice"
)


def compare(
    old: tuple[str, Profile],
    new: tuple[str, Profile],
    by: str = "symbol",
    passes: SymbolTest | None = None,
    *,
    inclusive: bool = False,
) -> Comparison:
    """Each side is what to call it, and its profile. The largest change of share comes first."""
    names = [name for name in parse_dimensions(by) if name != "event"]
    if "time" in names:
        raise UsageError(
            "cannot compare by time", hint="compare two ranges: opctl diff 2h..1h 1h.."
        )
    for source, profile in (old, new):
        if not profile.series:
            raise OpctlError(
                f"{source} has no samples: {profile.why_empty}",
                hint="`opctl sessions` lists what is stored, and when it was taken",
            )
        for name in names:
            require_recorded(name, profile.series)
        if inclusive:
            require_stacks(profile, source)
    before = Side("old", old[1], names, passes, inclusive)
    after = Side("new", new[1], names, passes, inclusive)
    events = [event for event in before.totals if event in after.totals]
    if not events:
        raise OpctlError(
            f"{old[0]} has {', '.join(before.totals)}, but {new[0]} has {', '.join(after.totals)}",
            hint="sample both with the same --event",
        )
    labels = [label for label in before.shown | after.shown if label.event in events]
    rows = [_row(names, label, before, after) for label in labels]
    tested = [row for row in rows if row["p_value"] is not None]
    for index in beyond_noise([row["p_value"] for row in tested]):
        tested[index]["significant"] = True
    rows.sort(
        key=lambda row: (events.index(row["event"]), -abs(row["change"]), *map(str, row.values()))
    )
    lone = sorted(before.totals.keys() ^ after.totals.keys())
    warnings = [f"{event} was recorded on one side only, and is left out" for event in lone]
    if _slices(old[1]) & _slices(new[1]):
        warnings.append(_SHARED_SLICE)
    if inclusive:
        warnings += _unlike_truncation(old[1], new[1], events)
    return {
        "by": names,
        "inclusive": inclusive,
        "events": events,
        "old": {"source": old[0], **old[1].context()},
        "new": {"source": new[0], **new[1].context()},
        "tested": len(tested),
        "false_alarm_rate": FALSE_ALARM_RATE,
        "hidden": 0,
        "warnings": list(dict.fromkeys(old[1].warnings + new[1].warnings + warnings)),
        "rows": rows,
    }


def trim(
    comparison: Comparison, threshold: float, limit: int | None, only_significant: bool
) -> Comparison:
    """Leave rows out. The marks stay as they were decided among all the rows."""
    rows = []
    for event in comparison["events"]:
        rows += [
            row
            for row in comparison["rows"]
            if row["event"] == event
            and max(row["old_percent"], row["new_percent"]) >= threshold
            and (row["significant"] or not only_significant)
        ][:limit]
    return comparison | {"hidden": len(comparison["rows"]) - len(rows), "rows": rows}


def _row(names: list[str], label: Label, before: Side, after: Side) -> Row:
    row: Row = dict(zip(names, after.shown.get(label) or before.shown[label], strict=True))
    is_build_known = label.build and not label.build.startswith("unknown:")
    row |= {"build": label.build if is_build_known else None, "event": label.event}
    old, new = (side.tallies.get(label) or Tally() for side in (before, after))
    old_total, new_total = before.totals[label.event], after.totals[label.event]
    for prefix, part, total in (("old", old, old_total), ("new", new, new_total)):
        row[f"{prefix}_samples"], row[f"{prefix}_events"] = part.samples, part.events
        row[f"{prefix}_percent"] = 100 * part.events / (total.events or 1)
    is_comparable = not label.build or (
        label.build in before.builds and label.build in after.builds
    )
    return row | {
        "change": row["new_percent"] - row["old_percent"],
        "cost_change": 100 * (new.events / old.events - 1) if old.events else None,
        "p_value": p_value(old, old_total, new, new_total) if is_comparable else None,
        "significant": False,
    }


def _unlike_truncation(old: Profile, new: Profile, events: list[str]) -> list[str]:
    """A truncated stack adds nothing to its outer callers, which then seem to have changed."""
    shares = [{p["event"]: p["truncated_percent"] for p in completeness(one)} for one in (old, new)]
    return [
        f"{before:.1f}% of the old stacks of {event} are truncated and {after:.1f}% of the new, "
        "which alone can move an inclusive share by the difference"
        for event in events
        for before, after in [[side.get(event, 100) for side in shares]]
        if abs(after - before) >= _TRUNCATION_TOLERANCE
    ]


def _slices(profile: Profile) -> set[tuple[str, str, int]]:
    return {(series.store, series.session, series.start_ns) for series in profile.series}
