"""Names JIT code from perf maps and jitdumps, while its process runs and once it has ended."""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from opcollect.drain.drain import Drain
from opcollect.drain.jit_events import Change
from opcore.model.images import Image
from opcore.model.keys import JitNamesByOwner, Process
from opcore.syscalls import memfd_create
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.resolve.access import Access
from opctld.resolve.fairness import FairWorkerPool, Quota, TimeBudget
from opctld.resolve.handles import Handle
from opctld.resolve.jit_files import JitFiles, ProgramFiles
from opctld.resolve.jit_lookups import Names, Spans, dump_names, inherited_names, versions_of
from opctld.resolve.perfmaps import MapFolder, MapHistory, is_file_of, locate_map

log = logging.getLogger(__name__)


# Of each owner, and of each process.
_MAX_PROCESSES = 512
_MAX_ADDRESSES = 1 << 15
# Of each process, with an address counted once for each image in whose file it is.
_MAX_STORED_ADDRESSES = 1 << 17
# Of all owners together.
_MAX_PINNED_MAPS = 128
_MAX_COPIED_BYTES = 32 * 1024**2
# A map is read whole each time, so a large one is read less often, unless someone asks for a dump.
_MAX_TIME_SHARE = 0.002


@dataclass
class _Jit:
    owner: int
    pid: int
    started_ns: int
    history: MapHistory
    # The addresses that are stored with no name so far, and the times between which each ran.
    # A JVM writes its map only as it exits.
    unnamed: dict[int, tuple[int, int]] = field(default_factory=dict)
    # Those addresses by the image in whose file they are stored, which is where their names go.
    stored_in: dict[Image, set[int]] = field(default_factory=dict)
    read_bytes: int = 0
    next_read_at: float = 0.0
    last_asked: list[object] | None = None
    is_queued: bool = False
    # Its container's /tmp, to which no path leads once the process has ended.
    folder: MapFolder | None = None
    is_contained: bool = False

    @property
    def access(self) -> Access:
        return Access(self.pid, self.owner)


