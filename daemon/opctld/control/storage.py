"""Flushes and maintains the daemon's store, and saves, resets and removes its sessions."""

import contextlib
import logging
import math
import os
from collections.abc import Callable

from opcore.errors import StoreError
from opcore.model.series import SeriesKey
from opcore.settings import Settings
from opcore.store import owned
from opcore.store.folder import Folder
from opctld import logs
from opctld.control.collector import Collector
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.jobs.command import CommandMonitor
from opctld.jobs.counts import JobCounts
from opctld.jobs.monitor import JobMonitor
from opctld.maintenance.scheduler import Maintenance

log = logging.getLogger(__name__)


class Storage:
    """The operations on the store, which the control thread runs.

    Those that rename or delete a session call `confirm` just before they do. It raises if the
    client has given up while the store kept it waiting.
    """

    def __init__(
        self,
        root: Folder,
        writer: SessionWriter,
        flusher: Flusher,
        maintenance: Maintenance,
        collector: Collector,
        jobs: JobMonitor | CommandMonitor,
        *,
        is_private: bool,
    ) -> None:
        self._root, self._writer, self._flusher = root, writer, flusher
        self._maintenance, self._jobs = maintenance, jobs
        self._collector, self._is_private = collector, is_private
        self._counts = JobCounts()

    def dump(
        self, is_wanted: Callable[[SeriesKey], bool] | None = None, owner: int | None = None
    ) -> int:
        """Sync the wanted samples and the `owner`'s job records. Return how many samples."""
        self.require_directory()
        self._jobs.refresh(owner)
        self._note_jobs()
        self._writer.job_records.hurry(owner)
        try:
            return self._flusher.flush(is_wanted)
        except StoreError as error:
            if not self._is_private:
                is_sampling = self._collector.is_sampling
                state = "goes on sampling" if is_sampling else "has stopped sampling"
                error.hint = (
                    f"{error.hint}; the daemon {state} and holds the samples in memory, "
                    f"unless you give them up with: kill {os.getpid()}"
                )
            raise

    def flush_periodically(self) -> None:
        """Flush, and log a failure unless it repeats the last one."""
        last_error = self._flusher.error
        self._note_jobs()
        try:
            self._flusher.flush(is_periodic=True)
        except StoreError as error:
            if error.message != last_error:
                log.error("%s", error.message, extra=logs.fields("store-error"))

    def _note_jobs(self) -> None:
        self._writer.job_records.cluster = self._jobs.cluster
        counted = self._collector.counting.counted_by_job()
        self._writer.job_records.note(self._counts.added_to(self._jobs.measurements(), counted))

    def add_verdict(self, job: str, verdict: str) -> None:
        self.require_directory()
        self._writer.add_verdict(job, verdict)

    def rename_job(self, job: str, name: str | None) -> None:
        self.require_directory()
        self._writer.rename_job(job, name)

    def maintain(self, settings: Settings) -> float:
        """Do a step of maintenance, if one is due. Return the seconds until the next is."""
        if self._is_private and not (settings.retention or settings.max_disk):
            return math.inf
        return self._maintenance.step(settings)

    def remove(self, name: str, confirm: Callable[[], None]) -> None:
        self.require_directory()
        confirm()
        owned.remove_saved(self._root, name)
        self._maintenance.restart(with_pruning=True)

    def reset(self, confirm: Callable[[], None]) -> None:
        self.require_directory()
        with contextlib.suppress(StoreError):  # A full disk is a good reason to reset.
            self._flusher.flush()
        confirm()
        owned.discard_current(self._root)
        self._writer.forget_session()
        self._flusher.discard_pending()
        tracker = self._collector.tracker
        tracker.images.prune_kept(tracker.images_in_use)
        self._writer.commit()

    def save(self, name: str, confirm: Callable[[], None]) -> None:
        self.require_directory()
        owned.check_can_save(self._root, name)
        self.dump()
        confirm()
        owned.save_current(self._root, name)
        self._writer.forget_session()
        with contextlib.suppress(StoreError):  # It is saved; the next flush tries this again.
            self._writer.commit()
            self._writer.commit_job_records()

    def is_directory_gone(self) -> bool:
        with contextlib.suppress(StoreError):  # Whatever is tried next says what is wrong.
            return self._root.is_removed()
        return False

    def require_directory(self) -> None:
        if self.is_directory_gone():
            raise StoreError(
                f"{self._root.path} was removed while it was in use",
                hint="run `opctl shutdown`, then start again; `opctl reset` empties it safely",
            )
