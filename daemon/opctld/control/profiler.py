"""Decides whether to profile and with which settings: start, reload, pause, stop and shutdown."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from opcollect.perf.isolation import Housekeeping
from opcore.config import read_config
from opcore.errors import OpctlError
from opcore.locations import STATE_FILE
from opcore.settings import Settings
from opcore.store.entries import Close
from opcore.store.folder import Folder
from opctld import logs
from opctld.control.collector import Collector
from opctld.control.pauses import Pauses
from opctld.control.recording import Recording, claim_room
from opctld.control.storage import Storage
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.jobs.monitor import JobMonitor
from opctld.maintenance import reserve
from opctld.maintenance.scheduler import Maintenance
from opctld.state import State

log = logging.getLogger(__name__)

_PAUSE_POLL_SECONDS = 0.2
_RESUME_RETRY_SECONDS = 2


class Profiler:
    """The daemon's state machine. Only the control thread calls it.

    With a `recording`, this is the private daemon of `opctl record`, which saves no options.
    `config_path` is the file given to opctld in place of the default one. `mark_stopped` is told
    whether profiling has been switched off on purpose.
    """

    def __init__(
        self,
        root: Folder,
        default_config: dict[str, object],
        config_path: str | None,
        recording: Recording | None,
        mark_stopped: Callable[[bool], None],
    ) -> None:
        if recording:
            claim_room(root)
        self.root, self.recording = root, recording
        self._default_config, self._config_path = default_config, config_path
        self._mark_stopped = mark_stopped
        self._state = State() if recording else State.load(root)
        self.settings = Settings()
        self.pauses = Pauses(root)
        self._uses_pmu = False
        self._resume_at = 0.0
        self.resume_error: str | None = None  # Why the latest pause could not be ended.
        self._writer = writer = SessionWriter(
            root, recording.member.open_part if recording else None
        )
        self.collector = collector = Collector(root, writer, recording)
        self.maintenance = Maintenance(
            root, writer, collector.tracker.images, lambda: self.flusher.needed_images()
        )
        self.flusher: Flusher = Flusher(
            collector.drain,
            collector.tracker,
            writer,
            collector.sampler.event_names,
            self.maintenance.rations.admit,
        )
        self.jobs = recording.monitor if recording else JobMonitor(Housekeeping().avoid)
        self.storage = Storage(
            root,
            writer,
            self.flusher,
            self.maintenance,
            collector,
            self.jobs,
            is_private=bool(recording),
        )

    def start(
        self, options: dict[str, object], config: dict[str, object] | None, *, idle: bool = False
    ) -> None:
        """Apply the options and sample. If they are refused, everything stays as it was.

        With `idle`, sampling that is off stays off.
        """
        self.storage.require_directory()
        state = replace(
            self._state,
            config=self._state.config if config is None else config,
            options=self._state.options | options,
        )
        settings = state.settings(self._default_config)
        if self.recording:
            settings = self.recording.adjust(settings)
        if set(map(str, settings.pid)) != state.pid_starts.keys():
            state = state.with_pids(settings.pid)
        opened = self.collector.open(settings)
        if opened.is_unchanged and (state, settings) == (self._state, self.settings):
            return
        try:
            if self.recording:
                self.recording.begin()
            is_bounded = bool(settings.retention or settings.max_disk)
            reserve.spend_if_needed(self.root, partial(self._save, state), may_spend=is_bounded)
        except BaseException:
            opened.close()
            raise
        self._state, self.settings, self._uses_pmu = state, settings, opened.uses_pmu
        stays_off = idle and self.collector.is_stopped
        self._mark_stopped(stays_off)
        if stays_off:
            self.collector.defer(opened)
        elif not self.recording and self._must_pause():
            self._pause()
            self.collector.defer(opened)
        else:
            self.collector.begin(settings, opened, state.living_pids())
        if isinstance(self.jobs, JobMonitor) and not stays_off:
            running = self.jobs.begin(settings)
            if running is not None:
                self._writer.job_records.close_all_but(running)

    def _save(self, state: State) -> None:
        self._writer.commit()  # Proves that the store can be written.
        if not self.recording:
            state.save(self.root)

    def reload(self) -> list[str]:
        """Read the config file again. If it is refused, everything stays as it was.

        Return the names of the file's settings that the options of `start` override.
        """
        before = self._default_config
        try:
            self._default_config = config = read_config(self._config_path)
            given = config if self._config_path else self._state.config
            if self.collector.is_stopped:
                state = replace(self._state, config=given)
                settings = state.settings(config)
                self.collector.probe(settings)
                self._state, self.settings = state, settings  # Maintenance uses the new bounds.
            else:
                self.start({}, given)
        except OpctlError as error:
            self._default_config = before
            log.error("not reloaded: %s", error.message, extra=logs.fields("reload-refused"))
            raise
        log.info("the config file is read again", extra=logs.fields("reloaded"))
        return self._state.overridden(config)

    def stop(self, cause: str | None = None) -> None:
        """Stop sampling and counting, and dump. The journal records the `cause`."""
        self._mark_stopped(True)
        if not (self.collector.has_started or self.collector.is_paused):  # The first request.
            with contextlib.suppress(OpctlError):  # The next start says what is wrong.
                self.settings = self._state.settings(self._default_config)
        if self.collector.is_sampling:
            self.collector.tracker.catch_up()
        self.collector.end(cause)
        if isinstance(self.jobs, JobMonitor):
            self.jobs.end()
        self.storage.dump()

    def shut_down(self, *, forget_options: bool) -> None:
        """Stop, dump, and write the journal's last entry."""
        if self.recording or not self.storage.is_directory_gone():
            self.maintenance.restart()  # Its temporary file may be taking the last room.
            self.flusher.is_ending = not self.recording  # `record` fails instead, with the cure.
            try:
                # A recording that nobody has asked to end has lost its wrapper.
                self.stop("killed" if self.recording and not forget_options else None)
            finally:
                self.flusher.is_ending = False
            self._writer.note(Close())
            self._writer.commit()
            if forget_options and not self.recording:
                self.root.remove(STATE_FILE)
        self.collector.tracker.inspectors.close()

    def flush_periodically(self) -> None:
        """Flush, after opening the events again if a sampled cgroup has been recreated."""
        if not self.recording and self.collector.has_recreated_cgroups():
            try:
                self.start({}, None)
            except OpctlError as error:
                log.error("cannot follow a cgroup that was made again: %s", error.message)
        self.storage.flush_periodically()

    def change_pauses(self, change: Callable[[Pauses], None]) -> None:
        """Apply the change, and then release the counters, or resume if no pause is in effect."""
        change(self.pauses)
        must_pause = self._must_pause()
        if must_pause and self.collector.is_sampling:
            self._pause()
        elif self.collector.is_paused and not must_pause:
            self._resume()

    def check_pauses(self) -> float:
        """End the pauses whose holders are gone. Return the seconds until the next check."""
        if not (self.pauses.held or self.collector.is_paused):
            return math.inf
        if time.monotonic() >= self._resume_at:
            self.change_pauses(lambda pauses: pauses.end_abandoned(self.settings.job_pattern))
        return _PAUSE_POLL_SECONDS

    def _must_pause(self) -> bool:
        return self.pauses.are_in_effect(self.settings.job_pattern, uses_pmu=self._uses_pmu)

    def _pause(self) -> None:
        if not self.collector.is_paused:
            self.resume_error = None
            self.collector.pause()

    def _resume(self) -> None:
        """Try to sample again. That fails while a child of the holder still has the counters."""
        try:
            self.start({}, None)
        except OpctlError as error:
            if error.message != self.resume_error:
                log.error("cannot resume yet: %s", error.message)
            self.resume_error = error.message
            self._resume_at = time.monotonic() + _RESUME_RETRY_SECONDS
