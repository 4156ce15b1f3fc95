"""The budget's policy, on simulated machines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcollect.events.event import parse_event
from opctld.budget import policy

BUDGET = 0.005


def settle(share, demand, fixed, per_sample):
    """The shares that it goes through. The daemon works `per_sample` times a sample's cost."""
    shares = [share]
    for _ in range(60):
        daemon = fixed + per_sample * demand * shares[-1]
        shares.append(policy.next_share(shares[-1], BUDGET, demand, daemon))
    return shares


@given(
    share=st.floats(1e-4, 1),
    demand=st.floats(1e-4, 0.5),
    fixed=st.floats(0, 0.3 * BUDGET),
    per_sample=st.floats(0, 4),
)
def test_rate_settles_within_the_budget_and_wastes_little(share, demand, fixed, per_sample):
    shares = settle(share, demand, fixed, per_sample)

    overheads = [fixed + (1 + per_sample) * demand * share for share in shares]
    assert max(overheads[1:]) <= BUDGET
    assert len(set(shares[30:])) == 1
    assert shares[-1] == 1 or overheads[-1] > 0.55 * BUDGET


def test_daemon_that_uses_up_the_budget_leaves_a_tenth_for_samples():
    shares = settle(1, 0.1, 2 * BUDGET, 0)

    assert shares[1] == shares[-1] == pytest.approx(0.1 * BUDGET / 0.1)


@pytest.mark.parametrize(
    ("spec", "share", "frequency", "period"),
    [
        ("cpu-clock", 0.25, 250, 4_000_000),
        ("cpu-clock", 1e-9, 1, 10**9),
        ("cpu-clock:4000000000", 0.5, 0, 4 * 10**9),
        ("page-faults", 0.25, 250, None),
        ("page-faults", 1e-9, 1, None),
        ("page-faults:10", 0.3, None, 34),
    ],
)
def test_slowing_an_event(spec, share, frequency, period):
    described = parse_event(spec, 1000).slowed(share).describe()

    assert (described["frequency"], described["period"]) == (frequency, period)
