"""Switches the sampled and counted events on and off, and notes each change in the journal."""

import contextlib
import logging
import time
from dataclasses import dataclass
from functools import partial

from opcollect.drain.drain import Drain
from opcollect.events.event import SOFTWARE, Event
from opcollect.perf import cgroups, isolation, probes, refusals
from opcollect.sampling.sampler import Plan, Sampler
from opcore.errors import StoreError
from opcore.settings import Settings
from opcore.store.entries import Off, Unsampled
from opcore.store.folder import Folder
from opcore.text import describe_event
from opctld import logs
from opctld.budget.governor import Governor
from opctld.control import changes, journal_entries
from opctld.control.borrowing import borrow
from opctld.control.recording import Recording
from opctld.control.reopening import Reopener
from opctld.control.timer_alignment import TimerAlignment
from opctld.counting.counting import CountPlan
from opctld.counting.live_counter import Query
from opctld.flush.writer import SessionWriter
from opctld.resolve.tracker import Tracker

log = logging.getLogger(__name__)


@dataclass
class OpenEvents:
    """The events for new settings. Those that replace running ones are open, but not enabled."""

    plan: Plan
    replaces_sampled: bool
    count_plan: CountPlan | None
    replaces_counted: bool
    counted: list[Event]
    cgroup_ids: list[int] | None

    @property
    def is_unchanged(self) -> bool:
        return not (self.replaces_sampled or self.replaces_counted)

    @property
    def uses_pmu(self) -> bool:
        return any(e.attributes.type != SOFTWARE for e in (*self.plan.events, *self.counted))

    def close(self) -> None:
        """Close the events that were opened for these settings."""
        if self.replaces_sampled:
            self.plan.ring_set.close()
        if self.count_plan:
            self.count_plan.close()


