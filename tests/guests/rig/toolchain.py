"""Runs a build with the compiler, libraries, headers and Python of a guest's release."""

import hashlib
import shlex
import subprocess
from pathlib import Path

from tests.guests.rig.bootstrap import bootstrap
from tests.guests.rig.cache import make_once
from tests.guests.rig.releases import Release

_INSTALLER = Path(__file__).parents[3] / "packaging" / "install-dependencies"
_GROUPS = ("build", "wheels", "deb", "rpm")
_FOR_MODULES = ("libelf1", "make")
# All else stays the host's: the sources, the caches, the network and pip's settings.
_REPLACED = ("usr", "etc/alternatives", "etc/ld.so.cache", "var/lib/dpkg")


def run_make(release: Release, *arguments: str) -> None:
    # Another release's root has what opctl's Makefile would install.
    settings = [] if release.is_hosts else ["NEED=true"]
    # An outer make's variables would override the Makefile's own.
    run_tool(release, "env", "-u", "MAKEFLAGS", "make", "-s", *arguments, *settings)


def run_tool(release: Release, *command: str | Path) -> None:
    """Run a command as it would run on a machine of that release."""
    if not release.is_hosts:
        root = _fetch_root(release)
        mounts = [word for path in _REPLACED for word in ("--ro-bind", root / path, f"/{path}")]
        path = "--setenv", "PATH", "/usr/sbin:/usr/bin"
        command = ("bwrap", "--dev-bind", "/", "/", *mounts, *path, *command)
    subprocess.run(command, check=True)


def _fetch_root(release: Release) -> Path:
    def make(root: Path) -> None:
        archive = root.with_name("root.tar")
        hooks = [f'chroot "$1" sh /installer {group} >/dev/null' for group in _GROUPS]
        upload = f"upload {shlex.quote(str(_INSTALLER))} /installer"
        bootstrap(release, archive, _FOR_MODULES, upload, *hooks)
        root.mkdir()
        members = [f"./{path}" for path in _REPLACED]
        unpacker = "tar", "--extract", "--no-same-owner", "--no-same-permissions", "--file"
        subprocess.run([*unpacker, archive, *members], cwd=root, check=True)

    contents = hashlib.sha256(repr((_INSTALLER.read_text(), _GROUPS, _FOR_MODULES)).encode())
    return make_once(release.cache / f"toolchain-{contents.hexdigest()[:8]}", make)