class JitNames:
    def __init__(self, drain: Drain, inspectors: Inspectors) -> None:
        self._drain, self._inspectors = drain, inspectors
        self._files = JitFiles(drain)
        self._following = threading.Lock()
        self._workers = FairWorkerPool("jit", timeout_seconds=15)
        self._lock = threading.Lock()
        self._processes: dict[int, dict[Process, _Jit]] = {}
        self._pinned: dict[tuple[int, int], Handle] = {}  # by owner and pid
        self._pins, self._copies = Quota(_MAX_PINNED_MAPS), Quota(_MAX_COPIED_BYTES)
        self._found: JitNamesByOwner = {}

    def follow_processes(self, *, keeps_names: bool) -> None:
        """Start on the forks, new programs and jitdumps that the drain has seen."""
        with self._following:  # Two threads must not change the order of the events.
            events = self._drain.processes.jit_events.take()
            for event in events if keeps_names else ():
                work = functools.partial(self._files.apply, event)
                if not self._workers.submit(event.owner, "events", work) and (
                    event.change != Change.FORKED
                ):
                    self._files.end_program(event)

    def process_ended(self, owner: int, pid: int) -> None:
        """Hold on to its map until the next flush, since whoever ran it may now clean up."""
        self._workers.submit(owner, "pin", functools.partial(self._pin, owner, pid))

    def process_runs(self, owner: int, pid: int, started_ns: int) -> None:
        """Note what its map says now, in case it is written anew before the next flush."""
        if jit := self._jit_of(owner, pid, started_ns):
            self._workers.submit(owner, "read", functools.partial(self._refresh, jit))

    def sampled(
        self,
        owner: int,
        pid: int,
        started_ns: int,
        image: Image,
        addresses: Iterable[int],
        span: tuple[int, int],
    ) -> None:
        """Note addresses that are about to be stored with `image`, and ran within `span`."""
        if jit := self._jit_of(owner, pid, started_ns):
            with self._lock:
                unnamed = jit.unnamed
                room = _MAX_STORED_ADDRESSES - sum(map(len, jit.stored_in.values()))
                for address in addresses:
                    if address in unnamed or len(unnamed) < _MAX_ADDRESSES:
                        unnamed[address] = unnamed.get(address, span)[0], span[1]
                        if room > 0 and address not in jit.stored_in.get(image, ()):
                            jit.stored_in.setdefault(image, set()).add(address)
                            room -= 1

    def images_awaiting_names(self) -> set[Image]:
        """Return the images to whose files names may yet be written."""
        with self._lock:
            jits = (jit for own in self._processes.values() for jit in own.values())
            found = {image for own in self._found.values() for image, _ in own}
            return found.union(*(jit.stored_in for jit in jits))

    def names(
        self, held_back: Collection[Process], budget: TimeBudget | None, *, is_urgent: bool
    ) -> JitNamesByOwner:
        """Return the names that are known now, and are not `written` yet.

        The maps of processes whose counts are `held_back` from this flush are left for theirs.
        """
        self._workers.wait(budget)
        with self._lock:
            pinned, self._pinned = self._pinned, {}
            for jit in (jit for own in self._processes.values() for jit in own.values()):
                handle = pinned.pop((jit.owner, jit.pid), None)
                if not jit.is_queued and (jit.pid, jit.started_ns) not in held_back:
                    work = functools.partial(self._read, jit, handle, is_urgent)
                    jit.is_queued = self._workers.submit(jit.owner, "read", work)
                    handle = None if jit.is_queued else handle
                if handle:
                    self._pinned[jit.owner, jit.pid] = handle
        for (owner, _), handle in pinned.items():
            self._unpin(owner, handle)
        for owner in self._files.owners():
            expire = functools.partial(self._files.expire, owner, held_back)
            self._workers.submit(owner, "read", expire)
        self._workers.wait(budget)
        with self._lock:
            return {
                owner: {place: dict(names) for place, names in own.items()}
                for owner, own in self._found.items()
            }

    def written(self, names: JitNamesByOwner) -> None:
        with self._lock:
            for owner, own in names.items():
                for place, written in own.items():
                    if self._found[owner][place] == written:
                        del self._found[owner][place]
                if not self._found[owner]:
                    del self._found[owner]

    def _jit_of(self, owner: int, pid: int, started_ns: int) -> _Jit | None:
        with self._lock:
            own = self._processes.setdefault(owner, {})
            if (pid, started_ns) not in own and len(own) < _MAX_PROCESSES:
                own[pid, started_ns] = _Jit(owner, pid, started_ns, MapHistory(owner, self._copies))
            return own.get((pid, started_ns))

    def _pin(self, owner: int, pid: int) -> None:
        with self._lock:
            jits = [jit for jit in self._processes.get(owner, {}).values() if jit.pid == pid]
            folder = jits[-1].folder if jits else None
            for jit in jits:
                jit.folder = None
        with contextlib.suppress(OSError):
            handle = Handle(
                folder.map_path if folder else b"/tmp/perf-%d.map" % pid,
                Access(pid, owner),
                follow=False,
            )
            with self._lock:
                is_held = (owner, pid) not in self._pinned and self._pins.take(owner)
                if is_held:
                    self._pinned[owner, pid] = handle
            if not is_held:
                handle.close()

    def _unpin(self, owner: int, handle: Handle) -> None:
        self._pins.release(owner)
        handle.close()

    def _refresh(self, jit: _Jit) -> None:
        path, is_running = locate_map(jit.pid, jit.started_ns)
        if path and is_running:
            if not jit.is_contained:
                jit.folder = MapFolder.of(path, jit.access, self._pins)
                jit.is_contained = jit.folder is not None
            with contextlib.suppress(OSError), Handle(path, jit.access, follow=False) as handle:
                self._take_in(jit, handle)

    def _take_in(self, jit: _Jit, handle: Handle) -> bool:
        """Note what a map says now, and return True, if it is the process's."""
        if is_own := is_file_of(jit.owner, jit.started_ns, handle.status):
            jit.history.refresh(handle)
            self._files.note_map(jit.owner, jit.pid, jit.started_ns, handle)
        return is_own

    def _read(self, jit: _Jit, pinned: Handle | None, is_urgent: bool) -> None:
        jit.is_queued = False
        path, is_running = locate_map(jit.pid, jit.started_ns)
        with contextlib.ExitStack() as cleanup:
            if pinned:
                cleanup.callback(self._unpin, jit.owner, pinned)
            if not is_running:
                cleanup.callback(jit.history.close)
                with self._lock:
                    self._processes[jit.owner].pop((jit.pid, jit.started_ns), None)
            elif not is_urgent and time.monotonic() < jit.next_read_at:
                return
            try:
                handle = pinned if pinned and not is_running else None
                if jit.is_contained and not is_running:
                    # The container's next run may have the same pid, and write the map anew.
                    is_kept = handle and handle.stat().st_mtime_ns == handle.status.st_mtime_ns
                    handle, path = handle if is_kept else None, None
                if handle is None and path:
                    with contextlib.suppress(FileNotFoundError):
                        handle = cleanup.enter_context(Handle(path, jit.access, follow=False))
                self._look_up(jit, handle if handle and self._take_in(jit, handle) else None)
            except FileNotFoundError:
                pass
            except (OSError, InspectionFailed) as error:
                log.warning("cannot read the JIT names of pid %d: %s", jit.pid, error)

    def _look_up(self, jit: _Jit, own_map: Handle | None) -> None:
        files = self._files.of(jit.owner, jit.pid, jit.started_ns) or ProgramFiles()
        if not (own_map or files.dump or files.inherited):
            return
        with self._lock:
            spans = jit.unnamed.copy()
        versions = versions_of(files)
        if own_map:
            versions += own_map.status.st_mtime_ns, own_map.status.st_size
        is_answered = not spans or [versions, len(spans)] == jit.last_asked
        if is_answered and not (own_map and jit.history.was_rewritten):
            return
        began = time.monotonic()
        names = self._names_in_all(jit, own_map, files, spans)
        jit.next_read_at = began + (time.monotonic() - began) / _MAX_TIME_SHARE
        with self._lock:
            # An address that has been stored again meanwhile waits for a reading that covers that.
            names = {
                at: name for at, name in names.items() if not name or jit.unnamed[at] == spans[at]
            }
            jit.last_asked = [versions, len(spans) - len(names)]
            if any(jit.unnamed[at] != span for at, span in spans.items()):
                jit.last_asked = None
            self._add_found(jit, {at: os.fsdecode(name) for at, name in names.items()})

    def _names_in_all(
        self, jit: _Jit, own_map: Handle | None, files: ProgramFiles, spans: Spans
    ) -> Names:
        """Return the names from the process's map, or else its dump, or else its ancestors."""
        inspectors, has_own_map = self._inspectors, own_map is not None
        inherited = inherited_names(inspectors, jit.owner, files, spans, has_own_map=has_own_map)
        # Samples from before an exec cannot be told from those after it.
        names = {} if files.replaced_ns else inherited.copy()
        if files.dump:
            dumped, waiting = dump_names(inspectors, jit.owner, files.dump, spans, inherited)
            names = {at: name for at, name in names.items() if at not in waiting} | dumped
        if own_map:
            names |= self._names_in_map(jit, own_map, sorted(spans), inherited)
        return names | {at: b"" for at in spans if spans[at][0] < files.mixed_until_ns}

    def _names_in_map(
        self, jit: _Jit, handle: Handle, addresses: list[int], inherited: Names
    ) -> Names:
        history = jit.history
        with _opened_latest(history, handle) as descriptor:
            names, jit.read_bytes = self._inspectors.look_up(
                jit.owner,
                "perf_map",
                descriptor,
                addresses,
                since=jit.read_bytes,
                earlier=history.earlier or b"",
                inherited=inherited,
            )
        if history.earlier is None:  # Any of them may have had another name.
            names = dict.fromkeys(addresses, b"")
        history.forget_earlier()
        return names

    def _add_found(self, jit: _Jit, names: dict[int, str]) -> None:
        for address in names:
            del jit.unnamed[address]
        for image, addresses in list(jit.stored_in.items()):
            if named := addresses & names.keys():
                own = self._found.setdefault(jit.owner, {})
                found = own.setdefault((image, (jit.pid, jit.started_ns)), {})
                # Names that are not written yet will stand for these samples and earlier ones.
                found |= {
                    at: names[at] if found.get(at, names[at]) == names[at] else "" for at in named
                }
                addresses -= named
            if not addresses:
                del jit.stored_in[image]


@contextlib.contextmanager
def _opened_latest(history: MapHistory, handle: Handle) -> Iterator[int]:
    """Open the map's copy if there is one, which cannot change while it is read, or the map."""
    if history.latest is None:
        with handle.opened() as descriptor:
            yield descriptor
    else:
        with open(memfd_create("map"), "r+b") as copy:
            copy.write(history.latest)
            copy.flush()
            yield copy.fileno()
