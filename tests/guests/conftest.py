import contextlib
import functools
import subprocess
from pathlib import Path

import pytest

from tests.guests.rig import machines
from tests.guests.rig.guest import boot
from tests.guests.rig.kernel import Kernel
from tests.guests.rig.packages import CACHE
from tests.guests.rig.systemd import systemd_machine

HERE = Path(__file__).parent
_LOGS = pytest.StashKey[list[Path]]()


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
def kernel(machine):
    return Kernel(CACHE / machine.architecture, machine.architecture)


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
    """Call it for a fresh x86 guest."""
    return lambda: boot_logged(machine, kernel)


@pytest.fixture(scope="session")
def booted_with_systemd(boot_logged, machine, kernel, share):
    """Call it, with the Debian packages that it should have, for a fresh guest under systemd."""
    return lambda *packages, **options: boot_logged(
        systemd_machine(machine, CACHE, share, packages, **options), kernel
    )


@pytest.fixture(scope="session")
def package(machine, share):
    """Call it with "deb" or "rpm" for a package of this working tree, where guests can read it."""

    @functools.cache
    def build(kind, release=1):
        folder = share / f"{kind}-{release}"
        command = ["make", "-s", kind, f"RELEASE={release}", f"DIST={folder}"]
        subprocess.run(["env", "-u", "MAKEFLAGS", *command], cwd=HERE.parents[1], check=True)
        (path,) = folder.iterdir()
        return path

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
