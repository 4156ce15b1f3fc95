"""Who is writing to a session directory, on any host, and a mutex that needs no file lock.

flock() is local to a node on GPFS, and missing on some Lustre mounts. So each writer also keeps an
empty file in `writers/`, whose name says which process it is, and whose time it renews.
"""

import contextlib
import errno
import fcntl
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

from opcore import proc
from opcore.errors import StoreBusy, StoreError
from opcore.store import layout
from opcore.store.folder import Folder, store_errors

DAEMON, RECORDING, RANK = "daemon", "recording", "rank"
RENEWAL_SECONDS = 10
# After this long without a renewal, a writer on another host is taken to be dead.
EXPIRY_SECONDS = 60
# For this long, the lease of a dead recording stays to tell reports that it did not just end.
EVIDENCE_SECONDS = 3600
_FOLDER = "writers"
_MUTEX = "mutex"
_NAME = re.compile(r"(\w+),(\w+),([\w-]*),(\d{1,9}),(\d*),([^,/]+)", re.ASCII)


class Writer(NamedTuple):
    """A writing process. `pid_space` names the boot and the PID namespace of its `pid`."""

    token: str
    kind: str
    pid_space: str
    pid: int
    start_ticks: str
    host: str

    @classmethod
    def this_process(cls, kind: str) -> Self:
        pid = os.getpid()
        token, start_ticks = os.urandom(8).hex(), _start_ticks(pid) or ""
        return cls(token, kind, _pid_space(), pid, start_ticks, layout.host_name())

    @classmethod
    def parse(cls, name: str) -> Self | None:
        match = _NAME.fullmatch(name)
        return match and cls(match[1], match[2], match[3], int(match[4]), match[5], match[6])

    @property
    def name(self) -> str:
        return ",".join(map(str, self))

    @property
    def is_elsewhere(self) -> bool:
        return self.host != layout.host_name()

    def describe(self) -> str:
        what = "a daemon" if self.kind == DAEMON else "a recording"
        return f"{what} on {self.host} (pid {self.pid})"


class InUseElsewhere(StoreBusy):
    """A live process on another host writes there, so waiting a moment will not help."""


class Lease:
    """This process's file in `writers/`. A full disk leaves it out until a renewal finds room."""

    def __init__(self, root: Folder, kind: str) -> None:
        self.writer = Writer.this_process(kind)
        self._root = root
        self._descriptor: int | None = None
        self._is_released = False
        with _unless_full():
            self._create()

    def renew(self) -> None:
        """Update the lease's time. Call it every RENEWAL_SECONDS, from any thread."""
        with contextlib.suppress(StoreError):
            try:
                with store_errors("renew the lease in", self._root.path):
                    os.utime(f"{_FOLDER}/{self.writer.name}", dir_fd=self._root.descriptor)
            except StoreError:
                if not self._is_released:
                    self._create()

    def release(self) -> None:
        self._is_released = True
        with contextlib.suppress(StoreError, OSError), self._root.folder(_FOLDER) as folder:
            self._close()  # First, since NFS keeps an open file under another name.
            folder.remove(self.writer.name)

    def _create(self) -> None:
        self._close()
        with self._root.folder(_FOLDER, create=True) as folder:
            self._descriptor = _hold(folder, self.writer.name)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with store_errors("close the lease in", self._root.path):
                os.close(descriptor)


def others(root: Folder) -> list[Writer]:
    """Return the live writers other than this process, and remove leases of no more use."""
    if not root.has(_FOLDER):
        return []
    live, own = [], (_pid_space(), os.getpid(), _start_ticks(os.getpid()))
    with root.folder(_FOLDER) as folder:
        names = folder.names()
        _remove_dead_candidates(folder, names)
        for writer in filter(None, map(Writer.parse, names)):
            if (writer.pid_space, writer.pid, writer.start_ticks) == own:
                continue
            if _is_alive(folder, writer):
                live.append(writer)
            elif writer.kind == DAEMON or (_age(folder, writer) or 0) > EVIDENCE_SECONDS:
                with contextlib.suppress(StoreError):
                    folder.remove(writer.name)
    return live


def is_alive(root: Folder, writer: Writer) -> bool | None:
    """Whether the writer is still running, or None if it has no lease."""
    if not root.has(_FOLDER):
        return None
    with root.folder(_FOLDER) as folder:
        if _is_alive(folder, writer):
            return True
        return False if folder.has(writer.name) else None


def refusal(root: Folder, writers: list[Writer]) -> StoreBusy:
    """Return the error for a change that these writers are in the way of."""
    writer = min(writers, key=lambda writer: writer.is_elsewhere)
    if writer.kind == DAEMON:
        hint = "run this on that host, or end the daemon there with `opctl shutdown`"
    else:
        hint = "wait until it has ended, or give this a --session-dir of its own"
    if writer.is_elsewhere:
        hint += f"; if it was killed, try again in {EXPIRY_SECONDS} s"
    kind = InUseElsewhere if writer.is_elsewhere else StoreBusy
    return kind(f"another opctl is using {root.path}: {writer.describe()}", hint)


