"""Two profiles, row by row: all that `opctl diff --json` prints."""

from typing import Any, NamedTuple

from opanalysis.aggregate import Detail, SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.dimensions import detail_of, parse_dimensions, require_recorded
from opanalysis.reports.diff import noise, sampling
from opanalysis.reports.diff.detail import with_common_detail
from opanalysis.reports.diff.functions import Counterparts, with_paired_functions
from opanalysis.reports.diff.noise import DEFAULT_TOLERANCE, FALSE_ALARM_RATE, Cost, Slack
from opanalysis.reports.diff.operands import range_of
from opanalysis.reports.diff.overlap import shared_samples
from opanalysis.reports.diff.sides import Label, Side, rival_code, with_sides
from opanalysis.reports.diff.views import COST, choose_view
from opanalysis.reports.rows import Row
from opanalysis.warning_list import uncollapsed, without_images
from opcore.errors import OpctlError, UsageError

Comparison = dict[str, Any]
# What to call a side, and its profile.
Named = tuple[str, Dataset]

# Smaller parts of a side that are missing are allowed for without a warning.
_WORTH_A_WARNING = 0.01


class RowFilter(NamedTuple):
    """Which rows of each event are shown. The marks are decided among all the rows."""

    threshold: float = 0
    limit: int | None = None
    only_significant: bool = False

    def passes(self, row: Row) -> bool:
        is_large = max(row["old_percent"], row["new_percent"]) >= self.threshold
        return is_large and (row["significant"] or not self.only_significant)


_EVERY_ROW = RowFilter()


def compare(
    old: Named,
    new: Named,
    by: str = "symbol",
    passes: SymbolFilter | None = None,
    *,
    inclusive: bool = False,
    view: str | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    row_filter: RowFilter = _EVERY_ROW,
) -> Comparison:
    """Compare two profiles at the detail that both have. The largest change comes first.

    `view` says whether costs or shares are ranked and tested, and is chosen if it is None.
    `tolerance` is the difference, in percent, that two runs of one program may have.
    """
    names = parse_dimensions(by)
    if "time" in names:
        raise UsageError(
            "cannot compare by time", hint="compare two ranges: opctl diff 2h..1h 1h.."
        )
    for source, profile in (old, new):
        _require_samples(source, profile)
        for name in names:
            require_recorded(name, profile.series)
        if inclusive:
            profile.require_stacks(source)
    old, new = made_comparable(old, new, names + ["symbol"] * bool(passes), callers=inclusive)
    return compare_as_given(
        old,
        new,
        by,
        passes,
        inclusive=inclusive,
        view=view,
        tolerance=tolerance,
        row_filter=row_filter,
    )


def made_comparable(
    old: Named, new: Named, names: list[str], *, callers: bool
) -> tuple[Named, Named]:
    """Leave out of each side what the other lacks, and add warnings that say so to the new one.

    `names` are the dimensions that will be compared, and `callers` says that stacks will be.
    """
    before, after = sampling.with_common_events(old[1], new[1])
    before, after = sampling.with_common_dependents(before, after)
    _require_samples(old[0], before)
    _require_samples(new[0], after)
    if shared := shared_samples(before, after):
        after.warnings.append(_describe_overlap(shared, old[0], new[0]))
    if callers:
        before, after = sampling.with_common_stacks(before, after)
    if detail_of(names) & (Detail.FUNCTION | Detail.LINE):
        counterparts = Counterparts.of(before, after)
        before, after = with_paired_functions(before, after, counterparts, callers=callers)
        before, after = with_common_detail(before, after, counterparts, names, callers=callers)
    return (old[0], before), (new[0], after)


