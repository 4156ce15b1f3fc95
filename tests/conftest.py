"""Options, hooks and fixtures that all tests share."""

import gc
import itertools
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

from opcollect.perf import probes
from tests.support import pythons
from tests.support.command import Opctl
from tests.support.programs import BUILD_CACHE, compile_c

pytest_plugins = ["tests.support.skips", "tests.support.alone"]

settings.register_profile("default", deadline=None)
settings.load_profile("default")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the expected reports")
    parser.addoption("--all-pythons", action="store_true", help="test with every CPython found")


def pytest_generate_tests(metafunc):
    if "cpython" in metafunc.fixturenames:
        chosen = pythons.supported(metafunc.config.getoption("--all-pythons"))
        metafunc.parametrize("cpython", chosen, ids=[one.label for one in chosen])


def pytest_configure(config):
    # A shell's background job ignores it, and every command under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.pop("DEBUGINFOD_URLS", None)  # No test may ask a real server.
    if not hasattr(config, "workerinput"):  # Workers inherit the variable.
        cache = tempfile.TemporaryDirectory(prefix="opctl-builds-")
        config.add_cleanup(cache.cleanup)
        os.environ[BUILD_CACHE] = cache.name


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the modules and tests again.


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_perf") and not (
        os.geteuid() == 0 and probes.may_sample_whole_cpus()
    ):
        pytest.skip("needs root, and a kernel that allows perf_event_open")


@pytest.fixture(scope="session")
def public():
    """A folder for this worker's workloads, which other users can enter, unlike pytest's own."""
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


@pytest.fixture(scope="session")
def unused_uids():
    """An iterator of uids that no other test uses, in this worker or another.

    RLIMIT_NPROC and the allowance of locked memory count all of a user's processes, even zombies.
    So a test of those limits cannot use ALICE or BOB, whom all workers share.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return itertools.count(62000 + 100 * worker)


@pytest.fixture
def unused_uid(unused_uids):
    return next(unused_uids)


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
def golden(request, tmp_path_factory):
    """Call it to compare a text with its golden file, in which a temporary store is under $TMP."""
    folder = re.compile(rf"(?m)^(Store: +){re.escape(str(tmp_path_factory.getbasetemp()))}/[^/ ]+")

    def check(name, text):
        text = folder.sub(r"\1$TMP", text)
        path = Path(__file__).parent / "fixtures" / "golden" / name
        if request.config.getoption("--update-golden"):
            path.write_text(text)
        assert text == path.read_text()

    return check
