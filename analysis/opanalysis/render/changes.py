"""A comparison as text: both sides, then a table for each event."""

from collections.abc import Iterator
from typing import Any

from opanalysis.render.columns import align
from opanalysis.render.quantities import format_elapsed
from opanalysis.render.table import cell, header
from opanalysis.reports.diff.comparison import Comparison
from opanalysis.reports.diff.views import COST, SHARE
from opanalysis.reports.rows import Row
from opcore.model.events import is_clock
from opcore.text import printable

_TITLES = {
    COST: ("old cost", "new cost", "change", "", "", "old %", "new %"),
    SHARE: ("old %", "new %", "change", "", "old cost", "new cost", "change"),
}


def render(
    comparison: Comparison, *, full_names: bool = False, is_filtered: bool = False
) -> list[str]:
    """Return the lines of a comparison. `is_filtered` says that a symbol filter chose the rows."""
    lines, view = _elapsed(comparison), comparison["view"]
    for side in ("old", "new"):
        lines.append(f"{side.capitalize() + ':':<10}{printable(comparison[side]['source'])}")
        lines += [*header(comparison[side] | {"hidden": comparison["hidden"] or is_filtered}), ""]
    reason = f", since {comparison['view_reason']}" if comparison["view_reason"] else ""
    other = SHARE if view == COST else COST
    lines.append(f"{'View:':<10}change of {view}{reason}; --view {other} compares {other}s")
    for event in comparison["events"]:
        old, new = (_total(comparison[side], event) for side in ("old", "new"))
        costs = f"{_cost(event, old)} to {_cost(event, new)}, {_growth(old, new)}"
        rows = [row for row in comparison["rows"] if row["event"] == event]
        table = [[*_TITLES[view], *comparison["by"]], *_cells(rows, comparison, full_names)]
        aligned = align(table, range(len(_TITLES[view])))
        lines += [printable(f"Total {event}: {costs}"), "", *aligned, ""]
    return [*lines, *_legend(comparison, is_filtered)]


def _elapsed(comparison: Comparison) -> list[str]:
    """Return the change in elapsed time. Samples miss any time in which nothing ran."""
    old, new = (comparison[side]["elapsed_seconds"] for side in ("old", "new"))
    if not (old and new):
        return []
    change = f"{new - old:+,.2f} s, {100 * (new / old - 1):+,.1f}%"
    return [f"{'Elapsed:':<10}{format_elapsed(old)} to {format_elapsed(new)}: {change}", ""]


def _total(side: dict[str, Any], name: str) -> int:
    return int(next(event["events"] for event in side["events"] if event["name"] == name))


def _is_single(row: Row) -> bool:
    return max(row["old_samples"], row["new_samples"]) <= 1 and not row["significant"]


def _divided(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Return one event's rows that get a line each, and those that are summed in one."""
    singles = list(filter(_is_single, rows))
    return ([row for row in rows if not _is_single(row)], singles) if singles[1:] else (rows, [])


def _cells(rows: list[Row], comparison: Comparison, full_names: bool) -> Iterator[list[str]]:
    by, view = comparison["by"], comparison["view"]
    shown, singles = _divided(rows)
    for row in shown:
        yield [*_numbers(row, view), *(cell(row, name, full_names) for name in by)]
    if singles:
        keys = "old_events", "new_events", "old_percent", "new_percent", "change"
        summed = singles[0] | {key: sum(row[key] for row in singles) for key in keys}
        numbers = _numbers(summed | {"p_value": 1}, view)
        if comparison["inclusive"]:  # One sample is in several rows, so their sum means nothing.
            numbers = [""] * len(numbers)
        yield [*numbers, *[""] * (len(by) - 1), f"({len(singles):,} rows of one sample)"]


def _numbers(row: Row, view: str) -> list[str]:
    event, old, new = row["event"], row["old_events"], row["new_events"]
    shares = f"{row['old_percent']:.2f}", f"{row['new_percent']:.2f}"
    costs = _cost(event, old), _cost(event, new)
    if row["p_value"] is None:
        return [*costs, "", "", "?", *shares] if view == COST else [*shares, "", "?", *costs, ""]
    mark = "*" if row["significant"] else ""
    if view == COST:
        return [*costs, _cost(event, new - old, sign="+"), _growth(old, new), mark, *shares]
    return [*shares, f"{row['change']:+.2f}", mark, *costs, _growth(old, new)]


def _cost(event: str, events: int, sign: str = "") -> str:
    return f"{events / 1e9:{sign},.3f} s" if is_clock(event) else f"{events:{sign},}"


def _growth(old: int, new: int) -> str:
    if old and new:
        return f"{100 * (new / old - 1):+,.1f}%"
    return "gone" if old else "new"


def _legend(comparison: Comparison, is_filtered: bool) -> Iterator[str]:
    rows = [
        row
        for event in comparison["events"]
        for row in _divided([row for row in comparison["rows"] if row["event"] == event])[0]
    ]
    noise = "sampling noise"
    if tolerance := comparison["tolerance"]:
        noise += f" and a tolerance of {tolerance:g}%"
    if comparison["inclusive"]:
        yield "Shares and costs are inclusive: a row has all that it calls."
    if any(row["significant"] for row in rows):
        yield f"* The change of {comparison['view']} exceeds {noise}."
    else:
        yield f"No change of {comparison['view']} shown exceeds {noise}."
    if any(row["p_value"] is None for row in rows):
        yield "? An address in a build that the other side lacks, so it has no counterpart."
    if comparison["hidden"]:
        yield f"Rows hidden: {comparison['hidden']:,}."
    if comparison["hidden"] or is_filtered:
        yield "Totals and shares are of all selected samples."
