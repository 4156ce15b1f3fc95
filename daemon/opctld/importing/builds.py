"""Finds out which build each mapped file was, and keeps its symbols if it is at hand.

A path proves nothing. A build is known by a build ID in the recording. perf writes none with -z or
into a pipe, and then only the very inode that was mapped will do, unchanged since.
"""

import contextlib
import fcntl
import io
import os
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from opcore.elf.file import DamagedElf, ElfFile, build_of
from opcore.elf.symbols import read_symbols
from opcore.store.samplefile import Image
from opcore.vdso import own_vdso
from opctld.importing.header import Header
from opctld.importing.origin import Origin, open_regular
from opctld.importing.output import Output
from opctld.importing.processes import File
from opctld.importing.survey import NEVER, Survey

DELETED = b" (deleted)"
_VDSO = b"[vdso]"
_FS_IOC_GETVERSION = 0x80087601
# The longest build ID that perf's records hold, in hex. One of that length may have been cut.
_MAX_BUILD_ID = 40


class Build(NamedTuple):
    """A mapping from before `since_ns` held something else."""

    image: Image
    unwind_table: bytes = b""
    since_ns: int = 0


class Builds:
    def __init__(
        self, header: Header, survey: Survey, origin: Origin, output: Output, *, unwinds: bool
    ) -> None:
        self._header, self._survey, self._origin, self._output = header, survey, origin, output
        self._unwinds = unwinds

    def identify(self, file: File) -> Build:
        path = os.fsdecode(file.name.removesuffix(DELETED))
        if not path.startswith("/"):
            return Build(Image(path))
        if file.build_id:
            return self._by_build_id(Image(path, file.build_id))
        if (listed := self._listed(file.name)) and len(self._survey.versions[file.name]) == 1:
            moved_ns = self._moved_in_at(file, path, listed)
            if moved_ns == NEVER:
                return Build(Image(path))
            build = self._by_build_id(Image(path, listed))
            return build._replace(since_ns=max(self._replaced_at(path), moved_ns))
        with _opened([path] if self._origin.is_this_host else []) as streams:
            for stream in streams:
                if _is_inode_of(file, stream):
                    image = Image(path, build_of(stream))
                    since_ns = self._changed_at(image, os.fstat(stream.fileno()))
                    if since_ns < self._origin.end_ns:
                        return self._read(image, stream)._replace(since_ns=since_ns)
        return Build(Image(path))

    def identify_vdso(self, *, is_64_bit: bool, is_this_kernel: Callable[[], bool]) -> Build:
        own = io.BytesIO(own_vdso() if is_64_bit else b"")
        own_build = build_of(own) if own.getvalue() else None
        listed = self._listed(_VDSO if is_64_bit else b"[vdso32]")
        image = Image(_VDSO.decode(), listed or (own_build if is_this_kernel() else None))
        if image.build is None:
            return Build(image)
        return self._read(image, own) if image.build == own_build else self._by_build_id(image)

    def _listed(self, name: bytes) -> str | None:
        listed = self._header.build_ids.get(name, ())
        return next(iter(listed)) if len(listed) == 1 else None

    def _replaced_at(self, path: str) -> int:
        """perf lists what each path holds as it ends, which is not always what ran."""
        with contextlib.suppress(OSError):
            # It takes more than a guess at the clock to overrule a build ID.
            written_ns = os.stat(path).st_mtime_ns - self._origin.doubt_ns
            if self._origin.is_this_boot and written_ns <= self._origin.end_ns:
                return written_ns
        return 0

    def _moved_in_at(self, file: File, path: str, listed: str) -> int:
        """As _replaced_at, for `mv` and `cp -p`, which bring an old mtime along.

        NEVER if perf read another file than the one that was mapped: one that took its path, or
        the host's in place of a container's.
        """
        origin = self._origin
        with _opened([path] if origin.is_this_boot and file.inode else []) as streams:
            for stream in streams:
                status = os.fstat(stream.fileno())
                if (
                    status.st_ctime_ns <= origin.written_ns
                    and status.st_mtime_ns <= origin.end_ns
                    and build_of(stream)[:_MAX_BUILD_ID] == listed
                ):
                    if not _is_inode_of(file, stream):
                        return NEVER
                    # With a second link, the ctime may be that of perf's own link into its cache.
                    if status.st_nlink == 1:
                        return status.st_ctime_ns - origin.doubt_ns
        return 0

    def _changed_at(self, image: Image, status: os.stat_result) -> int:
        """Any later `perf record` links the file into its cache, which moves the ctime alone."""
        for path in self._origin.cached(image.build or "", "elf"):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(path), status):
                    return status.st_mtime_ns
        return max(status.st_ctime_ns, status.st_mtime_ns)

    def _by_build_id(self, image: Image) -> Build:
        assert image.build
        is_file = image.path.startswith("/")
        paths = [
            root + image.path for root in (self._origin.root, "") if is_file and root is not None
        ]
        paths += self._origin.cached(image.build, "elf" if is_file else "vdso")
        with _opened(paths) as streams:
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
            image = self._output.keep(image, read_symbols(elf))
            if self._unwinds:
                from opctld.unwinding.builder import build_table  # Few recordings need it.

                table = build_table(elf)
        return Build(image, table)


@contextlib.contextmanager
def _opened(paths: list[str]) -> Iterator[Iterator[BinaryIO]]:
    with contextlib.ExitStack() as stack:
        descriptors = (found for path in paths if (found := open_regular(path)) is not None)
        yield (stack.enter_context(open(found, "rb")) for found in descriptors)


def _is_inode_of(file: File, stream: BinaryIO) -> bool:
    """The device is left out: overlayfs and btrfs tell stat() another than they tell perf."""
    if os.fstat(stream.fileno()).st_ino != file.inode:
        return False
    try:
        (generation,) = struct.unpack_from("=I", fcntl.ioctl(stream, _FS_IOC_GETVERSION, bytes(8)))
    except OSError:
        return True
    return file.generation in (0, generation)
