"""Divides a profile's time into the timeline's bars, and finds where sampling was off."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from opanalysis.dataset import Dataset
from opanalysis.series import Series
from opcore.units import SECOND_NS

MOST_BARS = 240
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
# In seconds. Below the first, each time slice is a bar.
_WIDTHS = (
    *(1, 2, 5, 10, 30),
    *(count * _MINUTE for count in (1, 2, 5, 10, 30)),
    *(count * _HOUR for count in (1, 2, 6, 12)),
    *(_DAY << doublings for doublings in range(20)),
)

Interval = tuple[int, int]


class Bar(NamedTuple):
    """Some whole time slices, clipped to when sampling was on. Bars never overlap."""

    start_ns: int
    end_ns: int
    series: list[Series]


class Timeline(NamedTuple):
    bars: list[Bar]
    gaps: list[Interval]

    def sampled_ns(self, bar: Bar) -> int:
        off = _within(self.gaps, (bar.start_ns, bar.end_ns))
        return bar.end_ns - bar.start_ns - sum(end - start for start, end in off)


def divide(profile: Dataset, most_bars: int = MOST_BARS) -> Timeline:
    # Slices differ in length, among hosts and with age, and none can be split.
    slices = _union({_slice(series) for series in profile.series})
    spans = [(span.start_ns, span.end_ns) for span in profile.coverage.spans]
    on = _union(span for span in spans if span[0] < span[1])
    # Samples prove that sampling was on, whatever a damaged journal says.
    on = _union([*on, *(one for one in slices if not _within(on, one))])
    on = _within(on, (slices[0][0], slices[-1][1]))
    bars = []
    groups = _grouped(slices, sum(end - start for start, end in on), most_bars)
    for group in groups:
        inside = _within(on, group)
        bars.append(Bar(inside[0][0], inside[-1][1], []))
    starts = [start for start, _ in groups]
    for series in profile.series:
        bars[bisect_right(starts, series.start_ns) - 1].series.append(series)
    gaps = [(before[1], after[0]) for before, after in pairwise(on)]
    return Timeline(bars, [(start, end) for start, end in gaps if start < end])


def describe_gaps(profile: Dataset, timeline: Timeline) -> list[tuple[int, int, str | None]]:
    """Return each gap of a second or more with its cause: `stopped`, `paused` or `crashed`."""
    spans = sorted(profile.coverage.spans, key=lambda span: span.end_ns)
    described = []
    for start_ns, end_ns in timeline.gaps:
        if end_ns - start_ns >= SECOND_NS:
            index = bisect_left(spans, start_ns, key=lambda span: span.end_ns)
            is_known = index < len(spans) and spans[index].end_ns == start_ns
            described.append((start_ns, end_ns, spans[index].ending if is_known else None))
    return described


def _slice(series: Series) -> Interval:
    return series.start_ns, series.start_ns + max(series.duration_ns, 1)


def _union(intervals: Iterable[Interval]) -> list[Interval]:
    """Return the merged intervals in order. Those that merely touch stay apart."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _within(union: list[Interval], bounds: Interval) -> list[Interval]:
    low, high = bounds
    parts = []
    for index in range(bisect_right(union, low, key=lambda interval: interval[1]), len(union)):
        start, end = union[index]
        if start >= high:
            break
        parts.append((max(start, low), min(end, high)))
    return parts


def _grouped(slices: list[Interval], sampled_ns: int, most_bars: int) -> list[Interval]:
    """Group slices by round stretches of time, of the shortest width that gives few bars."""
    if len(slices) <= most_bars:
        return slices
    for width_ns in (seconds * SECOND_NS for seconds in _WIDTHS):
        if width_ns * most_bars < sampled_ns:
            continue
        groups: dict[int, Interval] = {}
        for start, end in slices:
            first, _ = groups.get(start // width_ns, (start, end))
            groups[start // width_ns] = first, end
        if len(groups) <= most_bars:
            return list(groups.values())
    return [(slices[0][0], slices[-1][1])]
