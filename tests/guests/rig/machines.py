"""What differs from one kind of guest to another."""

import platform
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    architecture: str  # As Debian spells it.
    emulator: tuple[str, ...]
    console: str
    root: Path  # The guest sees this folder as /, and cannot change it.
    busybox: Path
    init: tuple[str, ...]  # It must start the agent, or be it.


class Unavailable(Exception):
    """This host cannot run the guest."""


def x86() -> Machine:
    """Runs the host's own files, so it tests the installation that the other tests do."""
    if platform.machine() != "x86_64":
        raise Unavailable(f"the x86 guest runs the host's programs, which are {platform.machine()}")
    if platform.freedesktop_os_release()["ID"] != "debian":
        raise Unavailable("the guest's kernel comes from the host's apt sources, so needs Debian")
    return Machine(
        architecture="amd64",
        emulator=("qemu-system-x86_64",),
        console="ttyS0",
        root=Path("/"),
        busybox=Path("/bin/busybox"),
        init=(sys.executable, "-I", str(Path(__file__).with_name("agent.py"))),
    )
