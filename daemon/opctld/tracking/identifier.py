"""Resolves the tickets of user-space files to builds, through the inspector."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from opcore.settings import Settings
from opcore.store.samplefile import Image
from opcore.vdso import own_vdso
from opctld.drain.drain import Drain
from opctld.drain.tickets import Source, Ticket
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.logs import fields
from opctld.tracking import procfs
from opctld.tracking.errands import Errands
from opctld.tracking.images import Images
from opctld.tracking.reach import Reacher, split_by_times, status_at_own_path, true_path
from opctld.unwinding.tables import NO_TABLE

log = logging.getLogger(__name__)

_VDSO = b"[vdso]"
# The files that ran most recently. With its table and image, each costs about 4 KB.
_MAX_KNOWN = 1024
# Files wait open for their inspector. A descriptor blocks unmounting, so hold few.
_MAX_WAITING_FILES = 32
# More are let in slowly while those are stuck, as behind a large binary and a store that hangs.
_MAX_OVERDUE_FILES = 4 * _MAX_WAITING_FILES
_MAX_WAIT_SECONDS = 30

# A file's path, and all that changes when its content or what we keep of it does.
_Version = tuple[object, ...]
_Opener = Callable[[], int]


class _Answer(NamedTuple):
    """`table` is 0 if no unwind table was asked for."""

    image: Image
    table: int = NO_TABLE


class Identifier:
    def __init__(self, drain: Drain, images: Images, inspectors: Inspectors) -> None:
        self.settings = Settings()
        self._tickets = drain.tickets
        self._tables = drain.tracer.tables
        self._images = images
        self._reacher = Reacher(drain)
        self._inspectors = inspectors
        self._opening = Errands("open", patience_seconds=5)
        self._inspecting = Errands("inspect", patience_seconds=_MAX_WAIT_SECONDS)
        self._lock = threading.Condition()
        self._known: dict[_Version, _Answer] = {}
        self._waiting: dict[_Version, list[Ticket]] = {}

    def identify(self, source: Source, tickets: list[Ticket]) -> None:
        """Start on it in the background."""
        work = self._reach if source.name.startswith(b"/") else self._identify_pseudo_file
        self._opening.submit(source.device, functools.partial(work, source, tickets))

    def wait(self) -> None:
        self._opening.wait()
        self._inspecting.wait()

    def path_of(self, name: bytes, inode: int) -> str:
        """`true_path` for a caller that must not hang."""
        found = [os.fsdecode(name.removesuffix(procfs.DELETED))]
        if name.endswith(procfs.DELETED):
            self._opening.submit("names", lambda: found.append(true_path(name, inode)))
            self._opening.wait()
        return found[-1]

    def _reach(self, source: Source, tickets: list[Ticket]) -> None:
        path = true_path(source.name, source.inode)
        if not (tickets := self._settle_if_known(path, source, tickets)):
            return
        unsettled = set(tickets)
        for handle, settled in self._reacher.files_of(source, tickets):
            with contextlib.suppress(OSError):
                status = handle.status
                self._settle(path, _version_of(status), settled, handle.open, status.st_uid)
                unsettled.difference_update(settled)
        self._resolve(list(unsettled), _Answer(Image(path)))

    def _settle_if_known(self, path: str, source: Source, tickets: list[Ticket]) -> list[Ticket]:
        """The short way, for each further process that maps a file. Returns the tickets left."""
        if not (status := status_at_own_path(source)):
            return tickets
        with self._lock:
            if not (known := self._recall(_key_of(path, _version_of(status), self.settings))):
                return tickets
        settled, rest = split_by_times(tickets, status)
        self._resolve(settled, known)
        return rest

    def _identify_pseudo_file(self, source: Source, tickets: list[Ticket]) -> None:
        """Our own vDSO is that of every 64-bit process. One mapped below 4 GB is the other kind."""
        path = os.fsdecode(source.name)
        native = [t for t in tickets if source.name == _VDSO and t.runtime_address >> 32]
        self._resolve(list(set(tickets) - set(native)), _Answer(Image(path)))
        if native:
            self._settle(path, (), native, _copy_own_vdso, os.geteuid())

    def _settle(
        self, path: str, version: _Version, tickets: list[Ticket], open_file: _Opener, uid: int
    ) -> None:
        settings = self.settings
        version = _key_of(path, version, settings)
        with self._lock:
            self._lock.wait_for(
                lambda: version in self._known or len(self._waiting) < _MAX_WAITING_FILES,
                _MAX_WAIT_SECONDS,
            )
            if known := self._recall(version):
                self._resolve(tickets, known)
                return
            if version in self._waiting:
                self._waiting[version] += tickets
                return
            if len(self._waiting) >= _MAX_OVERDUE_FILES:
                self._resolve(tickets, _Answer(Image(path)))
                return
            self._waiting[version] = list(tickets)
        try:
            descriptor = open_file()
        except OSError:
            self._finish(version, _Answer(Image(path)), is_final=False)
            raise
        work = functools.partial(self._inspect, version, Image(path), descriptor, uid, settings)
        self._inspecting.submit(uid, work)

    def _recall(self, version: _Version) -> _Answer | None:
        """Unless its table or its image has been put away. The caller holds the lock."""
        answer = self._known.pop(version, None)
        if not answer or answer.image not in self._images:
            return None
        if answer.table not in (0, NO_TABLE) and answer.table not in self._tables:
            return None
        self._known[version] = answer
        return answer

    def _inspect(
        self, version: _Version, image: Image, descriptor: int, uid: int, settings: Settings
    ) -> None:
        is_final, table = False, NO_TABLE if settings.callgraph == "dwarf" else 0
        try:
            before = os.fstat(descriptor)
            with self._inspectors.inspect(uid, descriptor, settings) as found:
                after = os.fstat(descriptor)
                if (before.st_mtime_ns, before.st_size) != (after.st_mtime_ns, after.st_size):
                    raise InspectionFailed("it changed while it was being read")
                if found.problem:
                    log.warning("%r: %s", image.path, found.problem)
                image = image._replace(build=found.build)
                extra = fields("image", image=image.path, build=image.build)
                log.debug("%r is the build %s", image.path, image.build, extra=extra)
                image = self._images.keep(image, found.symbols, found.binary)
                if found.unwind_table and table:
                    table = self._shelve(found.unwind_table())
                is_final = bool(image.symbols) or not found.symbols
        except (InspectionFailed, OSError) as error:
            log.warning("cannot identify %r: %s", image.path, error)
            # Or one bad file would cost an inspector each time that it runs.
            is_final = isinstance(error, InspectionFailed) and error.is_fault_of_file
        finally:
            self._finish(version, _Answer(image, table), is_final=is_final)
            os.close(descriptor)

    def _shelve(self, pieces: Iterable[bytes]) -> int:
        try:
            return self._tables.put(b"".join(pieces))
        except ValueError as error:
            reason = f"the inspector's unwind table is malformed: {error}"
            raise InspectionFailed(reason, is_fault_of_file=True) from error

    def _finish(self, version: _Version, answer: _Answer, *, is_final: bool) -> None:
        with self._lock:
            self._resolve(self._waiting.pop(version), answer)
            if is_final:
                self._known[version] = answer
                if len(self._known) > _MAX_KNOWN:
                    del self._known[next(iter(self._known))]
            self._lock.notify_all()

    def _resolve(self, tickets: list[Ticket], answer: _Answer) -> None:
        if tickets:
            numbers = [ticket.number for ticket in tickets]
            self._tickets.resolve(numbers, self._images.number_of(answer.image), answer.table)


def _key_of(path: str, version: _Version, settings: Settings) -> _Version:
    return path, settings.keep, settings.keep_limit, settings.callgraph, *version


def _version_of(status: os.stat_result) -> _Version:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _copy_own_vdso() -> int:
    if not (content := own_vdso()):
        raise FileNotFoundError("this process has no vDSO")
    descriptor = os.memfd_create("vdso")
    os.write(descriptor, content)
    return descriptor
