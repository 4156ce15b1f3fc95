"""The ways to install, each run outside the checkout."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command import OPCTL
from tests.support.programs import run

pytestmark = [pytest.mark.needs_perf, pytest.mark.timeout(900)]
PROJECT = Path(__file__).parents[2]
# The caches are keyed on contents, so a file that a distribution lacks still fails the build.
CACHED = PROJECT / "packaging/with-ccache"


@pytest.fixture(autouse=True)
def _spare_needless_work(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_COMPILE", "0")  # Few of the modules that pip installs are ever run.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    # setup.py runs Cython both for the sdist and for the wheel.
    monkeypatch.setenv("CYTHON_CACHE_DIR", str(tmp_path / "cython"))


@pytest.fixture
def sources(tmp_path):
    """A clean copy, as a clone would have."""
    litter = [".*", "build", "dist", "*.so", "*.egg-info", "__pycache__", "opctl_data"]
    return shutil.copytree(PROJECT, tmp_path / "sources", ignore=shutil.ignore_patterns(*litter))


def install_and_profile(requirement, folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"
    run(CACHED, *pip, "install", "--quiet", requirement)
    shutil.rmtree(folder / "sources")
    return run(PROJECT / "examples/demo", folder / "venv/bin/opctl", cwd=folder)


@pytest.mark.alone
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU has no imbalance")
def test_demo_ends_with_the_finding_that_the_readme_shows():
    _, _, summary = run(PROJECT / "examples/demo", OPCTL).rpartition("$ opctl summary")

    finding = "Findings: thread-imbalance"
    assert finding in (PROJECT / "README.md").read_text()
    assert "potential" in summary
    # Other work on the machine hides the finding, and the summary then says so.
    assert finding in summary or "other processes held" in " ".join(summary.split())


def test_install_from_a_git_url(sources, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Sources"]):
        run("git", *command, cwd=sources)

    assert "potential" in install_and_profile(f"git+file://{sources}", tmp_path)


def test_install_a_wheel_built_from_the_sdist(sources, tmp_path):
    """With this environment's build tools. The test above shows that pyproject.toml lists them."""
    build = sys.executable, "-m", "build", "--no-isolation"
    run(CACHED, *build, "--outdir", tmp_path / "dist", sources, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("opctl-*-cp311-abi3-*.whl")

    assert "potential" in install_and_profile(wheel, tmp_path)
