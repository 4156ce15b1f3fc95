"""The sampling timers fire at moments that all nodes agree on, and still see a whole cycle."""

import os
import subprocess
import time

import pytest

from opcore.units import SECOND_NS
from opctld import alignment
from tests.support.checks import assert_share
from tests.support.programs import compile_c

pytestmark = [pytest.mark.needs_perf, pytest.mark.alone]

EPOCH = "opctld.control.timer_alignment._EPOCH_SECONDS"
YEAR_SECONDS = 365 * 86400


@pytest.fixture(scope="module")
def clocked(public):
    return compile_c(public / "clocked", "clocked.c")


def samples_inside(cli, *command):
    """Run the command on two CPUs. Return its samples in inside(), and in both functions."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    lines = (map(str, ("taskset", "-c", cpu, *command)) for cpu in cpus)
    assert not any(process.wait() for process in [subprocess.Popen(list(line)) for line in lines])
    stored = cli.dumped("symbol")
    cli("reset")
    return stored["inside"], stored["inside"] + stored["outside"]


def test_timers_fire_at_the_phase_of_the_wall_clock(cli, clocked):
    cli.launch_patched({EPOCH: YEAR_SECONDS})
    for frequency in 43, 37, 29:  # A timer with a random phase would pass once in 400 runs.
        cli.start("--frequency", frequency)
        period_ns = SECOND_NS // frequency
        phase_ns = round(alignment.phase_of(int(time.time() // YEAR_SECONDS)) * period_ns)
        inside, total = samples_inside(cli, clocked, 1, period_ns, phase_ns, 4_000_000)
        assert total > frequency / 2
        assert inside > 0.8 * total


def test_a_program_that_keeps_time_with_the_timers_is_sampled_fairly(cli, clocked):
    cli.launch_patched({EPOCH: 0.1})
    cli.start("--frequency", 200)
    assert_share(*samples_inside(cli, clocked, 5, 5_000_000, 0, 1_500_000), 0.3)
