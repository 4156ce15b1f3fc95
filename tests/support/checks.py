"""Waits and tolerances that hold on a noisy machine."""

import math
import time

import pytest


def wait_until(condition, seconds=60, *, every=0.01):
    """Poll until `condition` returns a true value, and return that.

    A long wait polls less often, since asking can cost a process each time.
    """
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never came true"
        time.sleep(max(every, min(waited / 10, 0.2)))
    return result


def assert_share(part, total, expected, *, at_least=500):
    """Assert a share, to within five standard deviations of a binomial draw."""
    assert total >= at_least, f"only {total} samples"
    sigma = math.sqrt(expected * (1 - expected) / total)
    assert part / total == pytest.approx(expected, abs=5 * sigma)


def assert_balanced(samples):
    fates = ("stored", "filtered", "dropped", "pending")
    assert samples["received"] == sum(samples[fate] for fate in fates)
    assert min(samples.values()) >= 0


def assert_refused(result, status, *phrases):
    """Assert that a command failed with one message and its cure, and no traceback."""
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 2, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr
