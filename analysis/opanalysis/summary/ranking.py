"""Orders the rows of a listing of jobs, and sums them."""

from collections import defaultdict
from collections.abc import Iterable

from opanalysis.category_rules import CATEGORIES
from opanalysis.reports.rows import Row
from opanalysis.summary.findings import THRESHOLDS
from opanalysis.summary.verdict import USEFUL

# The key of each order. All but `start` put the largest first, and last what is not known.
ORDERS = {
    "wasted": "wasted_seconds",
    "cpu": "cpu_seconds",
    "elapsed": "elapsed_seconds",
    "start": "start",
}
GROUPINGS = ("user", "app", "finding")


def ordered(rows: Iterable[Row], order: str) -> list[Row]:
    def by_start(row: Row) -> tuple[str, int, str]:
        job = row.get("job_id", "")
        return row["start"], len(job), job

    key, listed = ORDERS[order], sorted(rows, key=by_start)
    if order != "start":
        listed.sort(key=lambda row: (row[key] is None, -(row[key] or 0)))
    return listed


def grouped(rows: Iterable[Row], by: str) -> list[Row]:
    """Sum the jobs by `user`, by top `app` or by largest `finding`."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row[by]].append(row)
    return [{by: value} | total(listed) for value, listed in groups.items()]


def total(rows: list[Row]) -> Row:
    """Sum some jobs. All but `jobs` and `cpu_seconds` are of those whose allocation is known."""
    judged = [row for row in rows if row["wasted_seconds"] is not None]
    seconds = dict.fromkeys((*CATEGORIES, "idle"), 0.0)
    findings = dict.fromkeys(THRESHOLDS, 0.0)
    for row in judged:
        for name, amount in row["seconds"].items():
            seconds[name] += amount
        for kind, amount in row["findings"].items():
            findings[kind] += amount
    whole = sum(seconds.values())
    return {
        "jobs": len(rows),
        "start": min((row["start"] for row in rows), default=None),
        "cpu_seconds": sum(row["cpu_seconds"] or 0 for row in rows),
        "elapsed_seconds": sum(row["elapsed_seconds"] for row in judged) if judged else None,
        "allocated_seconds": whole if judged else None,
        "used_percent": 100 * (1 - seconds["idle"] / whole) if whole else None,
        "useful_percent": 100 * sum(seconds[name] for name in USEFUL) / whole if whole else None,
        "wasted_seconds": sum(row["wasted_seconds"] for row in judged) if judged else None,
        "seconds": seconds,
        "findings": findings,
    }
