"""Follows which files may name each process's JIT code: its jitdump, and its ancestors' files.

A jitdump is the very inode that the process has mapped as executable, and must have its pid in the
name and the header. A child inherits what its ancestors' files said at the fork, until it runs
another program or changes its owner. A perf map has no times, so its size is noted just after the
fork, and nothing beyond that is read for the child.
"""

import contextlib
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opcollect import jitdump
from opcollect.drain.drain import Drain
from opcollect.drain.files import Kind
from opcollect.drain.jit_events import Change, JitEvent
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore.digest import sha256_hex
from opcore.filetimes import TICK_NS, latest_ns
from opcore.model.keys import Process
from opctld.resolve.access import Access
from opctld.resolve.fairness import Quota
from opctld.resolve.handles import Handle
from opctld.resolve.mapped_files import MappedFiles
from opctld.resolve.mounts import mount_of
from opctld.resolve.perfmaps import ends_of, fingerprint, is_file_of, locate_map, own_pid_of
from opctld.wallclock import WALL_CLOCK

_MAX_PROCESSES = 8192
_MAX_PINNED_FILES = 256
_MAX_INHERITED_FILES = 16
_REMEMBERED_SIZES = 4


class Extent(NamedTuple):
    """The start of a perf map, with what tells whether the map still begins so."""

    size: int
    digest: str

    @classmethod
    def of(cls, descriptor: int, size: int) -> "Extent":
        return cls(size, sha256_hex([fingerprint(descriptor, size)]))

    def is_start_of(self, descriptor: int) -> bool:
        return self == Extent.of(descriptor, self.size)


class _File:
    """A file that is pinned while anything refers to it. Beyond the quota, its path must do."""

    def __init__(self, handle: Handle, path: bytes, pid: int, owner: int, pins: Quota) -> None:
        self._path, self._access = path, Access(pid, owner)
        self.inode = handle.status.st_dev, handle.status.st_ino
        self.has_own_clock = mount_of(path, handle.status.st_dev, owner).has_own_clock
        self._pin = None
        if pins.take(owner):
            weakref.finalize(self, pins.release, owner)
            self._pin = handle.duplicate()
            weakref.finalize(self, self._pin.close)

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        with self._handle() as handle, handle.opened() as descriptor:
            yield descriptor

    def stat(self) -> os.stat_result:
        with self._handle() as handle, handle.opened([]):  # NFS revalidates a file as it is opened.
            return handle.stat()

    @contextlib.contextmanager
    def _handle(self) -> Iterator[Handle]:
        pin = self._pin
        with pin.duplicate() if pin else Handle(self._path, self._access, follow=False) as handle:
            if (handle.status.st_dev, handle.status.st_ino) != self.inode:
                raise FileNotFoundError(self._path)
            yield handle


class Dump(NamedTuple):
    """A process's jitdump. `own_pid` is the pid that the process has in its own namespace."""

    file: _File
    pid: int
    started_ns: int
    own_pid: int


class InheritedDump(NamedTuple):
    dump: Dump
    forked_ns: int


class InheritedMap(NamedTuple):
    """An ancestor's perf map, which had `before` bytes before the fork and reached `after` later.

    It `seems_unchanged` if its time is not after the fork. That time is only as fine as a tick.
    """

    file: _File
    before: int
    after: Extent
    seems_unchanged: bool


@dataclass
class ProgramFiles:
    """What names the code of one process. `inherited` has the oldest ancestor's files first.

    The program that it runs is the one `known_at` that time. What it inherited names nothing once
    it has run another, from `replaced_ns` on. Nothing names samples from before `mixed_until_ns`,
    when a program that had a jitdump of its own gave way to the next.
    """

    known_at: int | None = None
    dump: Dump | None = None
    inherited: tuple[InheritedMap | InheritedDump, ...] = ()
    replaced_ns: int = 0
    mixed_until_ns: int = 0
    map_file: _File | None = None
    # When its perf map was seen, and how far that reached.
    extents: deque[tuple[int, Extent]] = field(
        default_factory=lambda: deque(maxlen=_REMEMBERED_SIZES)
    )
    is_gone: bool = False


