"""A node with more processes than fit the caches, by replay, loses and misplaces nothing."""

import json
import sys
from pathlib import Path

from tests.support.checks import assert_balanced
from tests.support.programs import run


def test_every_sample_of_a_large_node_is_stored_under_its_program(tmp_path):
    command = sys.executable, "-m", "tests.support.crowd", tmp_path, 64, 2500, 2

    outcome = json.loads(run(*command, cwd=Path(__file__).parents[2]))

    assert_balanced(outcome["samples"])
    assert outcome["named"] == outcome["samples"]["stored"] == outcome["written"] == 768_000
