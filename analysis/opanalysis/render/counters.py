"""Live counters as text."""

from datetime import datetime
from typing import Any

from opanalysis.render.columns import align
from opcore.metrics import describe_metrics
from opcore.model.events import describe_amount, is_clock


def render(reply: dict[str, Any], *, with_time: bool) -> list[str]:
    rows = reply["rows"]
    lines = [f"\n{datetime.fromtimestamp(reply['time']):%H:%M:%S.%f}"[:-3]] if with_time else []
    if not rows:
        cure = reply["note"] if reply["state"] == "running" else f"the daemon is {reply['state']}"
        cure = cure or "`opctl status` shows the filters"
        return [*lines, f"Nothing that was asked for has been counted so far: {cure}."]
    table = [["value", "event", "since", "of", ""]]
    table += [
        [_value(row), row["event"], _since(row), _subject(row), _remarks(row)] for row in rows
    ]
    return lines + align(table, right={0})


def _value(row: dict[str, Any]) -> str:
    if row["value"] is None:
        return "not counted"
    is_estimate = row["source"] == "sampling" or row["scaled"]
    unit = "ns" if is_clock(row["event"]) else row.get("unit")
    return ("~" if is_estimate else "") + describe_amount(row["value"], unit)


def _since(row: dict[str, Any]) -> str:
    since = datetime.fromtimestamp(row["since"])
    return f"{since:%H:%M:%S}" if since.date() == datetime.now().date() else f"{since:%F %H:%M}"


def _subject(row: dict[str, Any]) -> str:
    if row["app"] is None:
        cpus = f"CPUs {','.join(map(str, row['cpus']))}" if row["cpus"] else "all CPUs"
        return f"cgroup {row['cgroup']} on {cpus}" if row["cgroup"] else cpus
    details = ", ".join(f"{name} {row[name]}" for name in ("job", "pid") if name in row)
    return f"{row['app']} ({details})" if details else str(row["app"])


def _remarks(row: dict[str, Any]) -> str:
    remarks = describe_metrics(row["metrics"])
    if row["source"] == "sampling":
        remarks.append(f"estimated from {row['samples']:,} samples")
    if row.get("scaled"):
        remarks.append(f"scaled from {row['running']:.0%} of the time")
    if row.get("missed"):
        remarks.append(
            f"{row['missed']:,} of {row['missed'] + row['processes']:,} processes missed"
        )
    if row["source"] == "counting" and not row["scaled"]:
        remarks.append("exact" if row["exact"] else "at least")
    return "; ".join(remarks)
