"""Names JIT code from its process's perf map, while the process runs and once it has ended."""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from opcollect import procfs
from opcore.model.keys import JitNamesByOwner, Process
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.resolve.fairness import FairWorkerPool, Quota, TimeBudget
from opctld.resolve.mapped_files import Handle
from opctld.resolve.perfmaps import MapHistory
from opctld.wallclock import WALL_CLOCK

log = logging.getLogger(__name__)


# Of each owner, and of each process.
_MAX_PROCESSES = 512
_MAX_ADDRESSES = 1 << 15
# Of all owners together.
_MAX_PINNED_MAPS = 128
_MAX_COPIED_BYTES = 32 * 1024**2
# A map is read whole each time, so a large one is read less often, unless someone asks for a dump.
_MAX_TIME_SHARE = 0.002
_SAME_START_NS = 100_000_000


@dataclass
class _Jit:
    owner: int
    pid: int
    started_ns: int
    history: MapHistory
    # Stored, but with no name so far. A JVM writes its map only as it exits.
    unnamed: set[int] = field(default_factory=set)
    read_bytes: int = 0
    next_read_at: float = 0.0
    last_asked: tuple[int, int, int] | None = None
    is_queued: bool = False


class JitNames:
    def __init__(self, inspectors: Inspectors) -> None:
        self._inspectors = inspectors
        self._workers = FairWorkerPool("jit", timeout_seconds=15)
        self._lock = threading.Lock()
        self._processes: dict[int, dict[Process, _Jit]] = {}
        self._pinned: dict[tuple[int, int], Handle] = {}  # by owner and pid
        self._pins, self._copies = Quota(_MAX_PINNED_MAPS), Quota(_MAX_COPIED_BYTES)
        self._found: JitNamesByOwner = {}

    def process_ended(self, owner: int, pid: int) -> None:
        """Hold on to its map until the next flush, since whoever ran it may now clean up."""
        self._workers.submit(owner, "pin", functools.partial(self._pin, owner, pid))

    def process_runs(self, owner: int, pid: int, started_ns: int) -> None:
        """Note what its map says now, in case it is written anew before the next flush."""
        if jit := self._jit_of(owner, pid, started_ns):
            self._workers.submit(owner, "read", functools.partial(self._refresh, jit))

    def sampled(self, owner: int, pid: int, started_ns: int, addresses: list[int]) -> None:
        if jit := self._jit_of(owner, pid, started_ns):
            with self._lock:
                jit.unnamed.update(addresses[: _MAX_ADDRESSES - len(jit.unnamed)])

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
        self._workers.wait(budget)
        with self._lock:
            return {
                owner: {process: dict(names) for process, names in processes.items()}
                for owner, processes in self._found.items()
            }

    def written(self, names: JitNamesByOwner) -> None:
        with self._lock:
            for owner, processes in names.items():
                for process, written in processes.items():
                    if self._found[owner][process] == written:
                        del self._found[owner][process]
                if not self._found[owner]:
                    del self._found[owner]

    def _jit_of(self, owner: int, pid: int, started_ns: int) -> _Jit | None:
        with self._lock:
            own = self._processes.setdefault(owner, {})
            if (pid, started_ns) not in own and len(own) < _MAX_PROCESSES:
                own[pid, started_ns] = _Jit(owner, pid, started_ns, MapHistory(owner, self._copies))
            return own.get((pid, started_ns))

    def _pin(self, owner: int, pid: int) -> None:
        with contextlib.suppress(OSError):
            handle = Handle(b"/tmp/perf-%d.map" % pid, pid, follow=False)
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
        path, is_running = _locate_map(jit)
        if path and is_running:
            with contextlib.suppress(OSError), Handle(path, jit.pid, follow=False) as handle:
                if _is_map_of(jit, handle.status):
                    jit.history.refresh(handle)

    def _read(self, jit: _Jit, pinned: Handle | None, is_urgent: bool) -> None:
        jit.is_queued = False
        path, is_running = _locate_map(jit)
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
                if handle is None and path:
                    handle = cleanup.enter_context(Handle(path, jit.pid, follow=False))
                if handle and _is_map_of(jit, handle.status):
                    jit.history.refresh(handle)
                    self._look_up(jit, handle)
            except FileNotFoundError:
                pass
            except (OSError, InspectionFailed) as error:
                log.warning("cannot read the perf map of pid %d: %s", jit.pid, error)

    def _look_up(self, jit: _Jit, handle: Handle) -> None:
        with self._lock:
            addresses = sorted(jit.unnamed)
        history = jit.history
        question = handle.status.st_mtime_ns, handle.status.st_size, len(addresses)
        if not history.was_rewritten and (not addresses or question == jit.last_asked):
            return
        began = time.monotonic()
        with open(_open_latest(history, handle), "rb", buffering=0) as file:
            names, jit.read_bytes = self._inspectors.look_up(
                jit.owner, file.fileno(), addresses, jit.read_bytes, history.earlier or b""
            )
        if history.earlier is None:  # Any of them may have had another name.
            names = dict.fromkeys(addresses, "")
        history.forget_earlier()
        jit.next_read_at = began + (time.monotonic() - began) / _MAX_TIME_SHARE
        with self._lock:
            jit.unnamed.difference_update(names)
            jit.last_asked = (*question[:2], len(addresses) - len(names))
            if names:
                processes = self._found.setdefault(jit.owner, {})
                found = processes.setdefault((jit.pid, jit.started_ns), {})
                # Names that are not written yet will stand for these samples and earlier ones.
                found |= {
                    at: name if found.get(at, name) == name else "" for at, name in names.items()
                }


def _open_latest(history: MapHistory, handle: Handle) -> int:
    """Open the map's copy if there is one, which cannot change while it is read, or the map."""
    if history.latest is None:
        return handle.open()
    with open(os.memfd_create("map"), "wb") as copy:
        copy.write(history.latest)
        return os.dup(copy.fileno())


def _locate_map(jit: _Jit) -> tuple[bytes | None, bool]:
    """Return where the process would write its map, and whether it is still running."""
    try:
        if abs(procfs.read_stat(jit.pid).started_ns - jit.started_ns) > _SAME_START_NS:
            return None, False  # Its pid has passed on, and with it the name of its map.
        task = procfs.living_task(jit.pid)
        own_pid = int(procfs.read_status(jit.pid).get(b"NStgid", [b"%d" % jit.pid])[-1])
    except OSError:
        return b"/tmp/perf-%d.map" % jit.pid, False
    return b"/proc/%d/root/tmp/perf-%d.map" % (task, own_pid), True


def _is_map_of(jit: _Jit, status: os.stat_result) -> bool:
    """Whether this map is the process's. Anyone can write to /tmp, and pids are reused."""
    written_ns = WALL_CLOCK.monotonic_of(status.st_mtime_ns)
    return status.st_uid == jit.owner and written_ns > jit.started_ns - _SAME_START_NS
