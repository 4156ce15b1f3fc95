"""Finds the very file that was mapped, and never another that has taken its name."""

import contextlib
import copy
import functools
import mmap
import os
import pwd
import stat
from collections.abc import Iterator

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcollect.perf import syscalls

_MAX_REMEMBERED = 4096
_mapped_numbers: dict[tuple[int, int, int], tuple[int, int] | None] = {}


class Handle:
    """A regular file, pinned by an O_PATH descriptor, which cannot block or wake a device."""

    def __init__(self, path: bytes, pid: int, *, follow: bool) -> None:
        self._pid = pid
        self._path = path
        self._descriptor = self._open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
        try:
            self.status = os.fstat(self._descriptor)
            if not stat.S_ISREG(self.status.st_mode):
                raise FileNotFoundError(path)
        except OSError:
            self.close()
            raise

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def duplicate(self) -> "Handle":
        twin = copy.copy(self)
        twin._descriptor = os.dup(self._descriptor)
        return twin

    def open(self) -> int:
        return self._open(b"/proc/self/fd/%d" % self._descriptor, os.O_RDONLY | os.O_NONBLOCK)

    def _open(self, path: bytes, flags: int) -> int:
        try:
            return os.open(path, flags)
        except PermissionError:
            if os.geteuid() != 0:
                raise
        with as_user(self._owner()):  # NFS homes often squash root.
            return os.open(path, flags)

    def _owner(self) -> int:
        """Return the process's owner or, once it has ended, that of the nearest visible folder."""
        with contextlib.suppress(OSError):
            return procfs.read_uids(self._pid)[1]
        path = self._path
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        return os.lstat(path).st_uid

    def is_inode_of(self, source: Source) -> bool:
        if _has_numbers_of(source, self.status):
            return True
        # On btrfs and overlayfs, stat gives other numbers than a mapping does.
        version = self.status.st_dev, self.status.st_ino, self.status.st_ctime_ns
        if version not in _mapped_numbers:
            if len(_mapped_numbers) >= _MAX_REMEMBERED:
                _mapped_numbers.clear()
            _mapped_numbers[version] = self._numbers_when_mapped()
        return _mapped_numbers.get(version) == (source.device, source.inode)

    def _numbers_when_mapped(self) -> tuple[int, int] | None:
        """Map it, without touching the memory, and see what the kernel calls it then."""
        with (
            open(self.open(), "rb", buffering=0) as file,
            contextlib.suppress(ValueError),
            mmap.mmap(file.fileno(), 1, mmap.MAP_PRIVATE, mmap.PROT_READ) as memory,
        ):
            address = syscalls.address_of(memory)
            for actual in procfs.read_mappings("self", only_code=False):
                if actual.start == address:
                    return actual.device, actual.inode
        return None


def status_at_own_path(source: Source) -> os.stat_result | None:
    """Return the status of the mapped file, if it is at the path that it was mapped by."""
    try:
        status = os.lstat(source.name)
    except OSError:
        return None
    return status if _has_numbers_of(source, status) else None


def _has_numbers_of(source: Source, status: os.stat_result) -> bool:
    device = os.major(status.st_dev) << 32 | os.minor(status.st_dev)
    return (device, status.st_ino) == (source.device, source.inode)


@contextlib.contextmanager
def as_user(uid: int) -> Iterator[None]:
    """Have this thread open files as that user. It takes root."""
    try:
        user = pwd.getpwuid(uid)
        gid, groups = user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)
    except KeyError:
        gid, groups = uid, []
    own_groups = os.getgroups()
    syscalls.set_thread_file_identity(uid, gid, groups)
    try:
        yield
    finally:
        syscalls.set_thread_file_identity(os.geteuid(), os.getegid(), own_groups)


class MappedFiles:
    """Opens the files of mappings, also those that are deleted or in a container."""

    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        # For each device that our own paths do not reach, a process whose root does.
        self._pid_by_device: dict[int, int] = {}

    def handle_of(self, source: Source, mapping: UnresolvedMapping) -> Handle | None:
        """Pin the mapped inode: by its path, or through a process if that does not lead there."""
        roots = [b""]
        if pid := self._pid_by_device.get(source.device):
            roots.append(b"/proc/%d/root" % pid)
        for root in roots:
            if handle := _verified(root + source.name, source, mapping.pid):
                return handle
        if self._is_recorded(mapping) and (handle := _through_process(source, mapping)):
            self._pid_by_device[source.device] = mapping.pid
            return handle
        return None

    def ended_at(self, mapping: UnresolvedMapping) -> int | None:
        """Return by when the mapping was replaced or its process ended, or None if neither."""
        return self._drain.processes.mapping_ended_at(
            mapping.pid, mapping.runtime_address, mapping.mapped_at
        )

    def is_mapped(self, source: Source, mapping: UnresolvedMapping) -> bool:
        """Whether that very mapping exists now. No record tells of a munmap, so /proc is asked."""
        if not self._is_recorded(mapping):
            return False
        try:
            task = procfs.living_task(mapping.pid)
            if not mapping.is_program:  # That one stays until its process ends or runs another.
                _mapping_of(task, source, mapping)
        except OSError:
            return False
        self._drain.track()  # It may have been mapped anew just now, at that address.
        return self._is_recorded(mapping)

    def _is_recorded(self, mapping: UnresolvedMapping) -> bool:
        """Whether no record so far has replaced the mapping, though its process may have ended."""
        return self._drain.processes.still_maps(
            mapping.pid, mapping.runtime_address, mapping.mapped_at
        )


def _verified(path: bytes, source: Source, pid: int, *, follow: bool = False) -> Handle | None:
    with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
        handle = cleanup.enter_context(Handle(path, pid, follow=follow))
        if handle.is_inode_of(source):
            cleanup.pop_all()
            return handle
    return None


def _mapping_of(task: int, source: Source, mapping: UnresolvedMapping) -> procfs.Mapping:
    for actual in procfs.read_mappings(task):
        if actual.start <= mapping.runtime_address < actual.end and actual.inode == source.inode:
            return actual
    raise FileNotFoundError("it is no longer mapped")


def _through_process(source: Source, mapping: UnresolvedMapping) -> Handle | None:
    """Pin the file of a mapping that still exists, even if it is deleted or in a container."""
    try:
        task = procfs.living_task(mapping.pid)
        exe = b"/proc/%d/exe" % task
        if mapping.is_program and (handle := _verified(exe, source, task, follow=True)):
            return handle
        actual = _mapping_of(task, source, mapping)
    except OSError:
        return None
    # Before Linux 6.8, /proc and perf could disagree on the device of an overlayfs file.
    source = source._replace(device=actual.device)
    process = b"/proc/%d/" % task
    links = (b"map_files/%x-%x" % (actual.start, actual.end), b"exe")  # map_files needs root.
    for link in links:
        if handle := _verified(process + link, source, task, follow=True):
            return handle
    return _verified(process + b"root" + source.name, source, task)


@functools.lru_cache(maxsize=4096)
def true_path(name: bytes, inode: int) -> str:
    """Return a mapped file's path, without " (deleted)" unless that is part of its name."""
    if name.endswith(procfs.DELETED):
        with contextlib.suppress(OSError):
            if os.lstat(name).st_ino == inode:
                return os.fsdecode(name)
    return os.fsdecode(name.removesuffix(procfs.DELETED))