@contextlib.contextmanager
def mutex(root: Folder) -> Iterator[None]:
    """Keep all hosts from renaming sessions or removing kept files. Hold it only for a moment."""
    while True:
        with trying_mutex(root) as is_held:
            if is_held:
                yield
                return
        wait_for_mutex(root)


@contextlib.contextmanager
def trying_mutex(root: Folder) -> Iterator[bool]:
    """Take the mutex if it is free, and yield whether it was. A full disk counts as success.

    It is a folder with its holder's lease in it, since a rename replaces only an empty folder.
    """
    name = Writer.this_process(_MUTEX).name
    temporary, is_held = f".{name}", True
    with contextlib.ExitStack() as cleanup:
        with _unless_full():
            folder = cleanup.enter_context(root.folder(_FOLDER, create=True))
            cleanup.callback(_release_mutex, folder, temporary, name)
            with folder.folder(temporary, create=True) as made:
                cleanup.callback(_close_quietly, _hold(made, name))
            with store_errors("lock", root.path):
                try:
                    parent = folder.descriptor
                    os.rename(temporary, _MUTEX, src_dir_fd=parent, dst_dir_fd=parent)
                except OSError as error:
                    if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                        raise
                    is_held = False
        yield is_held


def wait_for_mutex(root: Folder) -> None:
    """Return once nobody holds it. A holder that has died loses it."""
    pause = 0.002
    while _has_holder(root):
        time.sleep(pause)
        pause = min(2 * pause, 0.25)


def _has_holder(root: Folder) -> bool:
    try:
        with root.folder(_FOLDER) as folder, folder.folder(_MUTEX) as held:
            for name in held.names():
                if (holder := Writer.parse(name)) and _is_alive(held, holder):
                    return True
                held.remove(name)
    except StoreError as error:
        if _errno_of(error) not in (errno.ENOENT, errno.ESTALE):
            raise
    return False


def _remove_dead_candidates(folder: Folder, names: list[str]) -> None:
    """Remove the folders of processes that were killed as they tried to take the mutex."""
    for name in names:
        if name.startswith(".") and (maker := Writer.parse(name[1:])):
            with contextlib.suppress(StoreError, OSError):
                if maker.pid_space == _pid_space():
                    is_dead = not _is_alive(folder, maker)
                else:
                    made_at = os.lstat(name, dir_fd=folder.descriptor).st_mtime
                    is_dead = time.time() - made_at > EXPIRY_SECONDS
                if is_dead:
                    folder.remove(name)


def _release_mutex(folder: Folder, temporary: str, name: str) -> None:
    with contextlib.suppress(StoreError):
        folder.remove(temporary)
    with contextlib.suppress(StoreError), store_errors("unlock", folder.path):
        os.unlink(f"{_MUTEX}/{name}", dir_fd=folder.descriptor)
        os.rmdir(_MUTEX, dir_fd=folder.descriptor)


def _close_quietly(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        os.close(descriptor)


def _hold(folder: Folder, name: str) -> int:
    descriptor = folder.open(name, os.O_RDWR | os.O_CREAT)
    with contextlib.suppress(OSError):  # Without locks, its time tells.
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return descriptor


def _is_alive(folder: Folder, writer: Writer) -> bool:
    if writer.pid_space and writer.pid_space == _pid_space():  # Whatever the host is called by now.
        return _start_ticks(writer.pid) in (writer.start_ticks, "")
    if not writer.is_elsewhere:  # It ran before a reboot, or runs in another container.
        with contextlib.suppress(StoreError, OSError):
            return _is_locked(folder, writer.name)
    age = _age(folder, writer)
    return age is not None and age < EXPIRY_SECONDS


def _is_locked(folder: Folder, name: str) -> bool:
    with open(folder.open(name, os.O_RDONLY), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _age(folder: Folder, writer: Writer) -> float | None:
    """Return the seconds since the last renewal. An open makes NFS ask the server for that."""
    try:
        with open(folder.open(writer.name, os.O_RDONLY), "rb") as file:
            return time.time() - os.fstat(file.fileno()).st_mtime
    except StoreError as error:
        if _errno_of(error) in (errno.ENOENT, errno.ESTALE):
            return None
        raise


def _pid_space() -> str:
    try:
        boot = proc.boot_id()
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}" if boot else ""
    except OSError:
        return ""


def _start_ticks(pid: int) -> str | None:
    """Return when the process started, "" if /proc hides that, and None if it has ended."""
    try:
        fields = proc.stat_fields(pid)
        return None if fields[0] == b"Z" else fields[19].decode()
    except OSError:
        try:
            os.kill(pid, 0)
        except OSError as error:
            return "" if isinstance(error, PermissionError) else None
        return None


def _errno_of(error: StoreError) -> int | None:
    return error.__cause__.errno if isinstance(error.__cause__, OSError) else None


@contextlib.contextmanager
def _unless_full() -> Iterator[None]:
    """Ignore a full disk, which is a good reason to reset, or to start a daemon that expires."""
    try:
        yield
    except StoreError as error:
        if _errno_of(error) not in (errno.ENOSPC, errno.EDQUOT):
            raise
