"""Finds out which build each mapped file was, and keeps its symbols if it is at hand.

A path proves nothing. A build is known by a build ID in the recording. perf writes none with -z or
into a pipe, and then only the very inode that was mapped will do, unchanged since.
"""

import contextlib
import io
import os
import re
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from opcollect.perfdata.header import Header
from opcollect.perfdata.inodes import is_inode_of, opened
from opcollect.perfdata.origin import Origin
from opcollect.perfdata.overwrites import Check, Overwrites, always
from opcollect.perfdata.processes import File
from opcollect.perfdata.sink import Sink
from opcollect.perfdata.survey import Survey
from opcore.elf.file import DamagedElf, ElfFile, build_of
from opcore.elf.symbols import read_symbols
from opcore.model.images import VDSO_IMAGE, Image
from opcore.vdso import own_vdso

DELETED = b" (deleted)"
_VDSO = b"[vdso]"
# `perf inject --jit` writes these after the recording, and makes up their mappings.
_INJECTED = re.compile(r".*/jitted-\d+-\d+\.so", re.DOTALL)
# The longest build ID that perf's records hold, in hex. One of that length may be truncated.
_MAX_BUILD_ID = 40


class Build(NamedTuple):
    """The build that a file was. A mapping that fails the `check` may have held another."""

    image: Image
    unwind_table: bytes = b""
    check: Check = always


class Builds:
    def __init__(
        self,
        header: Header,
        survey: Survey,
        origin: Origin,
        overwrites: Overwrites,
        sink: Sink,
        *,
        unwinds: bool,
    ) -> None:
        self._header, self._survey, self._origin, self._sink = header, survey, origin, sink
        self._overwrites, self._unwinds = overwrites, unwinds

    def identify(self, file: File) -> Build:
        path = os.fsdecode(file.name.removesuffix(DELETED))
        if not os.path.isabs(path):
            return Build(Image(path))
        if file.build_id:
            return self._by_build_id(Image(path, file.build_id))
        if (listed := self._listed(file.name)) and len(self._survey.versions[file.name]) == 1:
            if check := self._check_listed(file, path, listed):
                return self._by_build_id(Image(path, listed))._replace(check=check)
            return Build(Image(path))
        with opened([path] if self._origin.is_this_host else []) as streams:
            for stream in streams:
                if is_inode_of(file, stream):
                    build = build_of(stream)
                    if check := self._overwrites.of_inode(file, path, build, stream):
                        return self._read(Image(path, build), stream)._replace(check=check)
        return Build(Image(path))

    def identify_vdso(self, *, is_64_bit: bool, is_this_kernel: Callable[[], bool]) -> Build:
        own = io.BytesIO(own_vdso() if is_64_bit else b"")
        own_build = build_of(own) if own.getvalue() else None
        listed = self._listed(_VDSO if is_64_bit else b"[vdso32]")
        image = Image(VDSO_IMAGE, listed or (own_build if is_this_kernel() else None))
        if image.build is None:
            return Build(image)
        return self._read(image, own) if image.build == own_build else self._by_build_id(image)

    def _listed(self, name: bytes) -> str | None:
        listed = self._header.build_ids.get(name, ())
        return next(iter(listed)) if len(listed) == 1 else None

    def _check_listed(self, file: File, path: str, listed: str) -> Check | None:
        """Return the check that a mapping was of the build that perf listed for its path.

        perf lists what each path holds as it ends, which is not always what ran. Returns None if
        it read another file: one that took the path, or the host's in place of a container's.
        """
        origin = self._origin
        if _INJECTED.fullmatch(path):
            return always
        with opened([path, *origin.cached(listed, "elf")]) as streams:
            for stream in streams:
                if is_inode_of(file, stream) and _has_build_id(stream, listed):
                    return self._overwrites.of_listed(file, path, listed, stream)
        with opened([path] if file.inode else []) as streams:
            for stream in streams:
                was_there = os.fstat(stream.fileno()).st_ctime_ns <= origin.written_ns
                if was_there and _has_build_id(stream, listed) and origin.sees_same_files:
                    return None
        with opened([(origin.root or "") + path]) as streams:
            for stream in streams:
                if _has_build_id(stream, listed):
                    return self._overwrites.of_copy(stream)
        return always

    def _by_build_id(self, image: Image) -> Build:
        assert image.build
        is_file = image.kind.is_file
        paths = [
            root + image.path for root in (self._origin.root, "") if is_file and root is not None
        ]
        paths += self._origin.cached(image.build, "elf" if is_file else "vdso")
        with opened(paths) as streams:
            for stream in streams:
                with contextlib.suppress(DamagedElf):
                    found = ElfFile(stream).build_id()
                    if found and image.build in (found, found[:_MAX_BUILD_ID]):
                        return self._read(image._replace(build=found), stream)
        return Build(image)  # A report looks further, and says where.

    def _read(self, image: Image, stream: BinaryIO) -> Build:
        table = b""
        with contextlib.suppress(DamagedElf):
            elf = ElfFile(stream)
            image = self._sink.keep_symbols(image, read_symbols(elf))
            if self._unwinds:
                from opcollect.unwind.builder import build_table  # Few recordings need it.

                table = build_table(elf)
        return Build(image, table)


def _has_build_id(stream: BinaryIO, listed: str) -> bool:
    with contextlib.suppress(DamagedElf):
        return (ElfFile(stream).build_id() or "")[:_MAX_BUILD_ID] == listed
    return False
