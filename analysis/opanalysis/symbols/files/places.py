"""Where an image's files may be. Nothing here is trusted: the finder checks every file."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from opanalysis.symbols.search import Search
from opcore.model.images import KERNEL_IMAGE, VDSO_IMAGE, Image
from opcore.patterns import is_pseudo

SYSTEM_DEBUG_DIR = "/usr/lib/debug"
STORE_FILES = "files"

_BUILD_ID = re.compile(r"(?:[0-9a-f]{2}){2,64}")
_DECORATION = re.compile(r"(\.ko)?(\.(debug|dbg))?(\.(xz|zst|gz))?$")
_KERNEL_FILES = ("boot/vmlinux-*", "lib/modules/*/vmlinux", "lib/modules/*/build/vmlinux")


class Tree(NamedTuple):
    """A folder to search in and below. The system's are too large to open every file in them."""

    folder: str
    by_name_only: bool = False


def is_build_id(build: str | None) -> bool:
    return bool(build and _BUILD_ID.fullmatch(build))


def is_kernel_code(image: Image) -> bool:
    """The kernel or a module. Other images without a file have no build, but for the vDSO."""
    return is_pseudo(image.path) and image.path != VDSO_IMAGE


def stem_of(path: str) -> str:
    """What an image and its files have in common: `[my_mod]` and `my-mod.ko.xz` give `my_mod`."""
    if path == KERNEL_IMAGE or os.path.basename(path).startswith("vmlinux"):
        return "vmlinux"
    name = path[1:-1] if is_pseudo(path) else os.path.basename(path)
    return _DECORATION.sub("", name, count=1).replace("-", "_")


class Places:
    def __init__(self, search: Search, carried: list[str]) -> None:
        self._search = search
        self._roots = [search.root.rstrip("/"), ""] if search.root else [""]
        self._debug_dirs = [*search.debug_dir, *(root + SYSTEM_DEBUG_DIR for root in self._roots)]
        self.carried = carried

    def own_paths(self, image: Image) -> list[str]:
        """Where it was when it ran."""
        return [root + image.path for root in self._roots] if image.path.startswith("/") else []

    def by_build_id(self, build: str | None, suffix: str) -> list[str]:
        if build is None or not is_build_id(build):
            return []
        return [f"{top}/.build-id/{build[:2]}/{build[2:]}{suffix}" for top in self._debug_dirs]

    def by_debuglink(self, image: Image, link: str | None) -> Iterator[str]:
        """As debuggers do. With no link, the binary's own name with .debug stands in for it."""
        if not image.path.startswith("/"):
            return
        folder, own_name = os.path.split(image.path)
        folder = folder.rstrip("/")
        name = os.path.basename(link or f"{own_name}.debug")
        for root in self._roots:
            if name != own_name:
                yield f"{root}{folder}/{name}"
            yield f"{root}{folder}/.debug/{name}"
        for top in self._debug_dirs:
            yield f"{top}{folder}/{name}"

    def of_supplement(self, path: str, debug_file: str) -> list[str]:
        if not path.startswith("/"):
            return [os.path.join(os.path.dirname(os.path.realpath(debug_file)), path)]
        return [root + path for root in self._roots]

    def installed_with_kernels(self, image: Image) -> Iterator[str]:
        """Of every installed kernel, since the profile may be from an earlier boot."""
        patterns = {KERNEL_IMAGE: _KERNEL_FILES, VDSO_IMAGE: ("lib/modules/*/vdso/*.so",)}
        for top in (*self._debug_dirs, *self._roots):
            for pattern in patterns.get(image.path, ()):
                yield from sorted(glob.glob(f"{glob.escape(top)}/{pattern}"))

    def given_trees(self) -> list[Tree]:
        folders = (*self.carried, *self._search.image_path, *self._search.debug_dir)
        return [Tree(folder) for folder in folders]

    def module_trees(self, image: Image) -> list[Tree]:
        if image.path == KERNEL_IMAGE or not is_kernel_code(image):
            return []
        tops = (top for root in self._roots for top in (root + SYSTEM_DEBUG_DIR, root))
        folders = (f"{top}{usr}/lib/modules" for top in tops for usr in ("", "/usr"))
        distinct = {os.path.realpath(folder): folder for folder in folders if os.path.isdir(folder)}
        return [Tree(folder, by_name_only=True) for folder in distinct.values()]


def carried_files(store: str) -> str | None:
    """The folder in which an archive carries binaries and debug files, if the store has one."""
    folder = os.path.join(store, STORE_FILES)
    return folder if os.path.isdir(folder) else None
