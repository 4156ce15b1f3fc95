"""Sorts and trims a report's rows. Rows that differ only in their event stay together."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from opanalysis.reports.rows import Report, Row
from opcore.errors import UsageError
from opcore.text import nearest

# What text shows on one line: a row for each event.
Line = dict[str, Row]

# The keys of a row, by what `--sort` calls them.
_AMOUNTS = {
    "samples": "samples",
    "percent": "percent",
    "self": "percent",
    "inclusive": "inclusive_percent",
}


def has_inclusive(report: Report) -> bool:
    return any("inclusive_samples" in row for row in report["rows"][:1])


def metric_columns(report: Report) -> list[tuple[str, str]]:
    """Return the event and the name of each ratio that some row has."""
    found = ((row["event"], name) for row in report["rows"] for name in row.get("metrics", ()))
    return list(dict.fromkeys(found))


def lines_of(report: Report) -> list[Line]:
    names = ["build", *(name for name in report["by"] if name != "event")]
    lines: dict[tuple[object, ...], Line] = defaultdict(dict)
    for row in report["rows"]:
        lines[tuple(map(row.get, names))][row["event"]] = row
    return list(lines.values())


class View(NamedTuple):
    """The order and the number of rows. Each field is the option of the same name."""

    threshold: float = 0
    limit: int | None = None
    sort: tuple[str, ...] = ()
    reverse: bool = False

    def apply(self, report: Report) -> Report:
        """Return the report with its rows arranged, and with `hidden` saying what is left out."""
        if self == View():
            return report
        lines = lines_of(report)
        for name in reversed(self.sort):
            lines.sort(key=_sort_key(name, report))
        if self.reverse:
            lines.reverse()
        large = [line for line in lines if self._is_large(line)]
        shown = large[: self.limit]
        hidden = {
            "threshold": _amount([line for line in lines if not self._is_large(line)]),
            "limit": _amount(large[len(shown) :]),
        }
        return report | {
            "hidden": report["hidden"] | {why: part for why, part in hidden.items() if part},
            "rows": [row for line in shown for row in line.values()],
        }

    def _is_large(self, line: Line) -> bool:
        shares = (row.get("inclusive_percent") or row["percent"] for row in line.values())
        return any(share >= self.threshold for share in shares)


def _amount(lines: list[Line]) -> list[Row]:
    """Return, for each event, the number of these rows and their sums."""
    sums: dict[str, Row] = {}
    for row in (row for line in lines for row in line.values()):
        empty = {"event": row["event"], "rows": 0, "samples": 0, "percent": 0}
        total = sums.setdefault(row["event"], empty)
        total["rows"] += 1
        total["samples"] += row["samples"]
        total["percent"] += row["percent"]
    return list(sums.values())


def _sort_key(name: str, report: Report) -> Callable[[Line], Any]:
    events = [event["name"] for event in report["events"]]
    if name in report["by"]:
        return lambda line: _natural(name, next(iter(line.values()))[name])
    if name in events:
        return lambda line: -line[name]["percent"] if name in line else 0
    if name in _AMOUNTS:
        first = next((event["name"] for event in report["events"] if event["samples"]), "")
        return lambda line: -line[first][_AMOUNTS[name]] if first in line else 0
    choices = [*_AMOUNTS, *report["by"], *events]
    raise UsageError(
        f"cannot sort this report by {name!r}",
        hint=nearest(name, choices) or f"choose from {', '.join(choices)}, or add it to --by",
    )


def _natural(name: str, value: object) -> object:
    """Return a sort key in which numbers go by value, so that line 9 comes before line 10."""
    if name == "address":
        return len(str(value)), value
    parts = re.split(r"([0-9]{1,30})", "" if value is None else str(value))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
