"""Lays out counts for a person."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from opcore.metrics import describe_metrics
from opcore.text import printable
from opcore.units import SECOND_NS

_CLOCKS = "task-clock", "cpu-clock"


def lines_of(counts: Mapping[str, Any]) -> Iterator[str]:
    """Those of an interval, which have a `time`, each begin with that."""
    seconds = counts["seconds"]
    margin = f"{counts['time']:10.3f}" if "time" in counts else ""
    width = max(len(row["event"]) for row in counts["rows"])
    for title, rows in itertools.groupby(counts["rows"], _title_of):
        yield printable(f"{margin}  {title}" if margin else title)
        for row in rows:
            remarks = ", ".join(_remarks_on(row, seconds))
            line = f"{margin}{_value_of(row):>20}  {row['event']:<{width}}  {remarks}"
            yield printable(line.rstrip())
    if not margin:
        yield f"{seconds:>18.3f} s  elapsed"


def _title_of(row: Mapping[str, Any]) -> str:
    return f"{row['app']} (pid {row['pid']})" if "pid" in row else str(row["app"])


def _is_clock(row: Mapping[str, Any]) -> bool:
    return row["event"].partition(":")[0] in _CLOCKS


def _value_of(row: Mapping[str, Any]) -> str:
    if row["value"] is None:
        return "not counted"
    return f"{row['value'] / 1e6:,.2f} ms" if _is_clock(row) else f"{row['value']:,}"


def _remarks_on(row: Mapping[str, Any], seconds: float) -> Iterator[str]:
    if row["value"] is None:
        yield "it never got a hardware counter"
        return
    if _is_clock(row) and seconds:
        yield f"{row['value'] / SECOND_NS / seconds:.2f} CPUs"
    yield from describe_metrics(row["metrics"])
    if row["scaled"]:
        yield f"scaled from {row['running']:.1%} of the time"
