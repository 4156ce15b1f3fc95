"""The ways to install, each run outside the checkout."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command import OPCTL
from tests.support.programs import run

pytestmark = [pytest.mark.needs_perf, pytest.mark.timeout(900)]
PROJECT = Path(__file__).parents[2]
# The cache is keyed on contents, so a file that a distribution lacks still fails the build.
CACHED = PROJECT / "packaging/with-build-cache"


@pytest.fixture
def sources(tmp_path):
    """A clean copy, as a clone would have."""
    litter = [".*", "build", "dist", "*.so", "*.egg-info", "__pycache__", "opctl_data"]
    return shutil.copytree(PROJECT, tmp_path / "sources", ignore=shutil.ignore_patterns(*litter))


def install_and_profile(requirement, folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(CACHED, folder / "venv/bin/pip", "install", "--quiet", requirement)
    shutil.rmtree(folder / "sources")
    return run(PROJECT / "examples/demo", folder / "venv/bin/opctl", cwd=folder)


def test_demo():
    assert "relax" in run(PROJECT / "examples/demo", OPCTL)


def test_install_from_a_git_url(sources, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Sources"]):
        run("git", *command, cwd=sources)

    assert "relax" in install_and_profile(f"git+file://{sources}", tmp_path)


def test_install_a_wheel_built_from_the_sdist(sources, tmp_path):
    run(CACHED, sys.executable, "-m", "build", "--outdir", tmp_path / "dist", sources, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("opctl-*-cp311-abi3-*.whl")

    assert "relax" in install_and_profile(wheel, tmp_path)
