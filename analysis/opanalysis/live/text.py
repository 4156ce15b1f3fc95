"""Lays out a frame as lines, which are safe for a terminal."""

import os
from typing import NamedTuple

from opanalysis.live.activity import COLUMNS, Row
from opanalysis.live.view import COUNTERS, Frame
from opanalysis.render.columns import align
from opcore.metrics import describe_metrics
from opcore.text import describe_event, printable
from opcore.units import SECOND_NS

_STOPPED = "The daemon is stopped; `opctl start` resumes."
_PAUSED = "The counters are lent out; `opctl status` says to whom."
_CLOCKS = "cpu-clock", "task-clock"


class Page(NamedTuple):
    """`table` begins with its heading, unless it is empty."""

    summary: list[str]
    table: list[str]


def page_of(frame: Frame, limit: int | None = None, first: int = 0) -> Page:
    """With at most `limit` rows, from the `first` on."""
    rows = frame["rows"][first:][:limit]
    if frame["by"] == COUNTERS:
        summary = ["Live totals"]
        table = _counters(rows)
    else:
        summary = [f"{frame['samples']:,} samples in {frame['seconds']:.1f} s, by {frame['by']}"]
        summary.append(printable(describe_event(frame["event"])))
        table = _samples(frame, rows)
    if frame["state"] != "running":
        summary.append(_PAUSED if frame["state"] == "paused" else _STOPPED)
    elif not rows and frame.get("seconds") != 0:
        summary.append("Nothing has run that passes the filters and that you may see.")
    return Page(summary, table if rows else [])


def _samples(frame: Frame, rows: list[Row]) -> list[str]:
    is_clock = frame["event"]["name"].partition(":")[0] in _CLOCKS
    names = COLUMNS[frame["by"]]
    cells = [["share", "samples", "CPUs" if is_clock else "events/s", *names]]
    for row in rows:
        rate = row["events"] / frame["seconds"]
        cells.append(
            [
                f"{row['percent']:.1f}%",
                f"{row['samples']:,}",
                f"{rate / SECOND_NS:.2f}" if is_clock else f"{rate:,.0f}",
                # Beside a symbol there is no room for folders.
                *(row[name] if name == frame["by"] else _short(row[name]) for name in names),
            ]
        )
    return align(cells, right=range(3))


def _short(path: str) -> str:
    return path if path.startswith("[") else os.path.basename(path)


def _counters(rows: list[Row]) -> list[str]:
    cells = [["value", "event", "app", ""]]
    for row in rows:
        value = "not counted" if row["value"] is None else f"{row['value']:,}"
        remarks = describe_metrics(row["metrics"])
        cells.append([value, row["event"], _subject_of(row), ", ".join(remarks + _doubts(row))])
    return align(cells, right=[0])


def _subject_of(row: Row) -> str:
    return str(row["app"] or (f"cgroup {row['cgroup']}" if row.get("cgroup") else "[all]"))


def _doubts(row: Row) -> list[str]:
    if row.get("source") == "sampling":
        return ["estimate"]
    if row.get("scaled"):
        return ["scaled"]
    return [] if row["exact"] else ["at least"]
