"""Names JIT code from its process's perf map, while the process runs and once it has ended."""

import contextlib
import functools
import logging
import os
import threading
import time
from dataclasses import dataclass, field

from opcore.store.samplefile import Process
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.tracking import procfs
from opctld.tracking.errands import Errands
from opctld.tracking.reach import Handle
from opctld.tracking.wallclock import WALL_CLOCK

log = logging.getLogger(__name__)

# By owner, then by process, then by address.
Names = dict[int, dict[Process, dict[int, str]]]

# Of each owner, and of each process.
_MAX_PROCESSES = 512
_MAX_ADDRESSES = 1 << 15
_MAX_PINNED_MAPS = 64
# A map is read whole each time, so a large one is read less often, unless someone asks for a dump.
_MAX_TIME_SHARE = 0.002
_SAME_START_NS = 100_000_000


@dataclass
class _Jit:
    owner: int
    pid: int
    started_ns: int
    # Stored, but with no name so far. A JVM writes its map only as it exits.
    unnamed: set[int] = field(default_factory=set)
    read_bytes: int = 0
    rested_at: float = 0.0
    last_asked: tuple[int, int, int] | None = None


class JitNames:
    def __init__(self, inspectors: Inspectors) -> None:
        self._inspectors = inspectors
        self._errands = Errands("jit", patience_seconds=15)
        self._lock = threading.Lock()
        self._processes: dict[int, dict[tuple[int, int], _Jit]] = {}
        self._pinned: dict[int, Handle] = {}
        self._found: Names = {}

    def process_ended(self, pid: int) -> None:
        """Hold on to its map until the next flush, since whoever ran it may now clean up."""
        self._errands.submit("pin", functools.partial(self._pin, pid))

    def sampled(self, owner: int, pid: int, started_ns: int, addresses: list[int]) -> None:
        with self._lock:
            own = self._processes.setdefault(owner, {})
            if (pid, started_ns) in own or len(own) < _MAX_PROCESSES:
                jit = own.setdefault((pid, started_ns), _Jit(owner, pid, started_ns))
                jit.unnamed.update(addresses[: _MAX_ADDRESSES - len(jit.unnamed)])

    def names(self, *, is_urgent: bool) -> Names:
        """What can be named now, and is not `written` yet."""
        self._errands.wait()
        with self._lock:
            pinned, self._pinned = self._pinned, {}
            for jit in (jit for own in self._processes.values() for jit in own.values()):
                handle = pinned.pop(jit.pid, None)
                work = functools.partial(self._read, jit, handle, is_urgent)
                if not self._errands.submit(jit.owner, work) and handle:
                    handle.close()
        for handle in pinned.values():
            handle.close()
        self._errands.wait()
        with self._lock:
            return {
                owner: {process: dict(names) for process, names in processes.items()}
                for owner, processes in self._found.items()
            }

    def written(self, names: Names) -> None:
        with self._lock:
            for owner, processes in names.items():
                for process, written in processes.items():
                    if self._found[owner][process] == written:
                        del self._found[owner][process]
                if not self._found[owner]:
                    del self._found[owner]

    def _pin(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            handle = Handle(b"/tmp/perf-%d.map" % pid, pid, follow=False)
            with self._lock:
                is_held = len(self._pinned) < _MAX_PINNED_MAPS and pid not in self._pinned
                if is_held:
                    self._pinned[pid] = handle
            if not is_held:
                handle.close()

    def _read(self, jit: _Jit, pinned: Handle | None, is_urgent: bool) -> None:
        path, is_running = _locate_map(jit)
        with contextlib.ExitStack() as cleanup:
            if pinned:
                cleanup.enter_context(pinned)
            if not is_running:
                with self._lock:
                    self._processes[jit.owner].pop((jit.pid, jit.started_ns), None)
            elif not is_urgent and time.monotonic() < jit.rested_at:
                return
            try:
                handle = pinned if pinned and not is_running else None
                if handle is None and path:
                    handle = cleanup.enter_context(Handle(path, jit.pid, follow=False))
                if handle and _is_map_of(jit, handle.status):
                    self._look_up(jit, handle)
            except FileNotFoundError:
                pass
            except (OSError, InspectionFailed) as error:
                log.warning("cannot read the perf map of pid %d: %s", jit.pid, error)

    def _look_up(self, jit: _Jit, handle: Handle) -> None:
        with self._lock:
            addresses = sorted(jit.unnamed)
        question = handle.status.st_mtime_ns, handle.status.st_size, len(addresses)
        if not addresses or question == jit.last_asked:
            return
        began = time.monotonic()
        since = jit.read_bytes if jit.read_bytes <= handle.status.st_size else 0
        descriptor = handle.open()
        try:
            names, jit.read_bytes = self._inspectors.look_up(
                jit.owner, descriptor, addresses, since
            )
        finally:
            os.close(descriptor)
        jit.rested_at = began + (time.monotonic() - began) / _MAX_TIME_SHARE
        with self._lock:
            jit.unnamed.difference_update(names)
            jit.last_asked = (*question[:2], len(addresses) - len(names))
            if names:
                processes = self._found.setdefault(jit.owner, {})
                processes.setdefault((jit.pid, jit.started_ns), {}).update(names)


def _locate_map(jit: _Jit) -> tuple[bytes | None, bool]:
    """Where the process would write its map, and whether it is still running."""
    try:
        if abs(procfs.read_stat(jit.pid).started_ns - jit.started_ns) > _SAME_START_NS:
            return None, False  # Its pid has passed on, and with it the name of its map.
        task = procfs.living_task(jit.pid)
        own_pid = int(procfs.read_status(jit.pid).get(b"NStgid", [b"%d" % jit.pid])[-1])
    except OSError:
        return b"/tmp/perf-%d.map" % jit.pid, False
    return b"/proc/%d/root/tmp/perf-%d.map" % (task, own_pid), True


def _is_map_of(jit: _Jit, status: os.stat_result) -> bool:
    """Anyone can write to /tmp, and an earlier process may have had the same pid."""
    written_ns = WALL_CLOCK.monotonic_of(status.st_mtime_ns)
    return status.st_uid == jit.owner and written_ns > jit.started_ns - _SAME_START_NS
