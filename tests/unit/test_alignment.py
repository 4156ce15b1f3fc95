"""Periodic work falls on the same moments on all nodes, whenever each of them began."""

import itertools

import pytest

from opctld import alignment
from opctld.jobs import pacing

NOW = 1_800_000_000


def test_phases_cover_the_period_evenly_within_an_hour():
    phases = sorted(alignment.phase_of(NOW // 60 + minute) for minute in range(60))
    gaps = [after - before for before, after in itertools.pairwise([*phases, phases[0] + 1])]
    assert max(gaps) < 2 / 60


def test_a_wait_that_ends_a_little_early_is_not_repeated():
    assert alignment.seconds_to_next(10, NOW + 9.99) == 10


@pytest.mark.parametrize("longest", [1, 7, 30])
def test_nodes_read_a_job_at_the_same_moments(longest):
    def moments(now):
        while now < NOW + 600:
            wait = pacing._aligned_wait(longest, now)
            assert 0 < wait <= longest
            yield round(now + wait, 3)
            now += wait + 0.002  # The reading takes a moment.

    early, late = list(moments(NOW)), list(moments(NOW + 100.3))
    assert early[-len(late) :] == late
    assert len({round(moment % 1, 1) for moment in late}) > 5
