"""Fetches Debian packages from the machine's own sources, without root and without installing."""

import os
import re
import subprocess
from pathlib import Path

from tests.guests.rig.releases import Release

_UNTRANSLATED = os.environ | {"LC_ALL": "C"}


class Packages:
    """Runs apt with package lists of its own in `folder`, fresh and of any architecture."""

    def __init__(self, folder: Path, architecture: str, release: Release | None = None) -> None:
        self._folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "Dir::Cache": folder,
            "Dir::Etc::SourceList": (release or Release.of_host()).write_sources(folder),
            "Dir::Etc::SourceParts": "/dev/null",
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": "/dev/null",
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        self._apt("apt-get", "update", "-qq")

    def dependencies(self, package: str, pattern: str) -> list[str]:
        """Return the names of a package's dependencies that match `pattern`."""
        listing = self._apt("apt-cache", "depends", package)
        return re.findall(rf"^ +Depends: ({pattern})$", listing, re.MULTILINE)

    def names(self, pattern: str) -> list[str]:
        listing = self._apt("apt-cache", "search", "--names-only", pattern)
        return [line.split()[0] for line in listing.splitlines()]

    def unpack_with_dependencies(self, packages: list[str], target: Path) -> None:
        """Unpack into `target`. Its links to folders stay, as a merged /usr needs."""
        archives = self._folder / "archives"
        (archives / "partial").mkdir(parents=True, exist_ok=True)
        options = "-qq", "--download-only", "--no-install-recommends", "-oDebug::NoLocking=1"
        self._apt("apt-get", "install", *options, *packages)
        for archive in sorted(archives.glob("*.deb")):
            files = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", archive])
            unpacker = ["tar", "--extract", "--keep-directory-symlink"]
            subprocess.run(unpacker, input=files, cwd=target, check=True)

    def unpack(self, package: str, target: Path) -> None:
        subprocess.run(["dpkg-deb", "--extract", self._download(package), target], check=True)

    def extract_file(self, package: str, member: str, target: Path) -> None:
        """Extract one file and stop there, since the whole package would take gigabytes."""
        unpacker = ["dpkg-deb", "--fsys-tarfile", str(self._download(package))]
        with (
            subprocess.Popen(unpacker, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tar,
            open(target, "wb") as output,
        ):
            picker = ["tar", "--extract", "--to-stdout", "--occurrence=1", member]
            subprocess.run(picker, stdin=tar.stdout, stdout=output, check=True)

    def _download(self, package: str) -> Path:
        self._apt("apt-get", "download", "-qq", package)
        return next(self._folder.glob(f"{package}_*.deb"))

    def _apt(self, program: str, *arguments: str) -> str:
        command = [program, *self._options, *arguments]
        return subprocess.run(
            command,
            cwd=self._folder,
            env=_UNTRANSLATED,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
