import os
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

from opcollect.perf import probes
from tests.support.command import Opctl
from tests.support.programs import compile_c

settings.register_profile("default", deadline=None)
settings.load_profile("default")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the expected reports")


def pytest_configure():
    # A shell's background job ignores it, and every command under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.pop("DEBUGINFOD_URLS", None)  # No test may ask a real server.


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_perf") and not (
        os.geteuid() == 0 and probes.may_sample_whole_cpus()
    ):
        pytest.skip("needs root, and a kernel that allows perf_event_open")


@pytest.fixture(scope="session")
def public():
    """A folder that other users can enter, unlike pytest's own. Every workload lives under it."""
    folder = Path(tempfile.mkdtemp(prefix="opctl-tests-")).resolve()
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def scratch(public):
    folder = Path(tempfile.mkdtemp(dir=public))
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def spin(public):
    return compile_c(public / "spin", "spin.c")


@pytest.fixture(scope="session")
def family(public):
    return compile_c(public / "family", "family.c", "-pthread")


@pytest.fixture(scope="session")
def faults(public):
    return compile_c(public / "faults", "faults.c")


@pytest.fixture(scope="session")
def loader(public):
    return compile_c(public / "loader", "loader.c", "-ldl")


@pytest.fixture
def cli(public, scratch):
    command = Opctl(scratch / "session", f"{public}/*")
    yield command
    command.clean_up()


@pytest.fixture
def cgroup(scratch):
    mounts = [m for m in psutil.disk_partitions(all=True) if m.fstype == "cgroup2"]
    if not mounts or not os.access(mounts[0].mountpoint, os.W_OK):
        pytest.skip("no cgroup2 hierarchy can be written here")
    folder = Path(mounts[0].mountpoint) / f"opctl-test-{scratch.name}"
    (folder / "step").mkdir(parents=True)
    yield folder
    for path in (folder / "step", folder):
        if path.exists():
            path.rmdir()


@pytest.fixture
def golden(request):
    def check(name, text):
        path = Path(__file__).parent / "fixtures" / "golden" / name
        if request.config.getoption("--update-golden"):
            path.write_text(text)
        assert text == path.read_text()

    return check
