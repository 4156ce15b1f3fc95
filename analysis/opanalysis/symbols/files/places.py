"""Lists the paths at which an image's files may be. The finder checks every one."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from opanalysis.symbols.search import Search
from opcore.model.images import KERNEL_IMAGE, VDSO_IMAGE, Image, ImageKind, kind_of
from opcore.store.layout import ARCHIVE_FILES

SYSTEM_DEBUG_DIR = "/usr/lib/debug"

_BUILD_ID = re.compile(r"(?:[0-9a-f]{2}){2,64}")
_DECORATION = re.compile(r"(\.ko)?(\.(debug|dbg))?(\.(xz|zst|gz))?$")
_KERNEL_FILES = ("boot/vmlinux-*", "lib/modules/*/vmlinux", "lib/modules/*/build/vmlinux")


class Tree(NamedTuple):
    """A folder to search in and below. The system's are too large to open every file in them."""

    folder: str
    by_name_only: bool = False


def is_build_id(build: str | None) -> bool:
    return bool(build and _BUILD_ID.fullmatch(build))


def stem_of(path: str) -> str:
    """Return the name that an image and its files share: `my_mod` for `my-mod.ko.xz`."""
    if path == KERNEL_IMAGE or os.path.basename(path).startswith("vmlinux"):
        return "vmlinux"
    name = os.path.basename(path) if kind_of(path).is_file else path[1:-1]
    return _DECORATION.sub("", name, count=1).replace("-", "_")


class Places:
    def __init__(self, search: Search, archived_folders: list[str]) -> None:
        self._search = search
        self._roots = [search.root.rstrip("/"), ""] if search.root else [""]
        self._debug_dirs = [*search.debug_dir, *(root + SYSTEM_DEBUG_DIR for root in self._roots)]
        self.archived_folders = archived_folders

    def own_paths(self, image: Image) -> list[str]:
        """Return the path that the image ran from, under each root."""
        return [root + image.path for root in self._roots] if image.path.startswith("/") else []

    def by_build_id(self, build: str | None, suffix: str) -> list[str]:
        if build is None or not is_build_id(build):
            return []
        return [f"{top}/.build-id/{build[:2]}/{build[2:]}{suffix}" for top in self._debug_dirs]

    def by_debuglink(self, image: Image, link: str | None) -> Iterator[str]:
        """Yield the paths that debuggers try. Without a link, the name is the binary's + .debug."""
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
        """Yield the files of every installed kernel, as the profile may be of an earlier boot."""
        patterns = {KERNEL_IMAGE: _KERNEL_FILES, VDSO_IMAGE: ("lib/modules/*/vdso/*.so",)}
        for top in (*self._debug_dirs, *self._roots):
            for pattern in patterns.get(image.path, ()):
                yield from sorted(glob.glob(f"{glob.escape(top)}/{pattern}"))

    def given_trees(self) -> list[Tree]:
        folders = (*self.archived_folders, *self._search.image_path, *self._search.debug_dir)
        return [Tree(folder) for folder in folders]

    def module_trees(self, image: Image) -> list[Tree]:
        if image.kind is not ImageKind.MODULE:
            return []
        tops = (top for root in self._roots for top in (root + SYSTEM_DEBUG_DIR, root))
        folders = (f"{top}{usr}/lib/modules" for top in tops for usr in ("", "/usr"))
        distinct = {os.path.realpath(folder): folder for folder in folders if os.path.isdir(folder)}
        return [Tree(folder, by_name_only=True) for folder in distinct.values()]


def archived_files_folder(store: str) -> str | None:
    """Return the folder of an archive's binaries and debug files, if the store has one."""
    folder = os.path.join(store, ARCHIVE_FILES)
    return folder if os.path.isdir(folder) else None
