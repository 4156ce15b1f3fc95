"""A small Debian that systemd boots: what a node has before opctl is installed on it."""

import hashlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tests.guests.rig.bootstrap import bootstrap
from tests.guests.rig.cache import make_once
from tests.guests.rig.machines import Machine
from tests.guests.rig.releases import Release

# The agent needs Python. Nothing here may be for opctl's sake, or a package could lack it unseen.
_BASE = ("dbus", "python3", "systemd-sysv")


def systemd_machine(
    host: Machine,
    release: Release,
    share: Path,
    packages: Iterable[str],
    *,
    cgroup_v1: bool = False,
) -> Machine:
    """Return a machine like `host`, with a root of its own that has these Debian packages."""
    folder = tempfile.mkdtemp(dir=share)
    for name in ("agent.py", "start-systemd"):
        shutil.copy(Path(__file__).with_name(name), folder)
    root = _fetch_image(release, host.architecture, sorted({*_BASE, *packages}))
    options = ["systemd.unified_cgroup_hierarchy=0"] if cgroup_v1 else []
    return replace(host, root=root, init=("/bin/sh", f"{folder}/start-systemd", *options))


def _fetch_image(release: Release, architecture: str, packages: list[str]) -> Path:
    """Return a squashfs image, since only root could give the files of a folder their owners."""

    def make(image: Path) -> None:
        archive = image.with_name("root.tar")
        # Or every boot would be a first one, which enables all units.
        bootstrap(release, archive, packages, 'chroot "$1" touch /etc/machine-id')
        with open(archive, "rb") as files:
            # The cheapest to unpack, for an emulated CPU.
            packer = ["tar2sqfs", "--quiet", "--no-xattr", "--compressor=lz4", str(image)]
            subprocess.run(packer, stdin=files, check=True)

    contents = hashlib.sha256(repr((release.name, packages)).encode()).hexdigest()
    return make_once(release.cache / f"{architecture}-systemd-{contents[:8]}.squashfs", make)
