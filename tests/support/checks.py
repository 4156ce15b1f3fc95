"""Waits and tolerances that hold on a noisy machine."""

import math
import time

import pytest


def wait_until(condition, seconds=60, *, every=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(every)
    return result


def assert_share(part, total, expected, *, at_least=500):
    """Within five standard deviations of a binomial draw."""
    assert total >= at_least
    sigma = math.sqrt(expected * (1 - expected) / total)
    assert part / total == pytest.approx(expected, abs=5 * sigma)


def assert_balanced(samples):
    fates = ("stored", "filtered", "dropped", "pending")
    assert samples["received"] == sum(samples[fate] for fate in fates)
    assert min(samples.values()) >= 0


def assert_refused(result, status, *phrases):
    """One message and its cure, with no traceback."""
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 2, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr
