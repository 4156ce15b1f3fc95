"""A directory held by descriptor, inside which no symlink is ever followed."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Self

from opcore.atomic import TEMPORARY_PREFIX, replacing_at
from opcore.errors import StoreError
from opcore.store import stalls
from opcore.store.floor import Disk, Space

# The least that a file takes, on most file systems.
DISK_BLOCK_BYTES = 4096
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_REPAIR = "see to that file system, of which `dmesg` may say more, then try again"
_CURES = {
    errno.ENOSPC: "free some space on that file system, then try again",
    errno.EDQUOT: "free some space within the quota, then try again",
    errno.EROFS: "make that file system writable, or choose another --session-dir",
    errno.EIO: _REPAIR,
    errno.ESTALE: _REPAIR,
    errno.ENOTCONN: _REPAIR,
    errno.EACCES: "run this as the directory's owner, or choose another --session-dir",
    errno.EPERM: "run this as the directory's owner, or choose another --session-dir",
    errno.ELOOP: "opctl follows no symlink inside a session directory: remove it",
    errno.ENOTDIR: "a symlink or a file stands where a folder belongs: remove it",
}


@contextlib.contextmanager
def store_errors(action: str, path: str) -> Iterator[None]:
    """Report a failed system call as a StoreError with its cure, and let one that hangs be seen."""
    call = stalls.begin(action, path)
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"cannot {action} {path}: {error.strerror}",
            hint=_CURES.get(error.errno or 0, "check the path, or choose another --session-dir"),
        ) from error
    finally:
        stalls.end(call)


def release(descriptor: int, path: str) -> None:
    """Close a descriptor. On a network file system, even that can fail or hang."""
    with store_errors("close", path):
        os.close(descriptor)


class Folder:
    """An open directory. What it creates is readable by `group`, if any, and not by others.

    With `keeps_floor`, files in its subfolders are not written into the file system's floor. Its
    own are few and small, and hold the state that commands need in order to make room.
    """

    def __init__(self, descriptor: int, path: str, group: int | None = None) -> None:
        self.descriptor = descriptor
        self.path = path
        self.group = group
        self.keeps_floor = self._is_below_root = False
        self.floor_share = 1.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        release(self.descriptor, self.path)

    def names(self) -> list[str]:
        # A descriptor of its own, because threads that share one also share its position.
        with self.folder(".") as own, store_errors("list", self.path):
            return sorted(os.listdir(own.descriptor))

    def has(self, name: str) -> bool:
        with store_errors("look for", f"{self.path}/{name}"):
            try:
                os.stat(name, dir_fd=self.descriptor, follow_symlinks=False)
            except FileNotFoundError:
                return False
        return True

    def size_of(self, name: str) -> int:
        """Return a file's size, or 0 if it is not there, as when it has just expired."""
        with store_errors("measure", f"{self.path}/{name}"), contextlib.suppress(FileNotFoundError):
            return os.lstat(name, dir_fd=self.descriptor).st_size
        return 0

    def is_removed(self) -> bool:
        with store_errors("look at", self.path):
            return os.fstat(self.descriptor).st_nlink == 0

    def disk(self) -> Disk:
        with store_errors("measure the file system of", self.path):
            return Disk.of(os.fstatvfs(self.descriptor), self.floor_share)

    def folder(self, name: str, *, create: bool = False) -> "Folder":
        path = f"{self.path}/{name}"
        is_new = False
        if create:
            with store_errors("create", path), contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=self.descriptor)
                is_new = True
        with store_errors("open", path):
            child = Folder(os.open(name, _OPEN_FOLDER, dir_fd=self.descriptor), path, self.group)
            child.keeps_floor = child._is_below_root = self.keeps_floor
            child.floor_share = self.floor_share
            try:
                if is_new or (create and child._is_half_made()):
                    self.share(child.descriptor, 0o750)
                    self.sync()
            except BaseException:
                child.close()
                raise
        return child

    def _is_half_made(self) -> bool:
        """Whether a crash or an error came after its mkdir, so that the group cannot read it."""
        return (
            self.group is not None
            and stat.S_IMODE(os.fstat(self.descriptor).st_mode) & 0o777 == 0o700
            and not self.names()
        )

    def open(self, name: str, flags: int, mode: int = 0o640) -> int:
        """Return a descriptor of the file, which must be a regular one."""
        path = f"{self.path}/{name}"
        with store_errors("open", path):
            flags |= os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(name, flags, 0o600, dir_fd=self.descriptor)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise StoreError(f"{path} is not a regular file", hint="remove it")
                if flags & os.O_CREAT and status.st_size == 0:
                    self.share(descriptor, mode)
            except BaseException:
                os.close(descriptor)
                raise
        return descriptor

    def read(self, name: str, limit: int = -1) -> bytes:
        descriptor = self.open(name, os.O_RDONLY)
        with store_errors("read", f"{self.path}/{name}"), open(descriptor, "rb") as file:
            return file.read(limit)

    def replace(self, name: str, pieces: Iterable[bytes], mode: int = 0o640) -> None:
        """Write a whole file, so that a crash leaves either the old one or the new."""
        self.require(Space(DISK_BLOCK_BYTES, 1))
        with (
            store_errors("write", f"{self.path}/{name}"),
            replacing_at(self.descriptor, name) as file,
        ):
            self.share(file.fileno(), mode)
            for piece in pieces:
                self.require(Space(len(piece) + DISK_BLOCK_BYTES))
                file.write(piece)
                file.flush()
        self.sync()

    def require(self, needed: Space) -> None:
        """Raise BelowFloor if this folder keeps the floor, and that much would not fit above."""
        if self._is_below_root:
            self.disk().require(needed, self.path)

    def rename(self, old: str, new: str) -> None:
        with store_errors("rename", f"{self.path}/{old}"):
            os.rename(old, new, src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor)
        self.sync()

    def remove(self, name: str) -> None:
        """Remove a file or a whole tree, if it is there."""
        with store_errors("remove", f"{self.path}/{name}"), contextlib.suppress(FileNotFoundError):
            try:
                os.unlink(name, dir_fd=self.descriptor)
            except IsADirectoryError:
                self._empty(name)
                os.rmdir(name, dir_fd=self.descriptor)

    def _empty(self, name: str) -> None:
        try:
            with self.folder(name) as child:
                for entry in child.names():
                    child.remove(entry)
        except StoreError:
            if self.has(name):  # Otherwise another process has just removed it.
                raise

    def remove_temporary_files(self) -> None:
        """Remove those that a crash left. The caller knows that none is being written."""
        for name in self.names():
            if name.startswith(TEMPORARY_PREFIX):
                self.remove(name)

    def sync(self) -> None:
        with store_errors("sync", self.path):
            os.fsync(self.descriptor)

    def share(self, descriptor: int, mode: int) -> None:
        if self.group is None:
            mode &= 0o700
        else:
            os.fchown(descriptor, -1, self.group)
        os.fchmod(descriptor, mode)


def disk_growth(old_size: int, new_size: int) -> int:
    """Return the bytes of the disk blocks that a file gains as its size changes."""
    return (-old_size // DISK_BLOCK_BYTES - -new_size // DISK_BLOCK_BYTES) * DISK_BLOCK_BYTES
