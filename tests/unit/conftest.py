"""Fixtures of the unit tests alone."""

import re

import pytest


@pytest.fixture
def golden(golden, tmp_path_factory):
    """Compare with $TMP for the temporary folder in a `Store:` line, which differs by run."""
    folder = re.compile(rf"(?m)^(Store: +){re.escape(str(tmp_path_factory.getbasetemp()))}/[^/ ]+")
    return lambda name, text: golden(name, folder.sub(r"\1$TMP", text))
