"""Whether a change of cost or of share is more than noise.

A row is marked if its samples show a change beyond the tolerance. Each row gets a G-test on
effective counts: the number of samples of one period that would measure it equally well. With one
rate on each side, those are the plain counts. Among thousands of rows some p-values are small by
luck, so Holm's method sets the bar by the number of rows tested. A symbol filter tests fewer rows,
and so can change the marks; --threshold and --limit cannot.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# The chance that two profiles of the very same behaviour get any mark at all.
FALSE_ALARM_RATE = 0.01
# In percent: how far a function's cost is taken to vary between runs of one program.
DEFAULT_TOLERANCE = 5.0


@dataclass(slots=True)
class Cost:
    """Samples and the sum of their periods. `variance` is the sum of the periods' squares."""

    samples: int = 0
    events: int = 0
    variance: float = 0

    def add(self, samples: int, events: int) -> None:
        """Add samples that have about the same period."""
        self.samples += samples
        self.events += events
        self.variance += events * events / (samples or 1)


class Slack(NamedTuple):
    """The differences between two sides that say nothing of the program.

    One cost may be `ratio` times the other. A row may also lack up to `old_unseen` or `new_unseen`
    of its side's total, because stacks were truncated.
    """

    ratio: float = 1
    old_unseen: float = 0
    new_unseen: float = 0

    def narrow(self, old: float, new: float, old_all: float, new_all: float) -> tuple[float, float]:
        """Credit the smaller value with what it may lack. Values within `ratio` become equal."""
        if old < new:
            old += self.old_unseen * old_all
            return (new, new) if old * self.ratio >= new else (old, new)
        new += self.new_unseen * new_all
        return (old, old) if new * self.ratio >= old else (old, new)


_NO_SLACK = Slack()


def cost_p_value(
    old: Cost, old_total: Cost, new: Cost, new_total: Cost, slack: Slack = _NO_SLACK
) -> float:
    """Return the chance of costs this far apart, if the true ones are within the slack.

    The two counts are Poisson, so given their sum, the new one is binomial: a G-test of that.
    """
    if not (old_total.events and new_total.events):
        return 1
    old_period, new_period = _period(old, old_total), _period(new, new_total)
    before, after = slack.narrow(old.events, new.events, old_total.events, new_total.events)
    if before == after:
        return 1
    # Under the hypothesis, the larger cost is `ratio` times the smaller.
    old_rate = (slack.ratio if before > after else 1) / old_period
    new_rate = (slack.ratio if after > before else 1) / new_period
    count = before / old_period + after / new_period
    expected = count * new_rate / (old_rate + new_rate)
    return _g_test(after / new_period - expected, [expected], [count - expected])


def share_p_value(
    old: Cost, old_total: Cost, new: Cost, new_total: Cost, slack: Slack = _NO_SLACK
) -> float:
    """Return the chance of shares this far apart, if the true ones are within the slack.

    It is a G-test of the row and all the others, old and new.
    """
    if not (old_total.events and new_total.events):
        return 1
    old_size, new_size = _effective_size(old, old_total), _effective_size(new, new_total)
    before, after = slack.narrow(old.events / old_total.events, new.events / new_total.events, 1, 1)
    if before == after:
        return 1
    before, after = (
        (before / slack.ratio, after) if before > after else (before, after / slack.ratio)
    )
    share = (old_size * before + new_size * after) / (old_size + new_size)
    return _g_test(
        old_size * (before - share),
        [share * old_size, (1 - share) * new_size],
        [(1 - share) * old_size, share * new_size],
    )


def _g_test(excess: float, rising: list[float], falling: list[float]) -> float:
    """Return the p-value for cells that were seen `excess` above, and below, these expectations."""
    # Yates's correction, which keeps rows of a few samples from being marked too readily.
    excess = math.copysign(max(abs(excess) - 0.5, 0), excess)
    if not excess:
        return 1
    cells = [(expected, excess) for expected in rising] + [(each, -excess) for each in falling]
    g = 2 * sum((expected + more) * math.log1p(more / expected) for expected, more in cells)
    return math.erfc(math.sqrt(max(g, 0) / 2))


def _period(part: Cost, total: Cost) -> float:
    """Return the one period that would measure this cost as precisely as its samples do."""
    # A small row that happened to draw only short periods must not pass for a precise one.
    return max(part.variance / (part.events or 1), total.variance / total.events)


def _effective_size(part: Cost, total: Cost) -> float:
    """Return how many samples of one period would measure this share as precisely as these do."""
    usual = total.variance / total.events
    share, rest = part.events / total.events, total.events - part.events
    period = part.variance / part.events if part.events else usual
    others = (total.variance - part.variance) / rest if rest else usual
    # A small row that happened to draw only short periods must not pass for a precise one.
    return total.events / max((1 - share) * period + share * others, usual)


def beyond_noise(p_values: Sequence[float]) -> set[int]:
    """Return the indexes that stay significant after Holm's correction for multiple tests."""
    found: set[int] = set()
    for index in sorted(range(len(p_values)), key=p_values.__getitem__):
        if p_values[index] > FALSE_ALARM_RATE / (len(p_values) - len(found)):
            break
        found.add(index)
    return found
