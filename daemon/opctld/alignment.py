"""Schedules periodic work by the wall clock, so that all nodes of a cluster do it at once.

A tightly coupled job waits at each collective for its most delayed rank. Pauses that coincide on
all nodes therefore cost it one pause, while scattered ones add up. docs/admin/cost.md has figures.
"""

import math
import time

# A wait that ends this share early, as clocks drift apart, still counts for its interval.
_SLACK = 0.02
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def seconds_to_next(interval_seconds: float, since_seconds: float, phase: float = 0) -> float:
    """Return the wait from a time of day to the next multiple of the interval, plus the phase.

    The phase is a share of the interval. The wait is never longer than the interval.
    """
    share = (phase - since_seconds / interval_seconds) % 1
    return interval_seconds * (share if share > _SLACK else 1)


def sleep_to_next(interval_seconds: float) -> None:
    time.sleep(seconds_to_next(interval_seconds, time.time()))


def phase_of(number: int) -> float:
    """Return a phase from 0 to 1 on which all nodes agree, for the interval with this number.

    It is a low-discrepancy sequence. With one fixed phase, a program that itself works by the
    clock would always be seen in the same part of its cycle.
    """
    return number * _GOLDEN_RATIO % 1
