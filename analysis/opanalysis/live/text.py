"""Lays out an update as lines, which are safe for a terminal."""

import os
from typing import NamedTuple

from opanalysis.live.activity import COLUMNS
from opanalysis.live.view import COUNTERS, Update
from opanalysis.render.columns import align
from opanalysis.reports.rows import Row
from opcore.metrics import describe_metrics
from opcore.model.events import is_clock
from opcore.text import describe_event, printable
from opcore.units import SECOND_NS

_STOPPED = "The daemon is stopped; `opctl start` resumes."
_PAUSED = "The counters are lent out; `opctl status` says to whom."


class Page(NamedTuple):
    """The lines of one update. `table` begins with its heading, unless it is empty."""

    summary: list[str]
    table: list[str]


def page_of(update: Update, limit: int | None = None, first: int = 0) -> Page:
    """Return the page, with at most `limit` rows, from the `first` on."""
    rows = update["rows"][first:][:limit]
    if update["by"] == COUNTERS:
        summary = ["Live totals"]
        table = _counters(rows)
    else:
        summary = [f"{update['samples']:,} samples in {update['seconds']:.1f} s, by {update['by']}"]
        summary.append(printable(describe_event(update["event"])))
        table = _samples(update, rows)
    if update["state"] != "running":
        summary.append(_PAUSED if update["state"] == "paused" else _STOPPED)
    elif not rows and update.get("seconds") != 0:
        summary.append("Nothing has run that passes the filters and that you may see.")
    return Page(summary, table if rows else [])


def _samples(update: Update, rows: list[Row]) -> list[str]:
    is_time = is_clock(update["event"]["name"])
    names = COLUMNS[update["by"]]
    cells = [["share", "samples", "CPUs" if is_time else "events/s", *names]]
    for row in rows:
        rate = row["events"] / update["seconds"]
        cells.append(
            [
                f"{row['percent']:.1f}%",
                f"{row['samples']:,}",
                f"{rate / SECOND_NS:.2f}" if is_time else f"{rate:,.0f}",
                # Beside a symbol there is no room for folders.
                *(
                    row[name] if name == update["by"] else os.path.basename(row[name])
                    for name in names
                ),
            ]
        )
    return align(cells, right=range(3))


def _counters(rows: list[Row]) -> list[str]:
    cells = [["value", "event", "app", ""]]
    for row in rows:
        value = "not counted" if row["value"] is None else f"{row['value']:,}"
        remarks = describe_metrics(row["metrics"])
        cells.append([value, row["event"], _subject_of(row), ", ".join(remarks + _caveats(row))])
    return align(cells, right=[0])


def _subject_of(row: Row) -> str:
    return str(row["app"] or (f"cgroup {row['cgroup']}" if row.get("cgroup") else "[all]"))


def _caveats(row: Row) -> list[str]:
    if row.get("source") == "sampling":
        return ["estimate"]
    if row.get("scaled"):
        return ["scaled"]
    return [] if row["exact"] else ["at least"]
