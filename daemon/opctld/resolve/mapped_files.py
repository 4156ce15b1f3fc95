"""Finds the very file that was mapped, and never another that has taken its name."""

import contextlib
import functools
import mmap
import os
import threading
from collections.abc import Hashable, Iterator

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcollect.perf import syscalls
from opctld.resolve import mounts
from opctld.resolve.access import Access
from opctld.resolve.fairness import FairCache
from opctld.resolve.handles import Handle
from opctld.resolve.owners import OWNERS

_MAX_REMEMBERED = 1024
_lock = threading.Lock()
_is_mapped_as: FairCache[Hashable, bool] = FairCache(_MAX_REMEMBERED)


def _is_inode_of(handle: Handle, source: Source, owner: int) -> bool:
    status = handle.status
    if _has_numbers_of(source, status):
        return True
    if handle.needs_proxy:
        return False
    # On btrfs and overlayfs, stat gives other numbers than a mapping does.
    numbers = source.device, source.inode
    key = owner, status.st_dev, status.st_ino, status.st_ctime_ns, numbers
    with _lock:
        is_same = _is_mapped_as.get(key)
    if is_same is None:
        is_same = _numbers_when_mapped(handle) == numbers
        with _lock:
            _is_mapped_as.put(owner, key, is_same)
    return is_same


def _numbers_when_mapped(handle: Handle) -> tuple[int, int] | None:
    """Map it, without touching the memory, and see what the kernel calls it then."""
    with (
        handle.opened() as descriptor,
        contextlib.suppress(ValueError),
        mmap.mmap(descriptor, 1, mmap.MAP_PRIVATE, mmap.PROT_READ) as memory,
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
    return (status.st_dev, status.st_ino) == (mounts.device_of(source), source.inode)


class MappedFiles:
    """Opens the files of mappings, also those that are deleted or in a container."""

    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        # For each owner and device that our own paths do not reach, a process whose root does.
        self._pid_by_device: FairCache[tuple[int, int], int] = FairCache(_MAX_REMEMBERED)

    def handle_of(self, source: Source, mapping: UnresolvedMapping) -> Handle | None:
        """Pin the mapped inode: by its path, or through a process if that does not lead there."""
        owner = mapping.owner
        with _lock:
            known = self._pid_by_device.get((owner, source.device))
        if known and (handle := _in_root_of(known, source, owner)):
            return handle
        if handle := _verified(source.name, source, Access(mapping.pid, owner)):
            return handle
        for pid, handle in self._through_processes(source, mapping):
            if handle:
                with _lock:
                    self._pid_by_device.put(owner, (owner, source.device), pid)
                return handle
        return None

    def _through_processes(
        self, source: Source, mapping: UnresolvedMapping
    ) -> Iterator[tuple[int, Handle | None]]:
        """Try the process itself and then, since it may have ended, others in its container."""
        if self._is_recorded(mapping):
            yield mapping.pid, _through_process(source, mapping)
        device = mounts.device_of(source)
        if not mounts.is_visible(device):
            for process in OWNERS.processes_of(mapping.owner):
                if device in process.devices:
                    yield process.pid, _in_root_of(process.pid, source, mapping.owner)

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


def _in_root_of(pid: int, source: Source, owner: int) -> Handle | None:
    return _verified(b"/proc/%d/root" % pid + source.name, source, Access(pid, owner))


def _verified(
    path: bytes, source: Source, access: Access, *, follow: bool = False
) -> Handle | None:
    with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
        handle = cleanup.enter_context(Handle(path, access, follow=follow))
        if _is_inode_of(handle, source, access.owner):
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
        exe, access = b"/proc/%d/exe" % task, Access(task, mapping.owner)
        if mapping.is_program and (handle := _verified(exe, source, access, follow=True)):
            return handle
        actual = _mapping_of(task, source, mapping)
    except OSError:
        return None
    # Before Linux 6.8, /proc and perf could disagree on the device of an overlayfs file.
    source = source._replace(device=actual.device)
    process = b"/proc/%d/" % task
    links = (b"map_files/%x-%x" % (actual.start, actual.end), b"exe")  # map_files needs root.
    for link in links:
        if handle := _verified(process + link, source, access, follow=True):
            return handle
    return _in_root_of(task, source, mapping.owner)


@functools.lru_cache(maxsize=4096)
def true_path(name: bytes, inode: int) -> str:
    """Return a mapped file's path, without " (deleted)" unless that is part of its name."""
    if name.endswith(procfs.DELETED):
        with contextlib.suppress(OSError):
            if os.lstat(name).st_ino == inode:
                return os.fsdecode(name)
    return os.fsdecode(name.removesuffix(procfs.DELETED))
