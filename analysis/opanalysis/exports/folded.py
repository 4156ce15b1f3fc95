"""Folded stacks, as speedscope and FlameGraph read them: `main;solve;dgemm_ 450`."""

import re
from collections import Counter
from typing import BinaryIO

from opanalysis.exports.options import Options, first_event
from opanalysis.graph.tree import call_tree
from opanalysis.profile import Profile
from opcore.store.journal import Span
from opcore.text import printable

# FlameGraph takes a stack's last word for a second count, if that is a number.
_LAST_NUMBER = re.compile(r" (?=[0-9]+(?:\.[0-9]*)?$)")


def write(profile: Profile, file: BinaryIO, options: Options) -> None:
    """With a baseline each line has two counts, the older first."""
    event = first_event(profile, options)
    sides = [options.baseline, profile] if options.baseline else [profile]
    by_events = not _has_one_rate(sides, event)
    columns = [_fold(side, event, by_events, options.inline) for side in sides]
    file.writelines(
        f"{stack} {' '.join([str(column[stack]) for column in columns])}\n".encode()
        for stack in sorted(set().union(*columns))
    )
    if by_events:
        profile.warnings.append(
            f"the samples were taken at several rates, so the counts are of {event}, not of samples"
        )


def _has_one_rate(sides: list[Profile], event: str) -> bool:
    rates = {
        (described.get("frequency"), described.get("period"))
        for side in sides
        for span in _sampled_spans(side)
        for described in span.details["events"]
        if described["name"] == event
    }
    return len(rates) <= 1 and (None, None) not in rates  # An aged span may stand for several.


def _sampled_spans(profile: Profile) -> list[Span]:
    start_ns = min(series.start_ns for series in profile.series)
    end_ns = max(series.start_ns + series.duration_ns for series in profile.series)
    spans = profile.coverage.spans
    return [span for span in spans if span.start_ns < end_ns and span.end_ns > start_ns]


def _fold(profile: Profile, event: str, by_events: bool, inline: bool) -> Counter[str]:
    tree = call_tree(profile, event, inline=inline)
    names = [_plain(frame.function) for frame in tree.frames]
    folded: Counter[str] = Counter()
    for node, count in enumerate(tree.events if by_events else tree.samples):
        if count:
            folded[";".join([names[number] for number in reversed(tree.path(node))])] += count
    return folded


def _plain(function: str) -> str:
    """The format has no escapes, so a name must hold nothing that divides frames or lines."""
    return _LAST_NUMBER.sub("_", printable(function).replace(";", ":").strip()) or "[unknown]"
