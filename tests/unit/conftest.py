"""Fixtures of the unit tests alone."""

import re

import pytest


@pytest.fixture
def golden(golden):
    """Compare without the `Store:` lines, whose paths differ from run to run."""
    return lambda name, text: golden(name, re.sub(r"(?m)^Store: .*\n", "", text))
