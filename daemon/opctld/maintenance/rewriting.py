"""Replaces a file of a session in small steps, between which flushes may append to it."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO, TypeVar

from opcore.atomic import TEMPORARY_PREFIX
from opcore.errors import StoreError
from opcore.store.blocks import PREAMBLE_SIZE, Header, Reader
from opcore.store.floor import BelowFloor, Disk, Space
from opcore.store.folder import DISK_BLOCK_BYTES, Folder, store_errors

_Result = TypeVar("_Result")
# Work that pauses at each yield, so that the control thread can serve commands and flush.
Steps = Generator[None, None, _Result]

_TEMPORARY_NAME = f"{TEMPORARY_PREFIX}compaction"
_COPY_BYTES = 1 << 20
_COMPARED_BYTES = 4096
# No single sync has more than this to write.
_SYNC_BYTES = 4 << 20


def paced(reader: Reader) -> Iterator[Header | None]:
    """Yield a file's headers, and None wherever it is time for a pause."""
    for count, header in enumerate(reader.headers()):
        if count % 512 == 0:
            yield None
        yield header


class Rewrite:
    """A file's new copy. A crash leaves the old or the new, and a reader keeps the one it has."""

    def __init__(
        self, folder: Folder, name: str, source: Reader, temporary: BinaryIO, floor_bytes: int
    ) -> None:
        self._folder, self._name, self._source, self._temporary = folder, name, source, temporary
        self._floor_bytes = floor_bytes
        self._granted_bytes = 0  # The size up to which the copy is known to fit
        self._unsynced = self.size = 0

    def write(self, data: bytes) -> None:
        if self.size + len(data) > self._granted_bytes:
            self._find_room(len(data))
        with store_errors("compact", self._source.name):
            self._temporary.write(data)
        self.size += len(data)
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_BYTES:
            self._sync()

    def copy(self, start: int, end: int) -> Steps[None]:
        for position in range(start, end, _COPY_BYTES):
            length = min(end - position, _COPY_BYTES)
            data = self._source.read(position, length)
            if len(data) != length:
                raise self._changed()
            self.write(data)
            yield

    def finish(self, tail_at: int, settle: Callable[[], object]) -> Steps[None]:
        """Add the old file from `tail_at` on. After the last pause, nothing can come between."""
        yield from self.copy(tail_at, self._source.size)
        settle()
        descriptor = self._folder.open(self._name, os.O_RDONLY)
        with store_errors("compact", self._source.name), open(descriptor, "rb") as live:
            # Someone may have cut it, or removed it and left a flush to begin another.
            start = live.seek(max(self._source.size - _COMPARED_BYTES, 0))
            length = self._source.size - start
            if len(end := live.read(length)) < length or end != self._source.read(start, length):
                raise self._changed()
            while data := live.read(_COPY_BYTES):
                self.write(data)
            # A flush may have raised the file's format since its preamble was copied.
            self._temporary.seek(0)
            self._temporary.write(os.pread(live.fileno(), PREAMBLE_SIZE, 0))
        self._sync()
        self._folder.rename(_TEMPORARY_NAME, self._name)

    def _find_room(self, needed_bytes: int) -> None:
        """Check that the next megabyte fits. It is measured anew, since flushes go on meanwhile."""
        with store_errors("compact", self._source.name):
            self._temporary.flush()
        disk = self._folder.disk()
        room_bytes = max(disk.spare.bytes, self._floor_bytes - self.size) - DISK_BLOCK_BYTES
        if room_bytes < needed_bytes:
            raise BelowFloor(self._source.name, disk.floor)
        self._granted_bytes = self.size + min(room_bytes, max(needed_bytes, _COPY_BYTES))

    def _sync(self) -> None:
        with store_errors("compact", self._source.name):
            self._temporary.flush()
            os.fsync(self._temporary.fileno())
        self._unsynced = 0

    def _changed(self) -> StoreError:
        return StoreError(f"{self._source.name} was cut or replaced while it was being compacted")


@contextlib.contextmanager
def rewriting(
    folder: Folder, name: str, source: Reader, credit_bytes: int | None
) -> Iterator[Rewrite]:
    """Yield a rewrite. Unless that is finished, the file stays as it was. Raises BelowFloor.

    A rewrite that makes room has `credit_bytes`, which are what spending the reserve has freed. Its
    copy may take those or half of what is free, at the floor too. Any other needs spare room.
    """
    folder.remove(_TEMPORARY_NAME)
    disk = folder.disk()
    if credit_bytes is None and not disk.spare.holds(Space(inodes=1)):
        raise BelowFloor(source.name, disk.floor)
    floor_bytes = 0 if credit_bytes is None else _usable_at_floor(disk, credit_bytes)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_quietly, folder.remove, _TEMPORARY_NAME)
        temporary = os.fdopen(
            folder.open(_TEMPORARY_NAME, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb"
        )
        cleanup.callback(_quietly, temporary.close)
        yield Rewrite(folder, name, source, temporary, floor_bytes)


def _usable_at_floor(disk: Disk, credit_bytes: int) -> int:
    return max(disk.room.bytes, disk.free.bytes // 2, credit_bytes)


def _quietly(action: Callable[..., object], *arguments: object) -> None:
    """Ignore errors: the copy is synced or given up, and the next pass removes what is left."""
    with contextlib.suppress(OSError, StoreError):
        action(*arguments)
