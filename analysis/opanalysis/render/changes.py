"""A comparison as text: both sides, then a table for each event."""

from collections.abc import Iterator
from typing import Any

from opanalysis.clocks import counts_nanoseconds
from opanalysis.comparing.comparison import Comparison
from opanalysis.profile import Row
from opanalysis.render.columns import align
from opanalysis.render.table import cell, header
from opcore.text import printable

_TITLES = ("old %", "new %", "change", "", "old cost", "new cost", "change")


def render(comparison: Comparison, *, full_names: bool = False) -> list[str]:
    lines = []
    for side in ("old", "new"):
        lines.append(f"{side.capitalize() + ':':<10}{printable(comparison[side]['source'])}")
        lines += [*header(comparison[side]), ""]
    for event in comparison["events"]:
        old, new = (_total(comparison[side], event) for side in ("old", "new"))
        costs = f"{_cost(event, old)} to {_cost(event, new)}, {_growth(old, new)}"
        table = [[*_TITLES, *comparison["by"]]]
        for row in comparison["rows"]:
            if row["event"] == event:
                names = (cell(row, name, full_names) for name in comparison["by"])
                table.append([*_numbers(row), *names])
        lines += [printable(f"Total {event}: {costs}"), "", *align(table, range(len(_TITLES))), ""]
    return [*lines, *_legend(comparison)]


def _total(side: dict[str, Any], name: str) -> int:
    return int(next(event["events"] for event in side["events"] if event["name"] == name))


def _numbers(row: Row) -> list[str]:
    old, new = row["old_events"], row["new_events"]
    shares = f"{row['old_percent']:.2f}", f"{row['new_percent']:.2f}"
    costs = _cost(row["event"], old), _cost(row["event"], new)
    if row["p_value"] is None:
        return [*shares, "", "?", *costs, ""]
    mark = "*" if row["significant"] else ""
    return [*shares, f"{row['change']:+.2f}", mark, *costs, _growth(old, new)]


def _cost(event: str, events: int) -> str:
    return f"{events / 1e9:,.3f} s" if counts_nanoseconds(event) else f"{events:,}"


def _growth(old: int, new: int) -> str:
    if old and new:
        return f"{100 * (new / old - 1):+,.1f}%"
    return "gone" if old else "new"


def _legend(comparison: Comparison) -> Iterator[str]:
    rows = comparison["rows"]
    if comparison["inclusive"]:
        yield "Shares and costs are inclusive: a row has all that it calls."
    if any(row["significant"] for row in rows):
        yield "* The change of share exceeds sampling noise."
    else:
        yield "No change shown exceeds sampling noise."
    if any(row["p_value"] is None for row in rows):
        yield "? An address in a build that the other side lacks, so it has no counterpart."
    if comparison["hidden"]:
        yield f"Rows hidden: {comparison['hidden']:,}."
