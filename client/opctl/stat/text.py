"""Lays out counts as text."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from opcore.metrics import describe_metrics
from opcore.model.events import describe_amount, is_clock
from opcore.text import printable
from opcore.units import SECOND_NS


def lines_of(counts: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines of one set of counts. An interval's lines each begin with its `time`."""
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


def _value_of(row: Mapping[str, Any]) -> str:
    if row["value"] is None:
        return "not counted"
    if is_clock(row["event"]):
        return describe_amount(row["value"] / 1e6, "ms")
    return describe_amount(row["value"], row.get("unit"))


def _remarks_on(row: Mapping[str, Any], seconds: float) -> Iterator[str]:
    if row["value"] is None:
        yield "it never got a hardware counter"
        return
    if is_clock(row["event"]) and seconds:
        yield f"{row['value'] / SECOND_NS / seconds:.2f} CPUs"
    yield from describe_metrics(row["metrics"])
    if row["scaled"]:
        yield f"scaled from {row['running']:.1%} of the time"
