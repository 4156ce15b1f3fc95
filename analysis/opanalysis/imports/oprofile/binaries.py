"""Identifies a build from OProfile's record of a binary: its path and modification time."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from opanalysis.imports.oprofile.paths import ImageName
from opanalysis.symbols.files.candidate import Candidate, Missing, Unusable
from opanalysis.symbols.files.catalog import Catalog
from opanalysis.symbols.files.places import stem_of
from opanalysis.symbols.placement import placement_of
from opanalysis.symbols.search import Search
from opanalysis.times import format_utc
from opcore.model.images import ANON_IMAGE, KERNEL_IMAGE, VDSO_IMAGE, Image, kind_of
from opcore.store import kept
from opcore.store.folder import Folder
from opcore.symboltable import SymbolTable

# What OProfile called the kernel when it had no vmlinux.
_KERNEL_PLACEHOLDERS = ("no-vmlinux", "kallsyms")
_LAST_PLAUSIBLE_MTIME = 1 << 33


class TimeRange(NamedTuple):
    """When the samples of a binary may have been taken. An unknown start equals the end."""

    start_ns: int
    end_ns: int

    def union(self, other: "TimeRange") -> "TimeRange":
        return TimeRange(min(self.start_ns, other.start_ns), max(self.end_ns, other.end_ns))

    def includes_change_of(self, status: os.stat_result) -> bool:
        """Return whether the file changed since the start. `cp -p` and `mv` leave an old mtime."""
        is_moved_in = status.st_nlink == 1 and self.start_ns < status.st_ctime_ns < self.end_ns
        return status.st_mtime_ns > self.start_ns or is_moved_in


def path_of(code: ImageName, is_kernel: bool) -> str:
    """Return opctl's name for one of OProfile's images."""
    base = os.path.basename(code.name)
    if code.start is not None:
        return VDSO_IMAGE if code.name == VDSO_IMAGE else ANON_IMAGE
    if not is_kernel and code.name.startswith("/"):
        return code.name if kind_of(base).is_file else base
    if base in _KERNEL_PLACEHOLDERS or base.startswith("vmlinux"):
        return KERNEL_IMAGE
    return f"[{stem_of(base)}]" if ".ko" in base or base == code.name else KERNEL_IMAGE


class Binaries:
    """Finds the binaries that ran. With a `store`, it keeps their symbols there."""

    def __init__(self, search: Search, store: Folder | None, warnings: list[str]) -> None:
        self.machine: str | None = None
        self._search = search
        self._store = store
        self._warnings = warnings
        self._catalog = Catalog()
        self._images: dict[tuple[str, str, int], Image] = {}

    def image_of(self, code: ImageName, is_kernel: bool, mtime: int, when: TimeRange) -> Image:
        path = path_of(code, is_kernel)
        if code.start is not None or not (is_kernel or kind_of(path).is_file):
            return Image(path)
        if (key := (path, code.name, mtime)) not in self._images:
            self._images[key] = self._identify(*key, when)
        return self._images[key]

    def _identify(self, path: str, name: str, mtime: int, when: TimeRange) -> Image:
        if not 0 < mtime < _LAST_PLAUSIBLE_MTIME or os.path.basename(name) in _KERNEL_PLACEHOLDERS:
            self._warnings.append(f"{path} gets no names: OProfile did not note which build ran")
            return Image(path)
        refusals, is_kernel = [], not kind_of(path).is_file
        for place in self._candidate_paths(name, is_kernel=is_kernel):
            try:
                file = self._catalog.examine(place)
                status = os.stat(place)
                if (found := status.st_mtime_ns // 10**9) == mtime:
                    if when.includes_change_of(status):
                        refusals.append(
                            f"{place} was changed after OProfile had begun, so the samples may be "
                            "of another build; build first, and then record a new session"
                        )
                        continue
                    return self._image_from_file(path, file, is_kernel=is_kernel)
                refusals.append(
                    f"{place} was last changed at {format_utc(found * 10**9)}, and the file that "
                    f"ran at {format_utc(mtime * 10**9)}; if it is a copy of that one, "
                    f"`touch -d @{mtime}` it"
                )
            except Missing:
                pass
            except (Unusable, OSError) as refusal:
                refusals.append(f"{place}: {refusal}")
        cause = (
            refusals[0] if refusals else "it is not there; give --root a copy of its machine's /"
        )
        self._warnings.append(f"{name} gets no names: {cause}")
        return Image(path)

    def _candidate_paths(self, name: str, *, is_kernel: bool) -> Iterator[str]:
        if name.startswith("/"):
            yield (self._search.root or "").rstrip("/") + name
        if is_kernel and self._search.vmlinux and stem_of(name) == "vmlinux":
            yield self._search.vmlinux
        # Files that were installed together share their time, so the name must be the same too.
        for folder in self._search.image_path:
            found = self._catalog.files_under(folder).get(stem_of(name), ())
            base = os.path.basename(name)
            yield from (path for path in found if os.path.basename(path) in (base, f"{base}.ko"))

    def _image_from_file(self, path: str, file: Candidate, *, is_kernel: bool) -> Image:
        self.machine = self.machine or file.machine
        image = Image(path, file.build)
        if self._store is None:
            return image
        with file.open() as elf:
            table = placement_of(elf, image, SymbolTable()).symbols(elf)
        if is_kernel:
            table.segments = []
        data = kept.compress(table.to_bytes())
        return image._replace(symbols=kept.store(self._store, lambda: [data]))
