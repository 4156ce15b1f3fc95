"""File times across steps of the wall clock, which here is a simulated one."""

import pytest

from opctld.wallclock import WallClock

SECOND = 10**9
HOUR = 3600 * SECOND


class Clocks:
    def __init__(self):
        self.now, self.offset = 10 * HOUR, 400_000 * HOUR
        self.wall_clock = WallClock(lambda: (self.now, self.offset))

    def stamp_after(self, seconds):
        """Let time pass, with a look each second. Returns the moment, and a file time of it."""
        for _ in range(seconds):
            self.now += SECOND
            self.wall_clock.steps_since(0)
        return self.now, self.now + self.offset


@pytest.mark.parametrize("steps", [[], [HOUR], [-HOUR], [HOUR, HOUR], [-HOUR, 3 * HOUR, -HOUR]])
def test_a_file_keeps_its_moment_across_steps(steps):
    clocks = Clocks()
    stamps = [clocks.stamp_after(100)]
    for step in steps:
        clocks.offset += step
        stamps.append(clocks.stamp_after(100))

    for moment, file_time in stamps:
        assert clocks.wall_clock.monotonic_of(file_time) == moment
    assert [s.new_offset_ns - s.old_offset_ns for s in clocks.wall_clock.steps_since(0)] == steps


def test_a_time_that_the_clock_showed_twice_is_the_later_one():
    clocks = Clocks()
    moment, file_time = clocks.stamp_after(100)
    clocks.offset -= 90 * SECOND
    clocks.stamp_after(200)

    assert clocks.wall_clock.monotonic_of(file_time) == moment + 90 * SECOND


def test_a_file_server_that_is_ahead_does_not_pass_for_the_time_before_a_step():
    clocks = Clocks()
    clocks.offset -= HOUR
    moment, file_time = clocks.stamp_after(100)

    assert clocks.wall_clock.monotonic_of(file_time + 5 * SECOND) >= moment


def test_a_step_is_news_once():
    clocks = Clocks()
    clocks.offset += HOUR
    clocks.now += SECOND

    (step,) = clocks.wall_clock.steps_since(0)

    assert clocks.wall_clock.steps_since(step.before_ns) == []
