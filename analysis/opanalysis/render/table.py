"""A report as text: a header, then the rows, with several events side by side."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from opanalysis.profile import Row
from opanalysis.render.columns import align
from opanalysis.times import format_local
from opcore.text import describe_event, describe_reasons, printable

Report = dict[str, Any]


def render(report: Report) -> list[str]:
    lines = [*header(report), ""]
    if not report["total"]:
        return [*lines, printable(f"There are 0 samples: {report['why_empty']}.")]
    events = [event["name"] for event in report["events"] if event["samples"]]
    names = [name for name in report["by"] if name != "event"]
    images = image_labels(report["rows"], short="symbol" in names) if "image" in names else {}
    counts: dict[tuple[str, ...], dict[str, Row]] = defaultdict(dict)
    for row in report["rows"]:
        counts[tuple(_cell(row, name, images) for name in names)][row["event"]] = row
    titles = [title for event in events for title in (event if events[1:] else "samples", "%")]
    table = [titles + names]
    for label, rows in counts.items():
        numbers = [number for event in events for number in _numbers(rows.get(event))]
        table.append([*numbers, *label])
    return lines + align(table, right=range(len(titles)))


def header(report: Report) -> list[str]:
    return [f"{label + ':':<10}{printable(text)}" for label, text in _facts(report)]


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    for event in report["events"]:
        yield "Event", describe_event(event)
    if span := report["span"]:
        yield "Span", f"{format_local(span['start'])} to {format_local(span['end'])}"
    accounting = report["accounting"]
    fates = (f"{accounting[fate]:,} {fate}" for fate in ("stored", "filtered", "dropped", "lost"))
    shown = f"{report['total']:,} selected of " if report["total"] != accounting["stored"] else ""
    yield "Samples", shown + ", ".join(fates)
    for label, text in describe_reasons(accounting):
        yield label.capitalize(), text


def image_labels(rows: list[Row], *, short: bool) -> dict[tuple[str, str | None], str]:
    """What to call each image and build: no more than tells it from the others."""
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
            label += f" (build {build.rpartition(':')[2][:8] if build else 'unknown'})"
        labels[path, build] = label
    return labels


def _cell(row: Row, name: str, images: dict[tuple[str, str | None], str]) -> str:
    if name == "image":
        return images[row["image"], row["build"]]
    if name == "time":
        return format_local(row["time"])
    return "-" if row[name] is None else str(row[name])


def _numbers(row: Row | None) -> tuple[str, str]:
    return (f"{row['samples']:,}", f"{row['percent']:.2f}") if row else ("0", "0.00")
