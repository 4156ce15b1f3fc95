"""Trees, and the callers and callees of functions, as text."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from opanalysis.dimensions import FrameDimension, of_scope
from opanalysis.frames import function_without_line
from opanalysis.render.columns import align
from opanalysis.render.table import (
    Report,
    cell,
    footer,
    header,
    image_labels,
    render,
    shown_columns,
)
from opanalysis.reports.rows import Row
from opanalysis.reports.tree import BOTTOM_UP
from opcore.text import printable


class Strokes(NamedTuple):
    """What comes before a branch and before the last one, and what runs on below each."""

    fork: str
    last: str
    past_fork: str
    past_last: str = "   "


BOXES = Strokes("├─ ", "└─ ", "│  ")
ASCII = Strokes("+- ", "`- ", "|  ")


def render_tree(report: Report, *, full_names: bool = False, strokes: Strokes = BOXES) -> list[str]:
    if not report["total"]:
        return render(report)
    is_bottom_up, has_symbols = report["tree"] == BOTTOM_UP, "symbol" in report["by"]
    images = image_labels(report["rows"], short=True)
    events = [event["name"] for event in report["events"] if event["samples"]]
    of_frame = of_scope(FrameDimension)
    shared = ["event"] * bool(events[1:]) + [n for n in shown_columns(report) if n not in of_frame]
    places = [name for name in report["by"] if name in of_frame and name not in ("image", "symbol")]
    titles = ["samples", "%"] if is_bottom_up else ["inclusive", "%", "self", "%"]
    numbers = range(len(titles))
    what = "function" if has_symbols else "image"
    titles += ["image"] * has_symbols
    titles.append(f"{what}, then its {'callers' if is_bottom_up else 'callees'}")
    lines = header(report)
    for values, part in groupby(report["rows"], lambda row: [cell(row, n, True) for n in shared]):
        rows = list(part)
        table = [titles]
        for row, branch in zip(rows, _branches(rows, strokes), strict=True):
            if row["depth"] == 0 and table[1:]:
                table.append([""] * len(titles))
            costs = _cost(row) if is_bottom_up else _cost(row, "inclusive_") + _cost(row)
            image = images[row["image"], row["build"]]
            names = (
                [image, branch + _name(row, full_names, places)]
                if has_symbols
                else [branch + image]
            )
            table.append(costs + names)
        title = ", ".join(f"{name} {value}" for name, value in zip(shared, values, strict=True))
        lines += ["", *([printable(f"{title}:")] if title else []), *align(table, numbers)]
    return lines + footer(report["hidden"], events, noun="branch")


def render_calls(report: Report, *, full_names: bool = False) -> list[str]:
    if not report["total"]:
        return render(report)
    rows = report["rows"]
    images = image_labels(
        [r for row in rows for r in (row, *row["callers"], *row["callees"])], short=True
    )
    events = [event["name"] for event in report["events"] if event["samples"]]

    def line(label: str, row: Row, prefix: str = "") -> list[str]:
        image = images[row["image"], row["build"]]
        return [label, *_cost(row, prefix), image, _name(row, full_names)]

    lines = header(report)
    for row in rows:
        table = [["", row["event"] if events[1:] else "samples", "%", "image", "function"]]
        table += [line("" if n else "called by", call) for n, call in enumerate(row["callers"])]
        if row["inclusive_samples"] is not None:
            table.append(line("inclusive", row, "inclusive_"))
        table.append(line("self", row))
        table += [line("" if n else "calls", call) for n, call in enumerate(row["callees"])]
        lines += ["", *align(table, right=(1, 2))]
    # A sample may be in several of the hidden calls, so their sums would mislead.
    return lines + [
        text
        for option, parts in report["hidden"].items()
        for text in ("", f"Calls that --{option} hid: {sum(part['rows'] for part in parts):,}.")
    ]


def _cost(row: Row, prefix: str = "") -> list[str]:
    samples = row[f"{prefix}samples"]
    return [f"{samples:,}", f"{row[f'{prefix}percent']:.2f}"] if samples else ["", ""]


def _name(row: Row, full_names: bool, places: Sequence[str] = ()) -> str:
    words = [cell(row, "symbol", full_names)]
    words += [f"({mark})" for mark in ("inlined", "recursive") if row.get(f"is_{mark}")]
    if (line := row.get("line")) and function_without_line(line) is None:
        words.append(f"at {line if full_names else os.path.basename(line)}")
    words += [str(row[name]) for name in places if name != "line" and row[name] is not None]
    return " ".join(words)


def _branches(rows: list[Row], strokes: Strokes) -> Iterator[str]:
    """Yield what to draw before each row. Only forks indent, so deep stacks fit the screen."""
    has_next = [False] * len(rows)
    has_previous = [False] * len(rows)
    path: list[int] = []
    for index, row in enumerate(rows):
        if 0 < row["depth"] < len(path):
            has_next[path[row["depth"]]] = has_previous[index] = True
        path[row["depth"] :] = [index]
    margins = [""]
    for index, row in enumerate(rows):
        margin = margins[row["depth"]]
        if has_next[index]:
            own, below = strokes.fork, strokes.past_fork
        elif has_previous[index]:
            own, below = strokes.last, strokes.past_last
        else:
            own = below = ""
        margins[row["depth"] + 1 :] = [margin + below]
        yield margin + own
