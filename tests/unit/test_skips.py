"""In CI, only the expected skips pass."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import skips

IN_TESTS = """
import pytest

@pytest.fixture
def tool(): pytest.skip("needs a tool")

def test_in_a_fixture(tool): pass
def test_in_the_body(): pytest.skip("needs a tool")
@pytest.mark.skipif(True, reason="needs a tool")
def test_by_a_mark(): pass
def test_expected(): pytest.skip("this machine has a PMU")
@pytest.mark.xfail
def test_known_to_fail(): assert False
"""
IN_A_MODULE = "import pytest; pytest.importorskip('no_such_module')"


@pytest.mark.parametrize(
    ("ci", "status", "summary"),
    [("true", 1, "1 failed, 1 skipped, 1 xfailed, 3 errors"), ("", 0, "5 skipped, 1 xfailed")],
)
def test_unexpected_skip_of_any_kind_fails_in_ci_alone(tmp_path, ci, status, summary):
    (tmp_path / "test_tests.py").write_text(IN_TESTS)
    (tmp_path / "test_module.py").write_text(IN_A_MODULE)
    options = "-q", "-p", skips.__name__, "--continue-on-collection-errors"
    project = str(Path(__file__).parents[2])
    variables = {"CI": ci, "PYTHONPATH": project, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )

    assert result.stdout.splitlines()[-1].startswith(summary)
    assert result.returncode == status
    assert ("unexpected skip in CI: needs a tool" in result.stdout) == bool(ci)


def test_x86_tests_may_skip_on_other_architectures_alone():
    reason = "needs GNU ld for x86-64"

    assert skips.is_expected(reason, "aarch64")
    assert not skips.is_expected(reason, "x86_64")
    assert not skips.is_expected("needs tmux", "aarch64")