class JitFiles:
    """The files by owner and process. A process that changes its owner starts with none.

    Only `of`, `owners` and `end_program` are sure not to hang.
    """

    def __init__(self, drain: Drain) -> None:
        self._drain, self._mapped_files = drain, MappedFiles(drain)
        self._lock = threading.Lock()
        self._files: dict[int, dict[tuple[int, int], ProgramFiles]] = {}
        self._entries, self._pins = Quota(_MAX_PROCESSES), Quota(_MAX_PINNED_FILES)

    def of(self, owner: int, pid: int, started_ns: int) -> ProgramFiles | None:
        with self._lock:
            return self._files.get(owner, {}).get((pid, started_ns))

    def owners(self) -> list[int]:
        with self._lock:
            return list(self._files)

    def apply(self, event: JitEvent) -> None:
        """Apply one owner's events in their order."""
        if event.change == Change.FORKED:
            self._inherit(event)
            return
        files = self.of(event.owner, event.pid, event.started_at)
        if files and files.known_at not in (None, event.known_at):
            self.end_program(event)
        if event.file:
            self._add_dump(event, Source(Kind.USER, *event.file))

    def end_program(self, event: JitEvent) -> None:
        """Note that the process has gone on to the program of this event."""
        if files := self.of(event.owner, event.pid, event.started_at):
            files.replaced_ns = event.time
            if files.dump:
                files.mixed_until_ns = event.time
            files.known_at, files.dump = event.known_at, None

    def note_map(self, owner: int, pid: int, started_ns: int, handle: Handle) -> None:
        """Note how far a process's perf map reaches now, which a later fork will find useful."""
        if files := self._files_for(owner, pid, started_ns):
            with handle.opened(ends_of(handle.status.st_size)) as descriptor:
                extent = Extent.of(descriptor, handle.status.st_size)
            with self._lock:
                files.extents.append((time.monotonic_ns(), extent))

    def expire(self, owner: int, pending: Collection[Process]) -> None:
        """Forget the processes that were gone at the last call, unless their counts are pending."""
        with self._lock:
            listed = list(self._files.get(owner, {}).items())
        for process, files in listed:
            if files.is_gone and process not in pending:
                with self._lock:
                    del self._files[owner][process]
                    if not self._files[owner]:
                        del self._files[owner]
                self._entries.release(owner)
            files.is_gone = not self._is_known(*process)

    def _is_known(self, pid: int, started_ns: int) -> bool:
        """Whether the drain may still have samples of the process."""
        program = self._drain.processes.program_of(pid)
        return program is not None and program[0] == started_ns

    def _files_for(self, owner: int, pid: int, started_ns: int) -> ProgramFiles | None:
        with self._lock:
            files = self._files.get(owner, {}).get((pid, started_ns))
            if files is None and self._entries.take(owner):
                files = self._files.setdefault(owner, {})[pid, started_ns] = ProgramFiles()
            return files

    def _add_dump(self, event: JitEvent, source: Source) -> None:
        """Take the very file that the process mapped, if it is its owner's and has its pid."""
        pid, own_pid = event.pid, jitdump.pid_in_name(source.name)
        with contextlib.suppress(OSError):
            if own_pid is None or (own_pid != pid and own_pid != own_pid_of(pid)):
                return
            times = (event.time,) * 3
            mapping = UnresolvedMapping(0, pid, event.runtime_address, *times, event.owner, False)
            if not (handle := self._mapped_files.handle_of(source, mapping)):
                return
            with handle:
                status = handle.status
                is_own = is_file_of(event.owner, event.started_at, status)
                if mount_of(source, status.st_dev, event.owner).has_own_clock:
                    is_own = status.st_uid == event.owner  # Its records have times of their own.
                if is_own and (files := self._files_for(event.owner, pid, event.started_at)):
                    file = _File(handle, source.name, pid, event.owner, self._pins)
                    files.known_at = event.known_at
                    files.dump = Dump(file, pid, event.started_at, own_pid)

    def _inherit(self, event: JitEvent) -> None:
        inherited: list[InheritedMap | InheritedDump] = []
        parent = self.of(event.owner, *event.parent)
        if parent and parent.known_at == event.known_at:
            inherited += () if parent.replaced_ns else parent.inherited
            inherited += [InheritedDump(parent.dump, event.time)] if parent.dump else []
        with contextlib.suppress(OSError):
            inherited += filter(None, [self._map_at_fork(event)])
        if inherited and (files := self._files_for(event.owner, event.pid, event.started_at)):
            files.known_at = event.known_at
            files.inherited = tuple(inherited[-_MAX_INHERITED_FILES:])

    def _map_at_fork(self, event: JitEvent) -> InheritedMap | None:
        pid, started_ns = event.parent
        if not (path := locate_map(pid, started_ns)[0]):
            return None
        with Handle(path, Access(pid, event.owner), follow=False) as handle:
            status = handle.status
            if not is_file_of(event.owner, started_ns, status):
                return None
            self.note_map(event.owner, pid, started_ns, handle)
            if not (parent := self.of(event.owner, pid, started_ns)):
                return None
            with self._lock:
                extents = list(parent.extents)
            earlier = [extent for seen_ns, extent in extents if seen_ns < event.time]
            changed_by_ns = WALL_CLOCK.monotonic_of(latest_ns(status.st_mtime_ns))
            needed = [*ends_of(status.st_size), *ends_of(earlier[-1].size if earlier else 0)]
            with handle.opened(needed) as descriptor:
                after = Extent.of(descriptor, status.st_size)
                if changed_by_ns < event.time:
                    before = after.size
                elif not earlier:
                    before = 0
                elif earlier[-1].is_start_of(descriptor):
                    before = earlier[-1].size
                else:
                    return None  # It was written anew, perhaps after the fork.
            if not parent.map_file or parent.map_file.inode != (status.st_dev, status.st_ino):
                parent.map_file = _File(handle, path, pid, event.owner, self._pins)
        return InheritedMap(parent.map_file, before, after, changed_by_ns - TICK_NS <= event.time)
