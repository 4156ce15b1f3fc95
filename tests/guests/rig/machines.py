"""What differs from one kind of guest to another."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    architecture: str  # As Debian spells it.
    emulator: tuple[str, ...]
    console: str
    root: Path  # The guest sees this folder, or squashfs image, as /, and cannot change it.
    busybox: Path
    init: tuple[str, ...]  # It must start the agent, or be it.
    cpus: int = 1
    kernel_options: tuple[str, ...] = ()  # More words for the kernel's command line.


class Unavailable(Exception):
    """This host cannot run the guest."""


def require_debian() -> None:
    if platform.freedesktop_os_release()["ID"] != "debian":
        raise Unavailable("the guest's kernel comes from the host's apt sources, so needs Debian")


def x86() -> Machine:
    """Return a guest that runs the host's own files, and so the other tests' installation."""
    if platform.machine() != "x86_64":
        raise Unavailable(f"the x86 guest runs the host's programs, which are {platform.machine()}")
    require_debian()
    return Machine(
        architecture="amd64",
        emulator=("qemu-system-x86_64",),
        console="ttyS0",
        root=Path("/"),
        busybox=Path("/bin/busybox"),
        init=(sys.executable, "-I", str(Path(__file__).with_name("agent.py"))),
    )


def arm64(root: Path, share: Path) -> Machine:
    """Return a guest whose PMU counts a cycle in each nanosecond and an instruction in two."""
    agent = shutil.copy(Path(__file__).with_name("agent.py"), share)
    return Machine(
        architecture="arm64",
        # Without -icount, there is no event for instructions.
        emulator=("qemu-system-aarch64", "-M", "virt", "-cpu", "neoverse-n1", "-icount", "shift=1"),
        console="ttyAMA0",
        root=root,
        busybox=root / "bin/busybox",
        init=("/usr/bin/python3", "-I", str(agent)),
    )