def compare_as_given(
    old: Named,
    new: Named,
    by: str,
    passes: SymbolFilter | None = None,
    *,
    inclusive: bool = False,
    view: str | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    row_filter: RowFilter = _EVERY_ROW,
    is_quiet: bool = False,
) -> Comparison:
    """Compare two sides that come from `made_comparable`. `is_quiet` is as for `Aggregation`."""
    names = [name for name in parse_dimensions(by) if name != "event"]
    rivals = rival_code(old[1], new[1], names)
    before = Side("old", old[1], names, passes, inclusive, rivals, is_quiet or inclusive)
    after = Side("new", new[1], names, passes, inclusive, rivals, is_quiet or inclusive)
    events = [event for event in before.totals if event in after.totals]
    if not events:
        raise OpctlError(
            f"{old[0]} has {', '.join(before.totals)}, but {new[0]} has {', '.join(after.totals)}",
            hint="sample both with the same --event",
        )
    lone = sorted(before.totals.keys() ^ after.totals.keys())
    warnings = [f"{event} has samples on one side only, and is left out" for event in lone]
    view, reason = (view, None) if view else choose_view(old, new)
    ratio = 1 + tolerance / 100
    if view == COST:
        ratio *= _allow_for_losses(old, new, warnings)
    slacks = {
        event: Slack(ratio, *(_unseen(old[1], new[1], event, warnings) if inclusive else ()))
        for event in events
    }
    labels = [label for label in before.shown | after.shown if label.event in events]
    rows = {label: _row(names, label, before, after, view, slacks[label.event]) for label in labels}
    tested = [row for row in rows.values() if row["p_value"] is not None]
    for index in noise.beyond_noise([row["p_value"] for row in tested]):
        tested[index]["significant"] = True

    def rank(label: Label) -> tuple[object, ...]:
        row = rows[label]
        change = row["new_events"] - row["old_events"] if view == COST else row["change"]
        return -abs(change), *map(str, row.values())

    passing = sorted((label for label in labels if row_filter.passes(rows[label])), key=rank)
    shown: list[Label] = []
    for event in events:
        shown += [label for label in passing if label.event == event][: row_filter.limit]
    told = [*uncollapsed(old[1].warnings), *uncollapsed(new[1].warnings), *warnings]
    return {
        "by": names,
        "inclusive": inclusive,
        "view": view,
        "view_reason": reason,
        "events": events,
        "old": _describe_side(*old),
        "new": _describe_side(*new),
        "tested": len(tested),
        "false_alarm_rate": FALSE_ALARM_RATE,
        "tolerance": tolerance,
        "hidden": len(rows) - len(shown),
        "warnings": list(
            with_sides(_warnings_for(set(shown), told, before, after), old[1], new[1])
        ),
        "rows": [rows[label] for label in shown],
    }


def _describe_side(source: str, profile: Dataset) -> dict[str, Any]:
    return {"source": source, "elapsed_seconds": profile.elapsed_seconds(), **profile.context()}


def _warnings_for(shown: set[Label], warnings: list[str], *sides: Side) -> list[str]:
    """Leave out the warnings about images that are in no row shown, unless no row is."""
    images = [image for side in sides for image in side.labels_in.items()]
    visible = {path for path, labels in images if not shown or not labels.isdisjoint(shown)}
    return without_images(warnings, {path for path, _ in images} - visible)


def _require_samples(source: str, profile: Dataset) -> None:
    if not profile.series:
        raise OpctlError(
            f"{source} has no samples: {profile.why_empty}",
            hint="`opctl sessions` lists what is stored, and when it was taken",
        )


def _row(names: list[str], label: Label, before: Side, after: Side, view: str, slack: Slack) -> Row:
    row: Row = dict(zip(names, after.shown.get(label) or before.shown[label], strict=True))
    row |= {"build": label.build.id if label.build else None, "event": label.event}
    old, new = (side.costs.get(label) or Cost() for side in (before, after))
    old_total, new_total = before.totals[label.event], after.totals[label.event]
    for prefix, part, total in (("old", old, old_total), ("new", new, new_total)):
        row[f"{prefix}_samples"], row[f"{prefix}_events"] = part.samples, part.events
        row[f"{prefix}_percent"] = 100 * part.events / (total.events or 1)
    is_comparable = not label.build or (
        label.build in before.builds and label.build in after.builds
    )
    test = noise.cost_p_value if view == COST else noise.share_p_value
    return row | {
        "change": row["new_percent"] - row["old_percent"],
        "cost_change": 100 * (new.events / old.events - 1) if old.events else None,
        "p_value": test(old, old_total, new, new_total, slack) if is_comparable else None,
        "significant": False,
    }


def _allow_for_losses(old: Named, new: Named, warnings: list[str]) -> float:
    """Return the factor by which lost and dropped samples alone may set two costs apart."""
    factors = []
    for source, profile in (old, new):
        counted = profile.coverage.accounting()
        missing = counted["lost"] + counted["dropped"]
        arrived = max(counted["stored"] + counted["filtered"], profile.total, 1)
        factors.append(1 + missing / arrived)
        if (part := missing / (missing + arrived)) >= _WORTH_A_WARNING:
            warnings.append(
                f"{part:.1%} of the samples were lost or dropped while {source} was sampled, "
                "so its costs may be low by that much; the marks allow for it"
            )
    return max(factors)


def _unseen(old: Dataset, new: Dataset, event: str, warnings: list[str]) -> tuple[float, float]:
    """Return by what part of its samples each side has more truncated stacks than the other.

    A truncated stack adds nothing to its outer callers, which would seem to have changed.
    """
    before, after = (
        next((p["truncated_percent"] / 100 for p in side.completeness() if p["event"] == event), 1)
        for side in (old, new)
    )
    if abs(after - before) >= _WORTH_A_WARNING:
        warnings.append(
            f"{before:.1%} of the old stacks of {event} are truncated and {after:.1%} of the new, "
            "which alone can move an inclusive share by the difference; the marks allow for it"
        )
    return max(before - after, 0), max(after - before, 0)


def _describe_overlap(samples: int, old: str, new: str) -> str:
    text = f"both sides hold some of the same samples, {samples:,} in all"
    if range_of(old) and range_of(new):
        text += (
            ": ranges are made of whole time slices, so leave a gap between them, "
            "or sample with a shorter --slice"
        )
    return text
