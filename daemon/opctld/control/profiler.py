"""Starts, changes, pauses and stops sampling. One thread calls all but `status` and `counters`."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from opcollect.drain.drain import Drain
from opcollect.events.event import SOFTWARE, Event
from opcollect.perf import cgroups, probes, refusals
from opcollect.sampling.sampler import Plan, Sampler
from opcore import VERSION
from opcore.config import read_config
from opcore.errors import OpctlError, StoreError, UsageError
from opcore.locations import STATE_FILE
from opcore.settings import Settings
from opcore.store.entries import (
    Close,
    Off,
    Unsampled,
)
from opcore.store.folder import Folder
from opcore.text import describe_event
from opctld import logs
from opctld.budget.governor import Governor
from opctld.control import changes, descriptions
from opctld.control.following import Follower
from opctld.control.pauses import Pauses
from opctld.control.recording import Recording, claim_room
from opctld.control.sessions import Sessions, is_directory_gone, require_directory
from opctld.counting.estimates import estimates
from opctld.counting.live_counter import Query
from opctld.flush.backlog import SeriesKey
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.maintenance import reserve
from opctld.resolve.tracker import Tracker
from opctld.state import State

log = logging.getLogger(__name__)

_PAUSE_POLL_SECONDS = 0.2
_RESUME_RETRY_SECONDS = 2


class Profiler:
    """With a `command`, it is that recording's private daemon, and saves no options."""

    def __init__(
        self, root: Folder, default_config: dict[str, object], command: Recording | None = None
    ) -> None:
        self._root = root
        if command:
            claim_room(root)
        self._default_config = default_config
        self.config_path: str | None = None  # The file given to opctld, in place of the default
        self.note_stopped: Callable[[bool], None] = lambda _: None
        self._command = command
        self._is_unfiltered = bool(command and command.is_unfiltered)
        self._state = State() if command else State.load(root)
        self._has_started = False
        self._unsampled: dict[str, object] | None = None
        self._selected_pids: tuple[int, ...] = ()
        self.pauses = Pauses(root)
        self._is_paused = False  # It would be running, but for the pauses.
        self._uses_pmu: dict[str, bool] = {}
        self._resume_error: str | None = None
        self._resume_at = 0.0
        self.settings = Settings()
        self._events: list[dict[str, object]] = []
        # A task's own events miss processes that are shorter than a period, so they come second.
        # But with whole CPUs, each rank on a node would be handed the samples of all the others.
        lacks_privilege = bool(command) and not probes.may_sample_whole_cpus()
        is_rank = command and command.has_peers and command.follows_command
        task = command.pid if command and (lacks_privilege or is_rank) else -1
        self.drain = Drain(is_live=True)
        self.tracker = Tracker(self.drain, root, has_one_owner=lacks_privilege)
        self._sampler = Sampler(self.drain, task, follows_moves=not command)
        self._counting = self.tracker.counting
        self._counted: list[str] = []
        self._cgroups: list[int] | None = None
        self._writer = SessionWriter(root, command.membership.open_part if command else None)
        self.flusher = Flusher(self.drain, self.tracker, self._writer, self._sampler.event_names)
        self.sessions = Sessions(root, self._writer, self.flusher, self.tracker, self.dump)
        self._governor = Governor(
            lambda: time.process_time() + self.tracker.inspectors.cpu_seconds()
        )
        self._follower = Follower(
            self._sampler, self._counting, self._governor, self._reopened, self._end
        )

    def start(
        self, options: dict[str, object], config: dict[str, object] | None, *, idle: bool = False
    ) -> None:
        """Apply the options and sample. If they are refused, everything stays as it was.

        With `idle`, sampling that is off stays off.
        """
        require_directory(self._root)
        state = replace(
            self._state,
            config=self._state.config if config is None else config,
            options=self._state.options | options,
        )
        settings = state.settings(self._default_config)
        if self._command and settings.count:
            raise UsageError("count: `record` only samples", hint="use `opctl stat` to count")
        if self._command:
            settings = self._command.adjust(settings)
            if self._command.follows_command:
                self._sampler.confine_to(self._command.pid, settings, self._command.ring_budget())
        if self._sampler.is_of_one_task and self._is_unfiltered and not settings.pid:
            raise refusals.not_permitted("sampling the whole machine needs whole CPUs")
        if set(map(str, settings.pid)) != state.pid_starts.keys():
            state = state.with_pids(settings.pid)
        plan = self._sampler.active
        groups = cgroups.identities(settings.cgroup)
        is_anew = not plan or groups != self._cgroups
        if not is_anew and (state, settings) == (self._state, self.settings):
            return
        if not plan or is_anew or changes.need_new_events(self.settings, settings):
            plan = self._sampler.prepare(settings, partial(self._governor.rate_share, settings))
        recounts = is_anew or changes.need_new_counters(self.settings, settings)
        count_plan = None
        try:
            count_plan = self._counting.prepare(settings) if recounts else None
            if self._command:
                self._command.begin()
            with_bound = bool(settings.retention or settings.max_disk)
            reserve.spend_if_needed(self._root, partial(self._save, state), may_spend=with_bound)
        except BaseException:
            if plan is not self._sampler.active:
                plan.ring_set.close()
            if count_plan:
                count_plan.close()
            raise
        self._uses_pmu["sampling"] = _use_pmu(plan.events)
        if recounts:
            self._uses_pmu["counting"] = _use_pmu(count_plan.events if count_plan else [])
        stays_off = idle and not (self._sampler.active or self._is_paused)
        self.note_stopped(stays_off)
        if stays_off or (not self._command and self._must_pause(settings)):  # The options wait.
            plan.ring_set.close()
            if count_plan:
                count_plan.close()
            self._state, self.settings = state, settings
            self._events = [event.describe() for event in plan.events]
            self._counted = [event.name for event in count_plan.events] if count_plan else []
            if not stays_off:
                self._pause()
            return
        if recounts and self._sampler.active:
            self._end_counting()
        if recounts:
            self._counted = [event.name for event in count_plan.events] if count_plan else []
        self._switch(state, settings, plan)
        self._cgroups = groups
        if recounts:
            self._counting.begin(count_plan)

    def _save(self, state: State) -> None:
        self._writer.commit()  # Proves that the store can be written.
        if not self._command:
            state.save(self._root)

    def reload(self) -> list[str]:
        """Read the config file again. If it is refused, everything stays as it was.

        Returns the file's settings that are overridden by what `start` was given.
        """
        before = self._default_config
        try:
            self._default_config = config = read_config(self.config_path)
            given = config if self.config_path else self._state.config
            if self._sampler.active or self._is_paused:
                self.start({}, given)
            else:
                state = replace(self._state, config=given)
                settings = state.settings(config)
                # Only the kernel knows whether the next start would work.
                self._sampler.prepare(settings).ring_set.close()
                if count_plan := self._counting.prepare(settings):
                    count_plan.close()
                self._state, self.settings = state, settings  # Upkeep goes on while it is stopped.
        except OpctlError as error:
            self._default_config = before
            log.error("not reloaded: %s", error.message, extra=logs.fields("reload-refused"))
            raise
        log.info("the config file is read again", extra=logs.fields("reloaded"))
        return self._state.overridden(config)

    def _switch(self, state: State, settings: Settings, plan: Plan) -> None:
        if self._sampler.active:
            self._writer.note(Off())
            if plan is not self._sampler.active:
                self._sampler.end()
            self.drain.drain()  # Samples so far count under the filters that they were taken with.
        command = None if settings.pid or settings.cgroup or self._is_unfiltered else self._command
        if not self._has_started:
            self.tracker.kernel.scan()
            if not command:
                self.tracker.census.scan()
            self.tracker.kernel.wait()
        self.tracker.configure(settings)
        if command:
            self.tracker.census.select_command(command.pid)
            if command.rank is not None:  # A short command may end before its own is read.
                self.drain.processes.confirm_rank(command.pid, time.monotonic_ns(), command.rank)
        elif not settings.pid:
            self.drain.processes.filter_by_pid(False)
        elif settings.pid != self._selected_pids:
            self.tracker.census.select_families(state.living_pids())
        self._state, self.settings, self._has_started = state, settings, True
        self._selected_pids, self._is_paused, self._resume_error = settings.pid, False, None
        self._note_on(plan)
        if plan is not self._sampler.active:
            self._sampler.begin(plan)
        if not self._command or settings.max_overhead:  # Or `record` would wait for nothing.
            self._governor.watch(settings, plan)
        with contextlib.suppress(StoreError):  # The next flush writes the entry, or says why not.
            self._writer.commit()
        logs.set_verbose(settings.verbose)
        sampled, counted = ",".join(e.name for e in plan.events), ",".join(self._counted)
        extra = logs.fields("started", events=sampled, counted=counted)
        log.info(
            "sampling %s, counting %s", sampled or "nothing", counted or "nothing", extra=extra
        )

    def _note_on(self, plan: Plan) -> None:
        self._events = [event.describe() for event in plan.events]
        on = descriptions.on_entry(self.settings, self._events, self._counted)
        if self._command:
            on.writer, on.rank = self._command.writer_name, self._command.rank
        self._writer.note(on)

    def _reopened(self, plan: Plan) -> None:
        self._governor.watch(self.settings, plan)
        if self._events != [event.describe() for event in plan.events]:
            self._writer.note(Off())
            self._note_on(plan)
            log.info("now sampling %s", ", ".join(map(describe_event, self._events)))

    def _end_counting(self) -> None:
        self._counting.end()
        if self._counted:
            self._writer.note(descriptions.counts_entry(self._counting.rows(Query())))

    def _end(self, cause: str | None = None) -> None:
        if self._sampler.active:
            self._sampler.end()
            self._end_counting()
            if self._sampler.affinity and (missed := self._sampler.affinity.missed()):
                self._unsampled = missed
                self._writer.note(Unsampled(**missed))
            self._writer.note(Off(cause=cause))
            log.info("sampling has stopped", extra=logs.fields("stopped"))
        elif self._is_paused:
            self._is_paused, self._resume_error = False, None
            self._writer.note(Off())

    def change_pauses(self, change: Callable[[Pauses], None]) -> None:
        """Returns once the counters are free, or are taken again if no pause is left."""
        change(self.pauses)
        must_pause = self._must_pause(self.settings)
        if must_pause and self._sampler.active:
            self.tracker.catch_up()
            self._sampler.end()
            self._end_counting()
            self._pause()
        elif self._is_paused and not must_pause:
            self._resume()

    def _must_pause(self, settings: Settings) -> bool:
        return self.pauses.are_in_effect(
            settings.job_pattern, uses_pmu=any(self._uses_pmu.values())
        )

    def check_pauses(self) -> float:
        """End those whose holders are gone. Returns in how many seconds to look again."""
        if not (self.pauses.held or self._is_paused):
            return math.inf
        if time.monotonic() >= self._resume_at:
            self.change_pauses(lambda pauses: pauses.end_abandoned(self.settings.job_pattern))
        return _PAUSE_POLL_SECONDS

    def _pause(self) -> None:
        if not self._is_paused:
            self._is_paused = True
            self._writer.note(Off(cause="paused"))
            with contextlib.suppress(StoreError):  # The next flush writes it, or says why not.
                self._writer.commit()

    def _resume(self) -> None:
        """It may fail for a while, as when a child of the holder still has the counters."""
        try:
            self.start({}, None)
        except OpctlError as error:
            if error.message != self._resume_error:
                log.error("cannot resume yet: %s", error.message)
            self._resume_error = error.message
            self._resume_at = time.monotonic() + _RESUME_RETRY_SECONDS

    def stop(self, cause: str | None = None) -> None:
        self.note_stopped(True)
        if not (self._has_started or self._is_paused):  # It is the first request.
            with contextlib.suppress(OpctlError):  # The next start says what is wrong.
                self.settings = self._state.settings(self._default_config)
        if self._sampler.active:
            self.tracker.catch_up()
        self._end(cause)
        self.dump()

    def dump(self, is_wanted: Callable[[SeriesKey], bool] | None = None) -> int:
        require_directory(self._root)
        try:
            return self.flusher.flush(is_wanted)
        except StoreError as error:
            if not self._command:
                state = "goes on sampling" if self._sampler.active else "has stopped sampling"
                error.hint = (
                    f"{error.hint}; the daemon {state} and holds the samples in memory, "
                    f"unless you give them up with: kill {os.getpid()}"
                )
            raise

    def follow_cpus(self, announced_at_ns: int) -> None:
        self._follower.follow_cpus(self.settings, announced_at_ns)

    def follow_affinity(self) -> None:
        """Forks on a CPU without rings went unseen, so the filter must hear of those children."""
        if not (self._command and self._sampler.follow_affinity()):
            return
        if self._sampler.is_of_one_task:  # Its events take nobody else's samples.
            self.drain.processes.filter_by_pid(False)
            return
        self.drain.track()
        for pid in self._command.family():
            self.drain.processes.expect(pid)
            self.drain.processes.select(pid)

    def has_descendants(self) -> bool:
        """Whether anything that the recorded command started is still running, and has a store."""
        is_running = bool(self._command and self._command.has_descendants())
        return is_running and not is_directory_gone(self._root)

    def review(self) -> None:
        """Look for what has changed unannounced: the overhead, the CPUs and the wall clock."""
        self._writer.note_clock_steps()
        self._follower.review(self.settings)

    def _follow_cgroups(self) -> None:
        """A service that restarts gets a new cgroup of the old name, which old events ignore."""
        groups = cgroups.identities(self.settings.cgroup)
        if self._sampler.active and not self._command and groups not in (None, self._cgroups):
            try:
                self.start({}, None)
            except OpctlError as error:
                log.error("cannot follow a cgroup that was made again: %s", error.message)

    def flush_periodically(self) -> None:
        self._follow_cgroups()
        last_error = self.flusher.error
        try:
            self.flusher.flush(is_periodic=True)
        except StoreError as error:
            if error.message != last_error:
                log.error("%s", error.message, extra=logs.fields("store-error"))

    def maintain_store(self) -> float:
        """Do a little upkeep, if any is due. Returns in how many seconds more will be."""
        if self._command and not (self.settings.retention or self.settings.max_disk):
            return math.inf
        return self.flusher.maintenance.step(self.settings)

    def shut_down(self, *, forget_options: bool) -> None:
        if self._command or not is_directory_gone(self._root):
            self.flusher.maintenance.restart()  # Removes its draft, which may be taking the room.
            self.flusher.is_ending = not self._command  # `record` fails instead, with the cure.
            try:
                # A recording that nobody has asked to end has lost its wrapper.
                self.stop("killed" if self._command and not forget_options else None)
            finally:
                self.flusher.is_ending = False
            self._writer.note(Close())
            self._writer.commit()
            if forget_options and not self._command:
                self._root.remove(STATE_FILE)
        self.tracker.inspectors.close()

    def counters(self, query: Query) -> dict[str, Any]:
        """From memory alone, like `status`."""
        names = self._sampler.event_names
        rows = self._counting.rows(query)
        if names:
            rows += estimates(self.drain, query, names, self.tracker.census.placements)
        note = None if rows else self._counting.why_no_rows()
        return {"state": self._state_name(), "time": time.time(), "rows": rows, "note": note}

    def recent(
        self, after: int | None, is_wanted: Callable[[SeriesKey], bool] | None
    ) -> dict[str, Any]:
        recent = self.flusher.recent(after, is_wanted)
        return {"state": self._state_name(), "events": self._events, **recent}

    def _state_name(self) -> str:
        return "running" if self._sampler.active else "paused" if self._is_paused else "stopped"

    def status(self, *, owner: int | None = None) -> dict[str, Any]:
        """From memory alone, so that it answers while the store hangs.

        For an `owner`, it has no figure that depends on what others run.
        """
        samples, reasons = self.flusher.accounting(owner)
        status: dict[str, Any] = {
            "state": self._state_name(),
            "pid": os.getpid(),
            "version": VERSION,
            "session_dir": self._root.path,
            "events": self._events,
            "counted": self._counted,
            "samples": samples,
            "reasons": reasons,
            "owner": owner,
            "overhead": None,
        }
        if owner is None:
            status["overhead"] = self._governor.status(is_sampling=self._sampler.active is not None)
            status |= descriptions.status_for_admins(
                self.settings, self.drain, self.tracker, self.flusher
            )
            status["resume_error"] = self._resume_error
        if self._command:
            status["recording"] = self._command.describe() | {"unsampled": self._unsampled}
        return status


def _use_pmu(events: Iterable[Event]) -> bool:
    return any(event.attributes.type != SOFTWARE for event in events)
