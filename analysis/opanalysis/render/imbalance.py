"""The imbalance report as text."""

from opanalysis.render import table
from opanalysis.render.columns import align
from opanalysis.reports.rows import Row
from opcore.model.events import is_clock
from opcore.text import printable
from opcore.units import SECOND_NS

_NUMBERS = ("min", "mean", "max", "excess")


def render(report: table.Report, *, full_names: bool = False) -> list[str]:
    if not report["total"]:
        return table.render(report)
    lines = table.header(report)
    across, names = report["across"], [name for name in report["by"] if name != "event"]
    images = table.image_labels(report["rows"], short=bool(names[1:])) if "image" in names else {}

    def labels(row: Row) -> list[str]:
        return [
            images[row[name], row["build"]]
            if name == "image"
            else table.cell(row, name, full_names)
            for name in names
        ]

    for whole in report["wholes"]:
        event = whole["event"]
        amount = f"Seconds of {event}" if is_clock(event) else f"Counts of {event}"
        amount += ", with callees," if report["inclusive"] else ""
        rows = [
            ["%", *_NUMBERS, "outlier", *names],
            _numbers(whole, report) + [("(all)" if i == 0 else "") for i in range(len(names))],
            *(_numbers(r, report) + labels(r) for r in report["rows"] if r["event"] == event),
        ]
        title = f"{amount} for each of {whole['units']:,} {across}s"
        title += printable(f" of {report['program']}:") if across == "thread" else ":"
        lines += ["", title, *align(rows, right=range(1 + len(_NUMBERS)))]
    lines += ["", "The excess is max - mean. An outlier with * is beyond sampling noise."]
    return lines + table.footer(report["hidden"], [whole["event"] for whole in report["wholes"]])


def _numbers(row: Row, report: table.Report) -> list[str]:
    is_time = is_clock(row["event"])
    amounts = (f"{row[n] / SECOND_NS:,.3f}" if is_time else f"{row[n]:,.0f}" for n in _NUMBERS)
    return [f"{row['percent']:.2f}", *amounts, _outlier(row, report)]


def _outlier(row: Row, report: table.Report) -> str:
    if row["outlier"] is None:
        return "-"
    name = str(row["outlier"])
    if report["across"] == "rank":
        name = f"rank {name}"
    elif report["across"] == "thread":
        name = f"thread {name}" + (f" ({row['outlier_name']})" if row["outlier_name"] else "")
        name += "" if row["outlier_rank"] is None else f" of rank {row['outlier_rank']}"
    name += f" on {row['outlier_host']}" if "hosts" in report and row.get("outlier_host") else ""
    is_high = row["outlier"] == row["max_at"]
    if row["min_at"] == row["max_at"]:  # Threads of two hosts may have one id.
        is_high = row["max"] - row["mean"] >= row["mean"] - row["min"]
    side = "high" if is_high else "low"
    return f"{name} {side}{' *' if row['is_significant'] else ''}"
