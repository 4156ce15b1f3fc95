"""Sampling on a PMU. The reports are the host's, so of a store from another architecture."""

import pytest

from tests.support.checks import assert_share
from tests.support.command import Opctl

pytestmark = pytest.mark.timeout(900)

# The emulated CPU runs a cycle in each nanosecond, and an instruction in every two cycles.
SECONDS = 1
CYCLES = SECONDS * 10**9
INSTRUCTIONS = CYCLES // 2
PERIOD = 1_000_000


@pytest.fixture
def sampled(in_guest, spin, share, tmp_path):
    """Call it for the events as the daemon describes them, and the host's command for the store."""

    def sample(**options):
        copy = share / tmp_path.name
        status = in_guest("sample", command=[spin, str(SECONDS)], copy=str(copy), **options)
        return status["events"], Opctl(copy)

    return sample


def assert_profile(cli, event, samples):
    """The split is 3:1 by name, and the total is what the event's rate makes it."""
    found = cli.stored("symbol", event=event)
    assert_share(found["hot"], found["hot"] + found["cold"], 0.75)
    # The program overruns by up to a round, and its start and exit are sampled too.
    assert found.total() == pytest.approx(samples, rel=0.05)


def test_default_event_is_cycles(sampled):
    (event,), cli = sampled(frequency=1000)

    assert (event["name"], event["note"]) == ("cycles", None)
    assert_profile(cli, "cycles", SECONDS * 1000)


def test_two_events_are_sampled_side_by_side(sampled):
    period = PERIOD // 2
    # QEMU notices that `instructions` has overflowed only at another interrupt, so those of
    # `cycles` must be the more frequent.
    _, cli = sampled(event=[f"cycles:{period}", f"instructions:{period}"])

    assert_profile(cli, "cycles", CYCLES / period)
    assert_profile(cli, "instructions", INSTRUCTIONS / period)


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(f"r11:{PERIOD}", id="raw"),
        pytest.param(f"CPU_CYCLES:{PERIOD}", id="libpfm"),
        pytest.param(f"CPU_CLK_UNHALTED:{PERIOD}:0:1:1", id="oprofile"),
    ],
)
def test_cycles_by_another_name(sampled, spec):
    (event,), cli = sampled(event=spec)

    assert (event["period"], event["note"]) == (PERIOD, None)
    assert_profile(cli, event["name"], CYCLES / PERIOD)
