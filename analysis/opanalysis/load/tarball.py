"""Packs a folder into a .tar.zst, and unpacks one, which may come from anyone."""

import errno
import io
import os
import shutil
import tarfile
import time
from typing import Any, BinaryIO

import zstandard

from opanalysis.load import archive_marker
from opanalysis.load.archive_limits import Limits, PastLimit
from opanalysis.progress import steps
from opcore.errors import StoreError

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_DEPTH = 16
# tarfile holds extended headers in memory, however long they claim to be, and some releases take
# quadratic time over them. It reads ahead by a record of 10 KiB.
_MAX_HEADER_BYTES = 4096
_READ_AHEAD_BYTES = 2 * tarfile.RECORDSIZE
_MAX_PADDING_BYTES = 1024**2
_MAX_GLOBAL_KEYS = 16
_NO_FILES = "it holds too much that belongs to no file"
# Four bytes of zstd can stand for 128 KiB, so this much input makes at most 32 MiB at once.
_INPUT_BYTES = 1024


def pack(folder: str, top: str, output: BinaryIO) -> None:
    """Write the folder's files under the name `top`, with no record of their owner."""
    names = sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, files in os.walk(folder)
        for name in files
    )
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    with (
        compressor.stream_writer(output, closefd=False) as stream,
        tarfile.open(fileobj=stream, mode="w|") as tar,
    ):
        for name in steps(names, "Compressing"):
            with open(os.path.join(folder, name), "rb") as file:
                member = tarfile.TarInfo(f"{top}/{name}")
                member.size = os.fstat(file.fileno()).st_size
                member.mode, member.mtime = 0o600, int(time.time())
                tar.addfile(member, file)


def unpack(archive: str, target: str) -> str:
    """Fill the empty folder `target`, and return the folder in it that holds the profile."""
    with open(archive, "rb") as file:
        if file.read(len(_ZSTD_MAGIC)) != _ZSTD_MAGIC:
            raise StoreError(
                f"{archive} is not an opctl archive", hint=archive_marker.NOT_AN_ARCHIVE_CURE
            )
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            for _ in steps([archive], "Unpacking"):
                _extract(_Decompressed(file), target, Limits(size))
        except PastLimit as error:
            raise StoreError(
                f"{archive} is refused: {error}",
                hint="if you trust it, unpack it with `tar --zstd -xf`, and give the folder",
            ) from None
        except _Refused as error:
            raise StoreError(
                f"{archive} is refused: {error}", hint=archive_marker.NOT_AN_ARCHIVE_CURE
            ) from None
        except (tarfile.TarError, zstandard.ZstdError, EOFError, ValueError, RecursionError) as why:
            raise StoreError(
                f"{archive} is cut short or damaged: {why}",
                hint="copy it again, or make it anew with `opctl archive`",
            ) from why
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise StoreError(
                    f"{archive} is refused: a name in it is too long",
                    archive_marker.NOT_AN_ARCHIVE_CURE,
                ) from None
            raise StoreError(
                f"cannot unpack {archive} into {target}: {error.strerror}",
                hint="set TMPDIR to a folder with more room",
            ) from error
    inside = [os.path.join(target, name) for name in os.listdir(target)]
    return inside[0] if len(inside) == 1 and os.path.isdir(inside[0]) else target


class _Refused(Exception):
    """The archive holds something that `pack` never writes."""


class _Decompressed(io.RawIOBase):
    """A zstd stream that, unlike zstandard's own reader, fails if it ends within a frame.

    The caller sets `bytes_allowed` to how much may be read next.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.bytes_allowed = _READ_AHEAD_BYTES
        self._file = file
        self._decompressor = zstandard.ZstdDecompressor()
        self._frame = self._decompressor.decompressobj()
        self._ready = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            data = (self._frame.eof and self._frame.unused_data) or self._file.read(_INPUT_BYTES)
            if not data:
                if not self._frame.eof:
                    raise EOFError("it ends too soon")
                return 0
            if self._frame.eof:
                self._frame = self._decompressor.decompressobj()
            self._ready = memoryview(self._frame.decompress(data))
        count = min(len(buffer), len(self._ready))
        self.bytes_allowed -= count
        if self.bytes_allowed < 0:
            raise _Refused(_NO_FILES)
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count


def _extract(stream: _Decompressed, target: str, limits: Limits) -> None:
    folders = {target}
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        end = 0
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # It would remember every one.
            parts = _safe_parts(member)
            # A global header is copied into each member that follows.
            if (
                member.offset_data - end > _MAX_HEADER_BYTES
                or len(tar.pax_headers) > _MAX_GLOBAL_KEYS
            ):
                raise _Refused(_NO_FILES)
            limits.add_member(tar.offset - end)
            end = tar.offset
            try:
                for depth in range(1, len(parts) + member.isdir()):
                    if (folder := os.path.join(target, *parts[:depth])) not in folders:
                        limits.add_member(0)
                        os.makedirs(folder, 0o700, exist_ok=True)
                        folders.add(folder)
                if content := tar.extractfile(member):
                    stream.bytes_allowed = member.size + _READ_AHEAD_BYTES
                    with open(os.path.join(target, *parts), "xb+") as file:
                        os.fchmod(file.fileno(), 0o600)
                        shutil.copyfileobj(content, file)
                        limits.add_nested(parts[-1], file)
            except (FileExistsError, NotADirectoryError):
                raise _Refused(f"{member.name!r} collides with another member") from None
            stream.bytes_allowed = _READ_AHEAD_BYTES
    stream.bytes_allowed = _MAX_PADDING_BYTES
    stream.readall()  # The checksum comes last.


def _safe_parts(member: tarfile.TarInfo) -> list[str]:
    """Split a member's name, and refuse a member that could be written outside the target.

    No link is ever made, so a relative name without `..` is safe.
    """
    is_plain = member.type in (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE)
    if not is_plain or member.issparse() or member.size < 0:
        raise _Refused(f"{member.name!r} is neither a regular file nor a folder")
    parts = member.name.split("/")
    if member.name.startswith("/") or ".." in parts:
        raise _Refused(f"{member.name!r} lies outside it")
    if len(parts) > _MAX_DEPTH:
        raise _Refused(f"{member.name!r} lies too deep")
    return parts
