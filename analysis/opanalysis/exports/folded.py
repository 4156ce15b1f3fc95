"""Folded stacks, as speedscope and FlameGraph read them: `main;solve;dgemm_ 450`."""

import re
from array import array
from collections import Counter
from typing import BinaryIO

from opanalysis.aggregate import CallTree, Detail, FrameTable
from opanalysis.dataset import Dataset
from opanalysis.exports.options import Options, first_event
from opanalysis.reports.diff.sampling import quantity_of
from opcore.store.journal import Span
from opcore.text import printable

# FlameGraph takes a stack's last word for a second count, if that is a number.
_LAST_NUMBER = re.compile(r" (?=[0-9]+(?:\.[0-9]*)?$)")


def write(profile: Dataset, file: BinaryIO, options: Options) -> None:
    """Write a line for each stack. With a baseline, each line has two counts, the older first."""
    event = first_event(profile, options)
    sides = [options.baseline, profile] if options.baseline else [profile]
    by_events = not _has_one_rate(sides, event)
    names: dict[str, int] = {}
    columns = [_fold(side, event, by_events, options.inline, names) for side in sides]
    listed = list(names)
    for stack in _in_order(set().union(*columns), listed):
        frames = ";".join(map(listed.__getitem__, array("I", stack)))
        file.write(f"{frames} {' '.join([str(column[stack]) for column in columns])}\n".encode())
    if by_events:
        profile.warnings.append(
            f"the samples were taken at several rates, so the counts are of {event}, not of samples"
        )


def _has_one_rate(sides: list[Dataset], event: str) -> bool:
    rates = {
        (described.get("frequency"), described.get("period"))
        for side in sides
        for span in _sampled_spans(side)
        for described in span.on.events
        if quantity_of(described["name"]) == quantity_of(event)
    }
    return len(rates) <= 1 and (None, None) not in rates  # An aged span may stand for several.


def _sampled_spans(profile: Dataset) -> list[Span]:
    start_ns = min(series.start_ns for series in profile.series)
    end_ns = max(series.start_ns + series.duration_ns for series in profile.series)
    spans = profile.coverage.spans
    return [span for span in spans if span.start_ns < end_ns and span.end_ns > start_ns]


def _fold(
    profile: Dataset, event: str, by_events: bool, inline: bool, names: dict[str, int]
) -> Counter[bytes]:
    """Count by stack, which is the packed numbers of its `names`: as text it could be gigabytes."""
    detail = Detail.FUNCTION | Detail.INLINED if inline else Detail.FUNCTION
    tree = CallTree(FrameTable(profile, detail, callers=True), event)
    tree.add(profile.series)
    numbers = [names.setdefault(_plain(frame.function), len(names)) for frame in tree.frames]
    folded: Counter[bytes] = Counter()
    for node, count in (tree.events if by_events else tree.samples).items():
        if count:
            stack = array("I", map(numbers.__getitem__, reversed(tree.path(node))))
            folded[stack.tobytes()] += count
    return folded


def _in_order(stacks: set[bytes], names: list[str]) -> list[bytes]:
    """Sort stacks by the names of their frames, from the outermost on."""
    ranks = [b""] * len(names)
    for rank, number in enumerate(sorted(range(len(names)), key=names.__getitem__)):
        ranks[number] = rank.to_bytes(4)
    return sorted(stacks, key=lambda stack: b"".join(map(ranks.__getitem__, array("I", stack))))


def _plain(function: str) -> str:
    """Remove what would divide frames or lines, since the format has no escapes."""
    return _LAST_NUMBER.sub("_", printable(function).replace(";", ":").strip()) or "[unknown]"
