"""A report as text: a header, then the rows, with several events side by side."""

import os
from collections import defaultdict

from opanalysis.dimensions import detail_of
from opanalysis.frames import function_without_line, unknown_line
from opanalysis.render.columns import align
from opanalysis.render.header import header
from opanalysis.reports.rows import Report, Row, name_columns
from opanalysis.reports.view import has_inclusive, lines_of, metric_columns
from opanalysis.symbols.demangle import shorten
from opanalysis.times import format_local
from opcore.metrics import format_metric
from opcore.text import printable, several

__all__ = [
    "Report",
    "cell",
    "footer",
    "header",
    "image_labels",
    "render",
    "shown_columns",
]


_HIDERS = {
    "symbol": "The symbol filter",
    "threshold": "--threshold",
    "limit": "--limit",
    "depth": "--depth",
}


def render(report: Report, *, full_names: bool = False) -> list[str]:
    lines = [*header(report), ""]
    if not report["total"]:
        return [*lines, printable(f"There are 0 samples: {report['why_empty']}.")]
    events = [event["name"] for event in report["events"] if event["samples"]]
    if not report["rows"] and list(report["hidden"]) == ["symbol"]:
        cure = "`opctl report -l` lists those with samples, and a glob such as '*part*' finds more"
        return [*lines, f"No function passes the symbol filter: {cure}."]
    names = shown_columns(report)
    is_short = bool(detail_of(names))
    images = image_labels(report["rows"], short=is_short) if "image" in names else {}
    # The title of each pair of columns, and the prefix of its keys.
    costs = {"self": "", "inclusive": "inclusive_"} if has_inclusive(report) else {"": ""}
    titles = [
        title
        for event in events
        for cost in costs
        for title in (f"{event if events[1:] else ''} {cost}".strip() or "samples", "%")
    ]
    grouped = lines_of(report)
    columns = [
        [format(line[event][key] if event in line else 0, form) for line in grouped]
        for event in events
        for prefix in costs.values()
        for key, form in ((f"{prefix}samples", ","), (f"{prefix}percent", ".2f"))
    ]
    for event, metric in metric_columns(report):
        titles.append(metric + "".join(event.partition(":")[1:]))
        values = (line.get(event, {}).get("metrics", {}).get(metric) for line in grouped)
        columns.append(["-" if value is None else format_metric(metric, value) for value in values])
    rows = [next(iter(line.values())) for line in grouped]
    for name in names:
        if name == "image":
            columns.append([images[row[name], row["build"]] for row in rows])
        else:
            columns.append([cell(row, name, full_names) for row in rows])
    table = [titles + names, *zip(*columns, strict=True)]
    return lines + align(table, right=range(len(titles))) + footer(report["hidden"], events)


def shown_columns(report: Report) -> list[str]:
    """Return the dimensions of the rows, each followed by its name if any row has one."""
    names, beside = [], name_columns(report["by"])
    for name in report["by"]:
        names += [name] * (name != "event")
        if name in beside and any(row.get(beside[name]) for row in report["rows"]):
            names.append(beside[name])
    return names


def image_labels(rows: list[Row], *, short: bool) -> dict[tuple[str, str | None], str]:
    """Return the shortest label that tells each image and build from the others."""
    images = {(row["image"], row["build"]) for row in rows}
    paths_by_name, builds_by_path = defaultdict(set), defaultdict(set)
    for path, build in images:
        paths_by_name[os.path.basename(path)].add(path)
        builds_by_path[path].add(build)
    labels = {}
    for path, build in images:
        name = os.path.basename(path)
        label = name if short and len(paths_by_name[name]) == 1 else path
        if len(builds_by_path[path]) > 1:
            label += f" (build {(build or '').rpartition(':')[2][:8] or 'unknown'})"
        labels[path, build] = label
    return labels


def cell(row: Row, name: str, full_names: bool) -> str:
    value = row[name]
    if value is None:
        return "-"
    if name in ("symbol", "inlined") and not full_names:
        return shorten(value)
    if name == "line" and not full_names and (function := function_without_line(value)):
        return unknown_line(shorten(function))
    return format_local(value) if name == "time" else str(value)


def footer(hidden: dict[str, list[Row]], events: list[str], noun: str = "row") -> list[str]:
    lines = []
    for option, parts in hidden.items():
        for part in parts:
            rows = f" in {several(part['rows'], noun)}" if "rows" in part else ""
            event = f" of {part['event']}" if events[1:] else ""
            amount = f"{several(part['samples'], 'sample')}{rows} ({part['percent']:.2f}%{event})"
            if "rows" in part and not part["samples"]:
                amount = f"{several(part['rows'], noun)}{event} with no self cost"
            lines.append(printable(f"{_HIDERS[option]} hid {amount}."))
    return ["", *lines, "Percentages are shares of all selected samples."] if lines else []
