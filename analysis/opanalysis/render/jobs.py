"""A listing of jobs, or of their sums, as text."""

from opanalysis.render.columns import align
from opanalysis.render.quantities import format_elapsed
from opanalysis.reports.rows import Row
from opanalysis.times import format_local

_SHARES = "used %", "useful %", "wasted core-h"


def render_jobs(rows: list[Row]) -> list[str]:
    """The columns of the verdict are left out if no job has one."""
    has_verdicts = any(row["elapsed_seconds"] is not None for row in rows)
    has_clusters = len({row["cluster"] for row in rows}) > 1
    verdict = ["elapsed", "CPUs", *_SHARES, "finding"] * has_verdicts
    titles = ["job", "user", "from", "to", "CPU time", "hosts", *verdict]
    table = [[*titles, "%", "top application", "store"]]
    for row in rows:
        elapsed = row["elapsed_seconds"]
        judged = [
            "-" if elapsed is None else format_elapsed(elapsed),
            _number(row["cpus"]),
            *_shares(row),
            ", ".join(filter(None, (row["finding"], row["oom_kills"] and "OOM kill"))) or "-",
        ]
        table.append(
            [
                row["job"] + (f"@{row['cluster']}" if has_clusters and row["cluster"] else ""),
                row["user"],
                format_local(row["start"]),
                "running" if row["is_running"] else format_local(row["end"]),
                _cpu_time(row["cpu_seconds"]),
                str(len(row["hosts"])),
                *judged * has_verdicts,
                _number(row["app_percent"]),
                row["app"] or "-",
                row["store"],
            ]
        )
    return align(table, right={*range(4, 11 if has_verdicts else 6), len(titles)})


def render_sums(rows: list[Row], by: str) -> list[str]:
    table = [["jobs", "CPU time", "allocated core-h", *_SHARES, by]]
    for row in rows:
        times = _cpu_time(row["cpu_seconds"]), _hours(row["allocated_seconds"])
        table.append([f"{row['jobs']:,}", *times, *_shares(row), row[by] or "(none)"])
    return align(table, right=range(6))


def _shares(row: Row) -> list[str]:
    percents = _number(row["used_percent"]), _number(row["useful_percent"])
    return [*percents, _hours(row["wasted_seconds"])]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _hours(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds / 3600:,.{4 if seconds < 36 else 2}f}"


def _cpu_time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
