"""The limits on what a .tar.zst may unpack to, with the compressed files that it holds."""

import contextlib
import os
from typing import BinaryIO

import zstandard

from opcore.store import blocks, expansion, job_files, journal, kept, samplefile

# An archive may unpack to this many bytes, or to this many times its size, whichever is more.
_ALWAYS_ALLOWED_BYTES, _MAX_RATIO = 1024**3, 100
# Each file that opctl writes has a hash in its name, which does not compress.
_ALWAYS_ALLOWED_MEMBERS, _BYTES_PER_MEMBER, _MAX_MEMBERS = 10_000, 32, 1_000_000
_MAX_FRAME_HEADER_BYTES = 18


class PastLimit(Exception):
    """An archive exceeds a limit, which the message names."""


class Limits:
    """Counts what has been unpacked of an archive of `size` bytes. Its methods raise PastLimit."""

    def __init__(self, size: int) -> None:
        self._max_bytes = max(_ALWAYS_ALLOWED_BYTES, _MAX_RATIO * size)
        self._max_members = min(_ALWAYS_ALLOWED_MEMBERS + size // _BYTES_PER_MEMBER, _MAX_MEMBERS)
        # Samples end up in memory, so the whole archive gets no more than one of its files would.
        self._max_sample_bytes = expansion.SPARE_BYTES + expansion.MAX_RATIO * size
        self._bytes = self._members = self._sample_bytes = 0

    def add_member(self, size: int) -> None:
        """Count a file or a folder, before it is made."""
        self._members += 1
        if self._members > self._max_members:
            raise PastLimit(f"it unpacks to more than {self._max_members:,} files and folders")
        self._add_bytes(size)

    def add_nested(self, name: str, file: BinaryIO) -> None:
        """Count the decompressed size that a kept file or a file of blocks declares."""
        file.flush()

        def read(start: int, length: int) -> bytes:
            return os.pread(file.fileno(), length, start)

        if name.endswith(kept.SUFFIX):
            with contextlib.suppress(zstandard.ZstdError):
                size = zstandard.frame_content_size(read(0, _MAX_FRAME_HEADER_BYTES))
                self._add_bytes(max(size, 0))
        elif magic := _magic_of(name):
            reader = blocks.Reader(read, file.tell(), magic, name)
            self._add_sample_bytes(reader.size)
            for header in reader.headers():
                self._add_sample_bytes(reader.unpacked_size(header))

    def _add_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._max_bytes:
            raise PastLimit(f"it unpacks to more than {self._max_bytes:,} bytes")

    def _add_sample_bytes(self, size: int) -> None:
        self._sample_bytes += size
        if self._sample_bytes > self._max_sample_bytes:
            raise PastLimit(
                f"its samples and journals unpack to more than {self._max_sample_bytes:,} bytes"
            )


def _magic_of(name: str) -> bytes | None:
    """Return the magic number of a file of blocks, or None for any other file."""
    if name.endswith(samplefile.SUFFIX):
        return samplefile.MAGIC
    if name.endswith(job_files.SUFFIX):
        return job_files.MAGIC
    return journal.MAGIC if name == journal.FILE_NAME else None
