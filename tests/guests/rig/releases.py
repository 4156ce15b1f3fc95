"""The releases of Debian that a guest's kernel and root can come from."""

import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.guests.rig.cache import CACHE

# The versions of Linux, systemd and Slurm: 5.10, 247 and 20.11; 6.1, 252 and 22.05; 6.12, 257
# and 24.11. The last is Debian's testing, for a Slurm of 26.05 or later.
NAMES = ("bullseye", "bookworm", "trixie", "forky")
_SOURCES = (Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list"))
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Release:
    name: str  # Debian's code name.

    @classmethod
    def of_host(cls) -> "Release":
        return cls(platform.freedesktop_os_release().get("VERSION_CODENAME", ""))

    @property
    def is_hosts(self) -> bool:
        return self == self.of_host()

    @property
    def cache(self) -> Path:
        return CACHE if self.is_hosts else CACHE / self.name

    @property
    def lacks_python(self) -> bool:
        """Tell whether the release has no Python that is new enough for opctl."""
        return self.name == "bullseye"

    def write_sources(self, folder: Path) -> Path:
        """Write an apt sources file for this release, with the mirror that the host uses."""
        hosts = next(path for path in _SOURCES if path.exists())
        if self.is_hosts:
            return Path(shutil.copy(hosts, folder))
        # Without security updates, whose archive drops the packages of an old release.
        mirror = re.findall(r"^[^#\n]*?(\S+://\S+)", hosts.read_text(), re.MULTILINE)[0]
        ours = folder / "sources.list"
        ours.write_text(f"deb [signed-by={_KEYRING}] {mirror} {self.name} main\n")
        return ours
