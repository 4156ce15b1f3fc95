"""Gives the rows of a table their IPC and miss rates, where the samples support them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from opanalysis.dataset import Dataset
from opanalysis.reports.rows import Row
from opcore.metrics import ratios_among
from opcore.units import SECOND_NS

# With this many of each event, the standard error of a ratio is at most 14% of it.
MIN_SAMPLES = 100
# The part of the time for which an event may have lacked a counter, with nothing standing in.
_MOST_OFF_COUNTER = 0.05


def add_ratios(profile: Dataset, rows: Iterable[tuple[Hashable, Row]]) -> list[str]:
    """Add `metrics` to each row of a numerator's event, and return any warnings.

    Each row comes with what it shares with the rows of the other events. Ratios are of self cost.
    """
    usable, warnings = [], []
    for numerator, metric, denominator in ratios_among(tuple(profile.sampled_events())):
        if obstacle := obstacle_to(profile, numerator, denominator):
            warnings.append(f"there is no ratio of {numerator} to {denominator}: {obstacle}")
        else:
            usable.append((numerator, metric, denominator))
    lines: dict[Hashable, dict[str, Row]] = defaultdict(dict)
    for place, row in rows if usable else ():
        lines[place][row["event"]] = row
        row["metrics"] = {}
    for line in lines.values():
        for numerator, metric, denominator in usable:
            pair = [line[event] for event in (numerator, denominator) if event in line]
            if pair[1:] and all(row["samples"] >= MIN_SAMPLES and row["events"] for row in pair):
                pair[0]["metrics"][metric] = pair[0]["events"] / pair[1]["events"]
    return warnings


def obstacle_to(profile: Dataset, *pair: str) -> str | None:
    """Return why the two events' costs are not of the same time, if they are not."""
    is_grouped = True
    for span in profile.coverage.spans:
        groups = [event.get("group") for event in span.on.plain_events() if event["name"] in pair]
        if len(groups) == 1:
            return "one was sampled for a time without the other; narrow --since and --until"
        is_grouped &= not groups or groups[0] == groups[1] is not None
    counters = profile.coverage.counters
    start_ns, end_ns = profile.span_ns()
    off_ns = counters["off_counter_ms"] * SECOND_NS // 1000
    is_starved = counters["starved_flushes"] or off_ns > _MOST_OFF_COUNTER * (end_ns - start_ns)
    if is_starved and not is_grouped:
        return f"an event was left without a counter; sample the group '{{{pair[1]},{pair[0]}}}'"
    return None
