"""Periodic work falls on the same moments on all nodes, whenever each of them began."""

import itertools
import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from opcollect.perf import isolation
from opctld import alignment
from opctld.control import timer_alignment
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


@pytest.mark.parametrize(("period_ms", "restarts"), [(1, 0), (23, 1), (100, 1), (1000, 0)])
def test_only_timers_that_gain_by_it_and_lose_little_are_restarted(
    monkeypatch, period_ms, restarts
):
    now_ns, rings = NOW * 10**9, Mock(timers={period_ms * 10**6: [3]})
    monkeypatch.setattr(timer_alignment, "time", SimpleNamespace(time_ns=lambda: now_ns))
    aligner = timer_alignment.TimerAlignment()

    while now_ns < (NOW + 60) * 10**9:
        now_ns += round(aligner.step(rings) * 1e9)

    assert rings.restart_timers.call_count == restarts


def test_housekeeping_regains_a_cpu_that_was_offline_during_a_job(monkeypatch):
    mask, online = {0, 1, 2}, {0, 1, 2}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: mask & online)
    monkeypatch.setattr(isolation, "online_cpus", lambda: tuple(online))
    monkeypatch.setattr(isolation, "_move_threads", lambda cpus: (mask.clear(), mask.update(cpus)))
    housekeeping = isolation.Housekeeping()

    housekeeping.avoid({0})
    online.remove(2)
    housekeeping.avoid({0})
    online.add(2)
    housekeeping.avoid({1})

    assert mask == {0, 2}
