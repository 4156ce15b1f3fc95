"""`report --by time` as text: a bar for each stretch of time, and a line for each gap."""

from collections import Counter
from itertools import pairwise
from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.render import table
from opanalysis.render.columns import align
from opanalysis.reports.timeline import Bar, describe_gaps, divide
from opanalysis.times import format_length, format_local, format_utc
from opcore.units import SECOND_NS

_MOST_LINES = 100
_BAR_WIDTH = 24
_GAPS = {
    "stopped": "sampling was stopped",
    "paused": "the counters were lent out",
    "crashed": "the daemon had died",
    None: "sampling was off",
}


def render(report: dict[str, Any], profile: Dataset) -> list[str]:
    """Return the lines. A bar is the first event's rate, so slices of any width compare."""
    events = [event["name"] for event in report["events"] if event["samples"]]
    timeline = divide(profile, _MOST_LINES)
    sums = _sums(report, timeline.bars)
    rates = [
        one[events[0], "events"] / max(timeline.sampled_ns(bar), SECOND_NS)
        for bar, one in zip(timeline.bars, sums, strict=True)
    ]
    # Under a symbol filter, the busiest application need not be one that the rows count.
    shows_app = "symbol" not in report["hidden"]
    titles = [title for event in events for title in (event if events[1:] else "samples", "%")]
    rows = [["time", "length", *titles, "rate", "busiest" * shows_app]]
    for bar, one, rate in zip(timeline.bars, sums, rates, strict=True):
        numbers = [(f"{one[e, 'samples']:,}", f"{one[e, 'percent']:.2f}") for e in events]
        rows.append(
            [
                format_local(bar.start_ns),
                format_length(bar.end_ns - bar.start_ns),
                *(number for pair in numbers for number in pair),
                "#" * max(round(_BAR_WIDTH * rate / (max(rates) or 1)), rate > 0),
                _busiest(bar, events[0]) if shows_app else "",
            ]
        )
    pauses = [(start, end, _GAPS[why]) for start, end, why in describe_gaps(profile, timeline)]
    pauses += [
        (before.end_ns, after.start_ns, "no samples")
        for before, after in pairwise(timeline.bars)
        if after.start_ns - before.end_ns >= SECOND_NS
        and not any(start < after.start_ns and end > before.end_ns for start, end, _ in pauses)
    ]
    rows += [[format_local(start), format_length(end - start)] for start, end, _ in pauses]
    rows = [row + [""] * (len(rows[0]) - len(row)) for row in rows]
    title, *aligned = align(rows, right=range(1, 2 + len(titles)))
    starts = [bar.start_ns for bar in timeline.bars] + [start for start, _, _ in pauses]
    remarks = [""] * len(timeline.bars) + [f"  -- {why} --" for _, _, why in pauses]
    lines = [
        line + remark for _, line, remark in sorted(zip(starts, aligned, remarks, strict=True))
    ]
    if any(len({series.start_ns for series in bar.series}) > 1 for bar in timeline.bars):
        lines += [
            "",
            "Lines add up several slices: narrow the span for more, or use --csv for all.",
        ]
    return [*table.header(report), "", title, *lines, *table.footer(report["hidden"], events)]


def _sums(report: dict[str, Any], bars: list[Bar]) -> list[Counter[tuple[str, str]]]:
    """Return, for each bar, the amounts of its rows by event."""
    sums: list[Counter[tuple[str, str]]] = [Counter() for _ in bars]
    of_time = {
        format_utc(start_ns): one
        for bar, one in zip(bars, sums, strict=True)
        for start_ns in {series.start_ns for series in bar.series}
    }
    for row in report["rows"]:
        for amount in ("samples", "events", "percent"):
            of_time[row["time"]][row["event"], amount] += row[amount]
    return sums


def _busiest(bar: Bar, event: str) -> str:
    apps: Counter[str] = Counter()
    for series in bar.series:
        if series.key.event == event:
            apps[series.key.application] += series.histogram.events
    if not apps.total():
        return ""
    ((app, events),) = apps.most_common(1)
    return f"{app} {events / apps.total():.0%}"
