"""Whether a change of share is more than sampling noise. docs/diff.md explains the test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# The chance that two profiles of the very same behaviour get any mark at all.
FALSE_ALARM_RATE = 0.01


@dataclass(slots=True)
class Tally:
    """Samples and the sum of their periods. `variance` is the sum of the periods' squares."""

    samples: int = 0
    events: int = 0
    variance: float = 0

    def add(self, samples: int, events: int) -> None:
        """For samples of about the same period."""
        self.samples += samples
        self.events += events
        self.variance += events * events / (samples or 1)


def p_value(old: Tally, old_total: Tally, new: Tally, new_total: Tally) -> float:
    """The chance of shares this far apart if the true share is the same: a G-test."""
    if not (old_total.events and new_total.events):
        return 1
    old_size, new_size = _effective_size(old, old_total), _effective_size(new, new_total)
    old_count = old_size * old.events / old_total.events
    new_count = new_size * new.events / new_total.events
    share = (old_count + new_count) / (old_size + new_size)
    # Yates's correction, which keeps rows of a few samples from being marked too readily.
    excess = old_count - share * old_size
    excess = math.copysign(max(abs(excess) - 0.5, 0), excess)
    if not excess:
        return 1
    cells = (
        (share * old_size, excess),
        ((1 - share) * old_size, -excess),
        (share * new_size, -excess),
        ((1 - share) * new_size, excess),
    )
    g = 2 * sum((expected + more) * math.log1p(more / expected) for expected, more in cells)
    return math.erfc(math.sqrt(max(g, 0) / 2))


def _effective_size(part: Tally, total: Tally) -> float:
    """How many samples of one period would measure this share as precisely as these do."""
    usual = total.variance / total.events
    share, rest = part.events / total.events, total.events - part.events
    period = part.variance / part.events if part.events else usual
    others = (total.variance - part.variance) / rest if rest else usual
    # A small row that happened to draw only short periods must not pass for a precise one.
    return total.events / max((1 - share) * period + share * others, usual)


def beyond_noise(p_values: Sequence[float]) -> set[int]:
    """The indexes that stay significant, given how many were tested: Holm's method."""
    found: set[int] = set()
    for index in sorted(range(len(p_values)), key=p_values.__getitem__):
        if p_values[index] > FALSE_ALARM_RATE / (len(p_values) - len(found)):
            break
        found.add(index)
    return found
