"""Debian's current kernel for a guest: its image, drivers and headers, unpacked in a cache."""

import lzma
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from tests.guests.rig.cache import make_once
from tests.guests.rig.packages import Packages
from tests.guests.rig.releases import Release
from tests.guests.rig.toolchain import run_make


class Kernel:
    """A kernel that is fetched on first use. Delete `folder` to move to a newer one."""

    def __init__(self, folder: Path, architecture: str, debian: Release | None = None) -> None:
        self._debian = debian or Release.of_host()
        self._folder = folder
        self._architecture = architecture
        make_once(folder, self._fetch)
        modules = next(folder.glob("**/lib/modules/*/kernel"))
        self.release = modules.parent.name
        self.image = next(folder.glob("boot/vmlinuz-*"), modules.with_name("vmlinuz"))

    def drivers(self, names: Iterable[str]) -> dict[str, bytes]:
        """Return these modules and their dependencies in loading order, without built-in ones."""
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
        places = "-C", str(configured), "-f", str(makefile), f"M={folder}"
        # BTF would take pahole, and nothing here reads a module's.
        run_make(self._debian, *places, "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules")
        return folder / f"{name}.ko"

    def vmlinux(self) -> Path:
        """Return the kernel with its debug data. This is a large download."""

        def fetch(target: Path) -> None:
            member = f"./usr/lib/debug/boot/vmlinux-{self.release}"
            packages = Packages(target.with_name("apt"), self._architecture, self._debian)
            packages.extract_file(f"linux-image-{self.release}-dbg", member, target)

        return make_once(self._folder / "vmlinux", fetch)

    def _fetch(self, target: Path) -> None:
        packages = Packages(target.with_name("apt"), self._architecture, self._debian)
        (image,) = packages.dependencies(f"linux-image-{self._architecture}", "linux-image-.*")
        headers = image.replace("-image-", "-headers-")
        tools = packages.dependencies(headers, "linux-headers-.*|linux-kbuild-.*")
        # After Debian 13, the image's package only depends on its parts.
        parts = packages.dependencies(image, "linux-binary-.*|linux-modules-.*")
        for package in (image, *parts, headers, *tools):
            packages.unpack(package, target)
