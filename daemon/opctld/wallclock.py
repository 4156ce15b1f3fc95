"""Relates the wall clock, which can be stepped, to the monotonic one that dates every record."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from opcore.units import SECOND_NS

# Slewing moves both clocks alike, so only a step or a suspend changes their offset.
_SMALLEST_STEP_NS = 5_000_000
_LONGEST_READING_NS = _SMALLEST_STEP_NS // 5
# How far a file server's clock may be from ours.
MAX_SKEW_NS = 60 * SECOND_NS
_REMEMBERED_STEPS = 64


class Step(NamedTuple):
    """The wall clock's offset changed at some moment between two monotonic times."""

    after_ns: int
    before_ns: int
    old_offset_ns: int
    new_offset_ns: int


def _read_clocks() -> tuple[int, int]:
    """Return the monotonic time, and the wall clock's offset from it."""
    while True:
        before_ns, utc_ns, now_ns = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if now_ns - before_ns < _LONGEST_READING_NS:  # Or a wait for the CPU would pass for a step.
            return now_ns, utc_ns - now_ns


class WallClock:
    def __init__(self, read_clocks: Callable[[], tuple[int, int]] = _read_clocks) -> None:
        self._read_clocks = read_clocks
        self._lock = threading.Lock()
        self._now_ns, self._offset_ns = read_clocks()
        self._steps: deque[Step] = deque(maxlen=_REMEMBERED_STEPS)

    def steps_since(self, monotonic_ns: int) -> list[Step]:
        """Return the steps that were noticed after that time."""
        with self._lock:
            self._look()
            return [step for step in self._steps if step.before_ns > monotonic_ns]

    def monotonic_of(self, file_time_ns: int) -> int:
        """Return when a file's time was stamped: the later moment, if the clock showed it twice.

        By today's offset alone, a step forwards would date a change to a file before the mapping
        that it came after, and a step backwards would put every recent file in the future.
        """
        with self._lock:
            self._look()
            moments = [file_time_ns - self._offset_ns]
            until_ns = self._now_ns + MAX_SKEW_NS
            for step in reversed(self._steps):
                # File times lag by up to a tick, and some file systems keep whole seconds.
                if step.after_ns - SECOND_NS <= moments[-1] <= until_ns:
                    return moments[-1]
                moments.append(file_time_ns - step.old_offset_ns)
                until_ns = step.before_ns
            # A time that this clock never showed is another machine's: assume the worst.
            return moments[-1] if moments[-1] <= until_ns else max(moments)

    def _look(self) -> None:
        now_ns, offset_ns = self._read_clocks()
        if abs(offset_ns - self._offset_ns) >= _SMALLEST_STEP_NS:
            self._steps.append(Step(self._now_ns, now_ns, self._offset_ns, offset_ns))
        self._now_ns, self._offset_ns = now_ns, offset_ns


WALL_CLOCK = WallClock()
