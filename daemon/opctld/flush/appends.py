"""Appends to many files and syncs them together, so that they share the file system's commits."""

import contextlib
import os
from collections.abc import Callable
from typing import Self

from opcollect.perf import syscalls
from opcore.errors import StoreError
from opcore.store import blocks, journal
from opcore.store.floor import Disk, Space
from opcore.store.folder import DISK_BLOCK_BYTES, Folder, disk_growth, release, store_errors

# A file's inode and size as we left it.
FileEnd = tuple[int, int]
# The folder, name and earlier size of each file that an unfinished flush has touched.
Undo = list[tuple[str, str, int]]

_MAX_OPEN_FILES = 32


class Appends:
    """A batch of appends, all on disk once its `with` block has ended without an error.

    Samples are refused at the file system's floor. The journal is not, since expiry, `reset` and
    `shutdown` each need an entry.
    """

    def __init__(self, session: Folder, undo: Undo) -> None:
        self._session, self._undo = session, undo
        self._unsynced: dict[int, str] = {}
        self._grown_folders: set[str] = set()
        self._disk: Disk | None = None  # Measured once, and then reduced by each write
        self.written_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self._sync_files()
                for name in sorted(self._grown_folders):
                    with self._session.folder(name) as folder:
                        folder.sync()
        finally:
            for descriptor, path in self._unsynced.items():
                with contextlib.suppress(StoreError):
                    release(descriptor, path)

    def add(
        self,
        folder: Folder,
        folder_name: str,
        name: str,
        magic: bytes,
        start: Callable[[], bytes],
        data: bytes,
    ) -> FileEnd:
        """Append `data`, and return the file's new end. `start` gives a new file's beginning."""
        if len(self._unsynced) == _MAX_OPEN_FILES:
            self._sync_files()
        if name != journal.FILE_NAME:
            self._take_room(Space(len(data) + DISK_BLOCK_BYTES, not folder.has(name)))
        descriptor = folder.open(name, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        path = self._unsynced[descriptor] = f"{folder.path}/{name}"
        with store_errors("write", path):
            status = os.fstat(descriptor)
            preamble = os.pread(descriptor, blocks.PREAMBLE_SIZE, 0)
            # A journal is the same in both formats, and so keeps its number.
            if blocks.check_preamble(preamble, magic, path) == 1 and name != journal.FILE_NAME:
                _raise_format(folder, name, magic)
            self._undo.append((folder_name, name, status.st_size))
            if not status.st_size:
                data = start() + data
                self._grown_folders.add(folder_name)
            self.written_bytes += disk_growth(status.st_size, status.st_size + len(data))
            written = 0
            while written < len(data):
                written += os.write(descriptor, data[written:])
            syscalls.start_writeback(descriptor)
        return status.st_ino, status.st_size + written

    def _take_room(self, needed: Space) -> None:
        disk = self._disk or self._session.disk()
        disk.require(needed, self._session.path)
        self._disk = disk._replace(free=disk.free.minus(needed))

    def _sync_files(self) -> None:
        for descriptor, path in list(self._unsynced.items()):
            with store_errors("write", path):
                os.fdatasync(descriptor)
            release(descriptor, self._unsynced.pop(descriptor))


def _raise_format(folder: Folder, name: str, magic: bytes) -> None:
    """Give a file the present format's number, and sync that before anything is appended.

    A reader takes the file's size before it reads the preamble. So an older opctl either refuses
    the file, or sees none of what follows.
    """
    # Linux ignores the offset of a pwrite on a descriptor that has O_APPEND.
    descriptor = folder.open(name, os.O_WRONLY)
    try:
        os.pwrite(descriptor, blocks.preamble(magic), 0)
        os.fdatasync(descriptor)
    finally:
        os.close(descriptor)
