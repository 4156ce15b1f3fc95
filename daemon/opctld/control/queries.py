"""Answers the commands that only ask: `status`, `counters`, `recent` and `descendants`."""

import os
import time
from collections.abc import Callable
from typing import Any

import psutil

from opcore import VERSION
from opcore.model.series import SeriesKey
from opcore.store import stalls
from opctld.control.profiler import Profiler
from opctld.counting.estimates import estimates
from opctld.counting.live_counter import Query


class Queries:
    """A read-only view of the profiler.

    `status` and `counters` read memory alone and may be called on any thread, so they answer while
    the store hangs. The others belong on the control thread.
    """

    def __init__(self, profiler: Profiler) -> None:
        self._profiler, self._collector = profiler, profiler.collector

    def status(self, *, owner: int | None = None) -> dict[str, Any]:
        """Return the status. An `owner` gets no figure that depends on what others run."""
        profiler, collector = self._profiler, self._collector
        samples, reasons = profiler.flusher.accounting(owner)
        status: dict[str, Any] = {
            "state": self._state(),
            "pid": os.getpid(),
            "version": VERSION,
            "session_dir": profiler.root.path,
            "events": collector.sampled,
            "counted": collector.counted,
            "samples": samples,
            "reasons": reasons,
            "owner": owner,
            "overhead": None,
        }
        if owner is None:
            status |= self._status_for_admins()
        if recording := profiler.recording:
            status["recording"] = recording.describe() | {"unsampled": collector.unsampled}
        status["pauses"] = [p.describe() for p in profiler.pauses.held if owner in (None, p.uid)]
        return status

    def counters(self, query: Query) -> dict[str, Any]:
        """Return the live totals: those that are counted, then the estimates from sampling."""
        collector = self._collector
        rows = collector.counting.rows(query)
        if names := collector.sampler.event_names:
            lookup = collector.tracker.proc_scanner.cgroup_resolver
            rows += estimates(collector.drain, query, names, collector.sampler.scales, lookup)
        note = None if rows else collector.counting.why_no_rows()
        return {"state": self._state(), "time": time.time(), "rows": rows, "note": note}

    def recent(
        self, after: int | None, is_wanted: Callable[[SeriesKey], bool] | None
    ) -> dict[str, Any]:
        """Return, for `opctl top`, the counts since the reply with the serial number `after`."""
        recent = self._profiler.flusher.recent(after, is_wanted)
        return {"state": self._state(), "events": self._collector.sampled, **recent}

    def has_descendants(self) -> bool:
        """Whether anything that the recorded command started still runs, and the store exists."""
        recording = self._profiler.recording
        is_running = bool(recording and recording.has_descendants())
        return is_running and not self._profiler.storage.is_directory_gone()

    def _state(self) -> str:
        if self._collector.is_sampling:
            return "running"
        return "paused" if self._collector.is_paused else "stopped"

    def _status_for_admins(self) -> dict[str, Any]:
        """Return the part that others may not see: filters and errors can name their programs."""
        profiler, collector = self._profiler, self._collector
        settings, process = profiler.settings, psutil.Process()
        ended = [pid for pid in settings.pid if not collector.drain.processes.is_running(pid)]
        return {
            "overhead": collector.governor.status(is_sampling=collector.is_sampling),
            "settings": settings.as_written(),
            "unmatched": {"image": collector.tracker.image_filter.unmatched(), "pid": ended},
            "count_error": collector.counting.attached.refusal,
            "store_error": stalls.describe() or profiler.flusher.error,
            "store": profiler.maintenance.status()._asdict(),
            "usage": {
                "cpu_seconds": sum(process.cpu_times()[:2]),
                "rss_bytes": process.memory_info().rss,
                "drain_passes": collector.drain.passes,
            },
            "resume_error": profiler.resume_error if collector.is_paused else None,
        }
