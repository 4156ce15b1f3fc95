"""Debian's current kernel for a guest: its image, drivers and headers, unpacked in a cache."""

import contextlib
import lzma
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tests.guests.rig.packages import Packages


class Kernel:
    """Fetched on first use. Delete `folder` to move to a newer one."""

    def __init__(self, folder: Path, architecture: str) -> None:
        self._folder = folder
        self._architecture = architecture
        if not folder.exists():
            self._fetch()
        (self.image,) = folder.glob("boot/vmlinuz-*")
        self.release = self.image.name.removeprefix("vmlinuz-")

    def drivers(self, names: Iterable[str]) -> dict[str, bytes]:
        """These modules and all that they need, in an order that loads, but for built-in ones."""
        files = {path.name.partition(".")[0]: path for path in self._folder.rglob("*.ko*")}
        ordered: dict[str, bytes] = {}

        def add(name: str) -> None:
            if name in files and name not in ordered:
                content = files[name].read_bytes()
                if files[name].suffix == ".xz":
                    content = lzma.decompress(content)
                for needed in b",".join(re.findall(rb"\0depends=([^\0]*)", content)).split(b","):
                    add(needed.decode())
                ordered[name] = content

        for name in names:
            add(name)
        return ordered

    def build_module(self, source: Path, folder: Path, name: str, *flags: str) -> Path:
        """Compile one C file, with debug data, as `folder/name.ko`."""
        folder.mkdir(parents=True)
        shutil.copy(source, folder / f"{name}.c")
        (folder / "Kbuild").write_text(f"obj-m := {name}.o\nccflags-y := -g {' '.join(flags)}\n")
        # The Makefile beside the configuration only includes this one, by its installed path.
        (makefile,) = self._folder.glob("usr/src/linux-headers-*-common/Makefile")
        configured = self._folder / f"usr/src/linux-headers-{self.release}"
        command = ["make", "-s", "-C", str(configured), "-f", str(makefile), f"M={folder}"]
        # An outer make's variables would override the kernel's own.
        subprocess.run(["env", "-u", "MAKEFLAGS", *command, "modules"], check=True)
        return folder / f"{name}.ko"

    def vmlinux(self) -> Path:
        """The kernel with its debug data. This is a large download."""
        path = self._folder / "vmlinux"
        if not path.exists():
            member = f"./usr/lib/debug/boot/vmlinux-{self.release}"
            with self._fetching(path) as (packages, unfinished):
                packages.extract_file(f"linux-image-{self.release}-dbg", member, unfinished)
        return path

    def _fetch(self) -> None:
        with self._fetching(self._folder) as (packages, unfinished):
            (image,) = packages.dependencies(f"linux-image-{self._architecture}", "linux-image-.*")
            headers = image.replace("-image-", "-headers-")
            tools = packages.dependencies(headers, "linux-headers-.*|linux-kbuild-.*")
            for package in (image, headers, *tools):
                packages.unpack(package, unfinished)

    @contextlib.contextmanager
    def _fetching(self, target: Path) -> Iterator[tuple[Packages, Path]]:
        """What is made at the given path becomes `target`, but only once it is whole."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as work:
            unfinished = Path(work, "unfinished")
            yield Packages(Path(work, "apt"), self._architecture), unfinished
            unfinished.rename(target)