class Collector:
    """The perf events, with the drain and the tracker behind them. The control thread drives it."""

    def __init__(self, root: Folder, writer: SessionWriter, recording: Recording | None) -> None:
        self._writer, self._recording = writer, recording
        # Per-task events miss processes that are shorter than a period, so per-CPU ones are better.
        # But with those, each rank on a node would be handed the samples of all the others.
        lacks_privilege = bool(recording) and not probes.may_sample_whole_cpus()
        is_rank = recording and recording.has_peers and recording.follows_command
        task = recording.pid if recording and (lacks_privilege or is_rank) else -1
        isolation.leave_isolated_cpus()
        self.drain = Drain(is_live=True)
        self.tracker = Tracker(self.drain, root, has_one_owner=lacks_privilege)
        self.sampler = Sampler(
            self.drain, task, follows_moves=not recording, borrow=borrow if recording else None
        )
        self.tracker.identifier.interpreters.looks_into_programs = bool(recording)
        self.counting = self.tracker.counting
        self.governor = Governor(
            lambda: time.process_time() + self.tracker.inspectors.cpu_seconds()
        )
        self._reopener = Reopener(
            self.sampler, self.counting, self.governor, self._note_reopened, self.end
        )
        self._timer_alignment = TimerAlignment()
        self._settings = Settings()  # Those that the latest `begin` applied.
        self._cgroup_ids: list[int] | None = None
        self.has_started = False
        self.is_paused = False
        self.sampled: list[dict[str, object]] = []  # As the journal and `status` describe events.
        self._counted: list[Event] = []
        # What a recording has missed, on CPUs where its command ran without a ring.
        self.unsampled: dict[str, object] | None = None

    @property
    def is_sampling(self) -> bool:
        """Whether profiling is on, even if it only counts."""
        return self.sampler.active is not None

    @property
    def is_stopped(self) -> bool:
        return not (self.is_sampling or self.is_paused)

    @property
    def counted(self) -> list[str]:
        return [event.name for event in self._counted]

    def open(self, settings: Settings) -> OpenEvents:
        """Open the events that these settings need. Whatever is running stays as it is."""
        if self._recording and settings.has_python_frames and not self.has_started:
            # Or a short script would be over before its interpreter was recognised.
            with self.tracker.inspectors.starting_spare():
                return self._open(settings)
        return self._open(settings)

    def _open(self, settings: Settings) -> OpenEvents:
        if recording := self._recording:
            if recording.follows_command:
                self.sampler.confine_to(recording.pid, settings, recording.ring_budget())
            if self.sampler.is_of_one_task and recording.is_unfiltered and not settings.pid:
                raise refusals.not_permitted("sampling the whole machine needs whole CPUs")
        plan, cgroup_ids = self.sampler.active, cgroups.identities(settings.cgroup)
        replaces_all = plan is None or cgroup_ids != self._cgroup_ids
        if plan is None or replaces_all or changes.need_new_events(self._settings, settings):
            plan = self.sampler.prepare(settings, partial(self.governor.rate_share, settings))
        opened = OpenEvents(
            plan,
            replaces_sampled=plan is not self.sampler.active,
            count_plan=None,
            replaces_counted=replaces_all or changes.need_new_counters(self._settings, settings),
            counted=self._counted,
            cgroup_ids=cgroup_ids,
        )
        if opened.replaces_counted:
            try:
                opened.count_plan = self.counting.prepare(settings)
            except BaseException:
                opened.close()
                raise
            opened.counted = opened.count_plan.events if opened.count_plan else []
        return opened

    def probe(self, settings: Settings) -> None:
        """Open the events and close them again, to raise what the kernel would say to a start."""
        self.sampler.prepare(settings).ring_set.close()
        if count_plan := self.counting.prepare(settings):
            count_plan.close()

    def defer(self, opened: OpenEvents) -> None:
        """Close events that may not run yet. `status` lists them until they do."""
        opened.close()
        self.sampled, self._counted = _described(opened.plan), opened.counted

    def begin(self, settings: Settings, opened: OpenEvents, living_pids: list[int]) -> None:
        """Switch to the new events and filters. `living_pids` are those of `--pid` that remain."""
        if self.is_sampling:
            if opened.replaces_counted:
                self._end_counting()
            self._writer.note(Off())
            if opened.replaces_sampled:
                self.sampler.end()
            self.drain.drain()  # Samples so far count under the filters that they were taken with.
        self._apply_filters(settings, living_pids)
        self._settings, self._cgroup_ids, self._counted = (
            settings,
            opened.cgroup_ids,
            opened.counted,
        )
        self.has_started, self.is_paused = True, False
        plan = opened.plan
        self._note_on(plan)
        if opened.replaces_sampled:
            self.sampler.begin(plan)
        # Calibration takes time, which `record` should spend only if there is a budget to keep.
        if not self._recording or settings.max_overhead:
            self.governor.watch(settings, plan)
        self._try_to_commit()
        logs.set_verbose(settings.verbose)
        sampled, counted = ",".join(e.name for e in plan.events), ",".join(self.counted)
        extra = logs.fields("started", events=sampled, counted=counted)
        log.info(
            "sampling %s, counting %s", sampled or "nothing", counted or "nothing", extra=extra
        )
        if opened.replaces_counted:
            self.counting.begin(opened.count_plan)

    def pause(self) -> None:
        """Release the counters, if it holds any, until the next `begin`."""
        if self.is_sampling:
            self.tracker.catch_up()
            self.sampler.end()
            self._end_counting()
        self.is_paused = True
        self._writer.note(Off(cause="paused"))
        self._try_to_commit()

    def end(self, cause: str | None = None) -> None:
        """Stop sampling and counting, or stop waiting for a pause to end."""
        if self.is_sampling:
            self.sampler.end()
            self._end_counting()
            if self.sampler.affinity and (missed := self.sampler.affinity.missed()):
                self.unsampled = missed
                self._writer.note(Unsampled(**missed))
            self._writer.note(Off(cause=cause))
            log.info("sampling has stopped", extra=logs.fields("stopped"))
        elif self.is_paused:
            self.is_paused = False
            self._writer.note(Off())

    def review(self) -> None:
        """Poll what can change without notice: the wall clock, the overhead and the CPUs."""
        self._writer.note_clock_steps()
        self._reopener.review(self._settings)

    def align_timers(self) -> float:
        """Keep the timers in step with other nodes'. Return the seconds until the next call."""
        plan = self.sampler.active
        return self._timer_alignment.step(plan.ring_set if plan else None)

    def follow_cpus(self, announced_at_ns: int) -> None:
        """Reopen the events after the kernel has announced a CPU hotplug."""
        self._reopener.follow_cpus(self._settings, announced_at_ns)

    def follow_affinity(self) -> None:
        """Open rings on the CPUs that the recorded command has moved to.

        Forks there went unseen until now, so the pid filter is told of the command's children.
        """
        if not (self._recording and self.sampler.follow_affinity()):
            return
        if self.sampler.is_of_one_task:  # Its events take nobody else's samples.
            self.drain.processes.filter_by_pid(False)
            return
        self.drain.track()
        for pid in self._recording.family():
            self.drain.processes.expect(pid)
            self.drain.processes.select(pid)

    def has_recreated_cgroups(self) -> bool:
        """Whether a sampled cgroup has been replaced by another of its name, which events ignore.

        That happens whenever a service restarts.
        """
        if not self.is_sampling:
            return False
        return cgroups.identities(self._settings.cgroup) not in (None, self._cgroup_ids)

    def _apply_filters(self, settings: Settings, living_pids: list[int]) -> None:
        command = self._recording
        if command and (settings.pid or settings.cgroup or command.is_unfiltered):
            command = None
        if not self.has_started:
            self.tracker.kernel.scan()
            if not command:
                self.tracker.proc_scanner.scan()
            self.tracker.kernel.wait()
        self.tracker.configure(settings)
        if command:
            self.tracker.proc_scanner.select_command(command.pid)
            if command.rank is not None:  # A short command may end before its rank is read.
                self.drain.processes.confirm_rank(command.pid, time.monotonic_ns(), command.rank)
        elif not settings.pid:
            self.drain.processes.filter_by_pid(False)
        elif settings.pid != self._settings.pid:
            self.tracker.proc_scanner.select_families(living_pids)

    def _end_counting(self) -> None:
        self.counting.end()
        if self._counted:
            self._writer.note(journal_entries.counts_entry(self.counting.rows(Query())))

    def _note_on(self, plan: Plan) -> None:
        self.sampled = _described(plan)
        on = journal_entries.on_entry(self._settings, self.sampled, self.counted)
        if self._recording:
            on.writer, on.rank = self._recording.writer_name, self._recording.rank
        self._writer.note(on)

    def _note_reopened(self, plan: Plan) -> None:
        self.governor.watch(self._settings, plan)
        if self.sampled != _described(plan):
            self._writer.note(Off())
            self._note_on(plan)
            log.info("now sampling %s", ", ".join(map(describe_event, self.sampled)))

    def _try_to_commit(self) -> None:
        with contextlib.suppress(StoreError):  # The next flush writes the entries, or says why not.
            self._writer.commit()


def _described(plan: Plan) -> list[dict[str, object]]:
    return [event.describe() for event in plan.events]
