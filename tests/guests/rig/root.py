"""A root for another architecture, unpacked from Debian's packages and from wheels."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.guests.rig.packages import Packages

# The guest has the same release of Debian, so the same version of Python.
_DEBIAN_PYTHON = "/usr/bin/python3"
_TO_RUN = ("busybox-static", "coreutils", "dash", "libpfm4", "python3")
_TO_BUILD = ("libc6-dev", "libpython3-dev")
SITE_PACKAGES = "usr/lib/python3/dist-packages"


def fetch_root(cache: Path, architecture: str, cpu: str, requirements: Sequence[str]) -> Path:
    """Made on first use, and again when what it should hold changes. No program of it is run."""
    contents = hashlib.sha256(repr((_TO_RUN, _TO_BUILD, requirements)).encode()).hexdigest()
    root = cache / f"{architecture}-root-{contents[:8]}"
    if not root.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work:
            unfinished = Path(work, "unfinished")
            _unpack(Packages(Path(work, "apt"), architecture), unfinished)
            _add_wheels(unfinished, cpu, requirements)
            byte_compile(unfinished / "usr/lib" / python_name(unfinished))
            byte_compile(unfinished / SITE_PACKAGES)
            unfinished.rename(root)
    return root


def python_name(root: Path) -> str:
    """Such as python3.11."""
    return (root / "usr/bin/python3").readlink().name


def byte_compile(folder: Path) -> None:
    """Which takes the guest a hundred times as long. The result outlives a copy's new dates."""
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
