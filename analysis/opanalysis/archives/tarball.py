"""A folder as one .tar.zst, and back. What is unpacked may come from anyone."""

import io
import os
import shutil
import tarfile
import time
from typing import Any, BinaryIO

import zstandard

from opanalysis.archives import marker
from opanalysis.progress import steps
from opcore.errors import StoreError

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_MEMBERS = 1_000_000
_MAX_DEPTH = 16
# An archive may unpack to this many bytes, or to this many times its size, whichever is more.
_ALWAYS_ALLOWED_BYTES = 1024**3
_MAX_RATIO = 100
# tarfile holds extended headers in memory, however long they claim to be.
_MAX_HEADER_BYTES = 1024**2
# Four bytes of zstd can stand for 128 KiB, so this much input makes at most 32 MiB at once.
_INPUT_BYTES = 1024


def pack(folder: str, top: str, output: BinaryIO) -> None:
    """The members lie under the name `top`, and say nothing of who made them."""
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
            raise StoreError(f"{archive} is not an opctl archive", hint=marker.NOT_AN_ARCHIVE_CURE)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            limit = max(_ALWAYS_ALLOWED_BYTES, _MAX_RATIO * size)
            for _ in steps([archive], "Unpacking"):
                _extract(_Decompressed(file), target, limit)
        except _Refused as error:
            raise StoreError(
                f"{archive} is refused: {error}", hint=marker.NOT_AN_ARCHIVE_CURE
            ) from None
        except (tarfile.TarError, zstandard.ZstdError, EOFError, ValueError, RecursionError) as why:
            raise StoreError(
                f"{archive} is cut short or damaged: {why}",
                hint="copy it again, or make it anew with `opctl archive`",
            ) from why
        except OSError as error:
            raise StoreError(
                f"cannot unpack {archive} into {target}: {error.strerror}",
                hint="set TMPDIR to a folder with more room",
            ) from error
    inside = [os.path.join(target, name) for name in os.listdir(target)]
    return inside[0] if len(inside) == 1 and os.path.isdir(inside[0]) else target


class _Refused(Exception):
    """The archive holds something that `pack` never writes."""


class _Decompressed(io.RawIOBase):
    """Unlike zstandard's own reader, this fails on input that ends within a frame."""

    def __init__(self, file: BinaryIO) -> None:
        self.allowance = _MAX_HEADER_BYTES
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
        self.allowance -= count
        if self.allowance < 0:
            raise _Refused("it holds too much that belongs to no file")
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count


def _extract(stream: _Decompressed, target: str, limit: int) -> None:
    left = limit
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        for count, member in enumerate(tar):
            path = os.path.join(target, *_safe_parts(member))
            # Headers count too: tarfile remembers every one.
            left -= member.size + member.offset_data - member.offset
            if left < 0 or count >= _MAX_MEMBERS:
                raise _Refused(f"it unpacks to more than {limit:,} bytes or {_MAX_MEMBERS:,} files")
            stream.allowance = member.size + _MAX_HEADER_BYTES
            try:
                os.makedirs(path if member.isdir() else os.path.dirname(path), 0o700, exist_ok=True)
                if content := tar.extractfile(member):
                    with open(path, "xb") as file:
                        os.fchmod(file.fileno(), 0o600)
                        shutil.copyfileobj(content, file)
            except (FileExistsError, NotADirectoryError):
                raise _Refused(f"{member.name!r} collides with another member") from None
    stream.readall()  # The checksum comes last.


def _safe_parts(member: tarfile.TarInfo) -> list[str]:
    """No link is ever made, so a relative name without `..` cannot leave the target."""
    is_plain = member.type in (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE)
    if not is_plain or member.issparse() or member.size < 0:
        raise _Refused(f"{member.name!r} is neither a regular file nor a folder")
    parts = member.name.split("/")
    if member.name.startswith("/") or ".." in parts:
        raise _Refused(f"{member.name!r} lies outside it")
    if len(parts) > _MAX_DEPTH:
        raise _Refused(f"{member.name!r} lies too deep")
    return parts
