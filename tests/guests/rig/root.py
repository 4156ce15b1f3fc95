"""A root for another architecture, unpacked from Debian's packages and from wheels."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tests.guests.rig.cache import make_once
from tests.guests.rig.packages import Packages

# The guest has the same release of Debian, so the same version of Python.
_DEBIAN_PYTHON = "/usr/bin/python3"
_TO_RUN = ("busybox-static", "coreutils", "dash", "libpfm4", "python3")
_TO_BUILD = ("libc6-dev", "libpython3-dev")
SITE_PACKAGES = "usr/lib/python3/dist-packages"


def fetch_root(cache: Path, architecture: str, cpu: str, requirements: Sequence[str]) -> Path:
    """Return the root, made on first use and when its contents change. No program of it is run."""

    def make(root: Path) -> None:
        _unpack(Packages(root.with_name("apt"), architecture), root)
        _add_wheels(root, cpu, requirements)
        byte_compile(root / "usr/lib" / python_name(root))
        byte_compile(root / SITE_PACKAGES)

    contents = hashlib.sha256(repr((_TO_RUN, _TO_BUILD, requirements)).encode()).hexdigest()
    return make_once(cache / f"{architecture}-root-{contents[:8]}", make)


def python_name(root: Path) -> str:
    """Return the name of the root's interpreter, such as python3.11."""
    return (root / "usr/bin/python3").readlink().name


def byte_compile(folder: Path) -> None:
    """Compile on the host, a hundred times faster than the guest. The result ignores dates."""
    options = "-q", "-f", "--invalidation-mode=unchecked-hash"
    subprocess.run([_DEBIAN_PYTHON, "-I", "-m", "compileall", *options, folder], check=True)


def _unpack(packages: Packages, root: Path) -> None:
    for name in ("dev", "proc", "run", "sys", "tmp", "usr/bin", "usr/lib", "usr/sbin"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    libgcc = max(packages.names("^libgcc-[0-9]+-dev$"), key=lambda name: int(name.split("-")[1]))
    packages.unpack_with_dependencies([*_TO_RUN, *_TO_BUILD, libgcc], root)
    # The linker runs on the host, where an absolute link would lead out of the root.
    for link in [path for path in (root / "usr").rglob("*") if path.is_symlink()]:
        if (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))


def _add_wheels(root: Path, cpu: str, requirements: Sequence[str]) -> None:
    # Every Debian with Python 3.11 has a glibc of at least 2.36. pip implies no older tags.
    tags = [f"--platform=manylinux_2_{minor}_{cpu}" for minor in range(36, 16, -1)]
    command = [
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"),
        *(*tags, f"--platform=manylinux2014_{cpu}"),
        f"--python-version={python_name(root).removeprefix('python')}",
        f"--target={root / SITE_PACKAGES}",
    ]
    subprocess.run([*command, *requirements], check=True)
