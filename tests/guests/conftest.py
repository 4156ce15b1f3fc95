"""The guests, and what their tests build for them."""

import contextlib
import functools
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.guests.rig import machines, releases
from tests.guests.rig.cache import locked, make_once
from tests.guests.rig.guest import boot
from tests.guests.rig.kernel import Kernel
from tests.guests.rig.systemd import systemd_machine
from tests.guests.rig.toolchain import run_make, run_tool
from tests.support.programs import WORKLOADS

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
_LOGS = pytest.StashKey[list[Path]]()
# These files use the session's `guest`, so they go to one worker.
_SHARED_GUEST = ("test_modules", "test_programs", "test_recording")
# The groups that take longest start first, so that no worker is left alone with one at the end.
_LONGEST = ("test_slurm", "test_nfs", "test_packages", "shared", "arm64")


def pytest_addoption(parser):
    parser.addoption(
        "--guest-release",
        choices=releases.NAMES,
        help="the Debian whose kernel, systemd and Slurm the guests run (default: the host's)",
    )


def _group_of(item):
    if item.path.parent.name == "arm64":
        return "arm64"
    return "shared" if item.path.stem in _SHARED_GUEST else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give the tests that share a guest to one worker, under --dist loadgroup."""
    for item in items:
        if item.path.is_relative_to(HERE):
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    rank = {group: position - len(_LONGEST) for position, group in enumerate(_LONGEST)}
    items.sort(key=lambda item: rank.get(_group_of(item), 0))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for log in item.config.stash.get(_LOGS, []):
            if log.exists():
                report.sections.append((f"the guest's {log}", log.read_text(errors="replace")))
    return report


@pytest.fixture(scope="session")
def machine():
    try:
        return machines.x86()
    except machines.Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def release(request):
    """The `Release` of Debian that the guests' kernel and the systemd guest's root come from."""
    name = request.config.getoption("--guest-release")
    return releases.Release(name) if name else releases.Release.of_host()


@pytest.fixture(scope="session")
def kernel(machine, release):
    return Kernel(release.cache / machine.architecture, machine.architecture, release)


@pytest.fixture(scope="session")
def share(tmp_path_factory):
    """The one folder in which the host and its guests see each other's changes."""
    return tmp_path_factory.mktemp("share")


@pytest.fixture(scope="session")
def boot_logged(request, tmp_path_factory, share):
    """Call it for a guest that lasts for a `with` block. A test that fails shows its console."""

    @contextlib.contextmanager
    def fresh_guest(machine, kernel):
        log = tmp_path_factory.mktemp("guest") / "console.log"
        request.config.stash.setdefault(_LOGS, []).append(log)
        with boot(machine, kernel, share, log) as guest:
            yield guest

    return fresh_guest


@pytest.fixture(scope="session")
def booted(boot_logged, machine, kernel):
    """Call it for a fresh x86 guest. Keywords set fields of its `Machine`, such as `cpus`."""
    return lambda **changes: boot_logged(replace(machine, **changes), kernel)


@pytest.fixture(scope="session")
def booted_with_systemd(boot_logged, machine, kernel, release, share):
    """Call it, with the Debian packages that it should have, for a fresh guest under systemd."""
    return lambda *packages, **options: boot_logged(
        systemd_machine(machine, release, share, packages, **options), kernel
    )


@pytest.fixture(scope="session")
def package(machine, release, share, tmp_path_factory, worker_id):
    """Call it with "deb" or "rpm" for a package of this working tree, where guests can read it."""
    base = tmp_path_factory.getbasetemp()
    for_all_workers = base if worker_id == "master" else base.parent
    debian = release
    # The host's is the Makefile's own, whose wheels `make deb` may have built already.
    packager = "build/packager" if debian.is_hosts else f"build/packager-{debian.name}"

    @functools.cache
    def build(kind, release=1):
        def make(folder):
            settings = f"RELEASE={release}", f"DIST={folder}", f"PACKAGER={packager}"
            with locked(debian.cache / "packager"):  # Every package needs the wheels there.
                run_make(debian, "-C", str(PROJECT), kind, *settings)

        folder = make_once(for_all_workers / f"{kind}-{release}", make)
        (path,) = shutil.copytree(folder, share / folder.name).iterdir()
        return path

    return build


@pytest.fixture(scope="session")
def compile_for_release(release, share):
    """Call it to build a file of tests/workloads against the C library of the systemd guest."""

    def build(name, source, *flags):
        run_tool(release, "cc", "-O1", "-g", WORKLOADS / source, *flags, "-o", share / name)
        return share / name

    return build


@pytest.fixture(scope="session")
def ticker(kernel, share):
    """Call it for a build of module/ticker.c, with the functions PREFIX_hot and PREFIX_cold."""

    def build(name, prefix):
        folder = share / f"{name}-{prefix}"
        if not folder.exists():
            names = f"-DHOT={prefix}_hot", f"-DCOLD={prefix}_cold"
            kernel.build_module(HERE / "module" / "ticker.c", folder, name, *names)
        return folder / f"{name}.ko"

    return build


@pytest.fixture(scope="session")
def guest(booted):
    """The guest that tests share. They leave no module of theirs loaded."""
    with booted() as guest:
        yield guest
