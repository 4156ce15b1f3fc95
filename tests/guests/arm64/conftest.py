import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.guests.rig import machines
from tests.guests.rig.cache import CACHE
from tests.guests.rig.cross import REQUIREMENTS, CrossCompiler
from tests.guests.rig.kernel import Kernel
from tests.guests.rig.root import SITE_PACKAGES, fetch_root
from tests.support.programs import compile_c

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def root():
    try:
        machines.require_debian()
    except machines.Unavailable as reason:
        pytest.skip(str(reason))
    return fetch_root(CACHE, "arm64", "aarch64", REQUIREMENTS)


@pytest.fixture(scope="session")
def compiler(root):
    return CrossCompiler(root, "aarch64")


@pytest.fixture(scope="session")
def arm64(boot_logged, root, compiler, share):
    """One guest for all the tests, with opctl installed from the working tree."""
    compiler.install_opctl(share / "site", root.with_name(f"{root.name}-extensions"))
    machine = machines.arm64(root, share)
    kernel = Kernel(CACHE / machine.architecture, machine.architecture)
    with boot_logged(machine, kernel) as guest:
        guest.run(shlex.join(["cp", "-rT", str(share / "site"), f"/{SITE_PACKAGES}"]))
        # Until some controller is enabled, as systemd sees to, perf events cannot see a cgroup.
        guest.run("cd /sys/fs/cgroup; echo +pids > cgroup.subtree_control; mkdir system.slice")
        yield guest


@pytest.fixture(scope="session")
def spin(compiler, share):
    return str(compile_c(share / "arm64/spin", "spin.c", *compiler.flags, compiler="clang"))


@pytest.fixture(scope="session")
def steps(compiler, share):
    """A program of known length. It is static, so that no loader adds to its count."""
    flags = *compiler.flags, "-static"
    return str(compile_c(share / "arm64/steps", HERE / "steps.c", *flags, compiler="clang"))


@pytest.fixture(scope="session")
def rival(compiler, share):
    """A program that runs a command beside events of its own, as other profilers do."""
    flags = *compiler.flags, "-static"
    return str(compile_c(share / "arm64/rival", HERE / "rival.c", *flags, compiler="clang"))


@pytest.fixture
def in_guest(arm64, share, tmp_path):
    """Call it to run a function of in_guest.py in the guest, on a store of its own."""
    script = shutil.copy(HERE / "in_guest.py", share)
    store = f"/var/lib/{tmp_path.name}"

    def run(name, **arguments):
        request = json.dumps({"function": name, "session_dir": store, **arguments})
        return json.loads(arm64.run(shlex.join(["python3", script, request])))

    yield run
    print(arm64.run(f"cat {store}/opctld.log || true"))
