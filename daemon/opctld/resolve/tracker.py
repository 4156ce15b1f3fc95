"""Hands each of the drain's requests to the part that can answer it."""

import contextlib
import select
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from opcollect import procfs
from opcollect.drain.drain import WATCHERS, Drain, Wakeup
from opcollect.drain.files import Kind
from opcollect.drain.latency import set_low_latency
from opcollect.drain.processes import Wanted
from opcollect.perf import netlink
from opcore.settings import Settings
from opcore.store.folder import Folder
from opctld.counting.counting import Counting
from opctld.inspector.pool import Inspectors
from opctld.proxy.pool import PROXIES
from opctld.resolve.fairness import FairWorkerPool, TimeBudget
from opctld.resolve.identifier import Identifier
from opctld.resolve.image_filter import ImageFilter
from opctld.resolve.images import Images
from opctld.resolve.jit import JitNames
from opctld.resolve.kernel import KernelTracker
from opctld.resolve.mappings import MappingChecker
from opctld.resolve.proc_scan import ProcScanner
from opctld.resolve.python_names import PythonNames

_MAX_STACK_ROUNDS = 32
_MAX_STACK_SECONDS = 10
# What one owner's files and processes may add to a flush: this, or on a slow machine this many
# times the start of an inspector.
_WAIT_SECONDS, _WAIT_STARTS = 2, 4


class Tracker:
    def __init__(self, drain: Drain, root: Folder, *, has_one_owner: bool = False) -> None:
        self._drain = drain
        self.settings = Settings()
        self.images = Images(root)
        self.inspectors = Inspectors()
        self.jit = JitNames(drain, self.inspectors)
        self.python = PythonNames(drain, self.inspectors)
        self.proc_scanner = ProcScanner(drain, has_one_owner=has_one_owner)
        self.counting = Counting(
            drain, self.proc_scanner.cgroup_resolver, FairWorkerPool("attach", timeout_seconds=5)
        )
        self.image_filter = ImageFilter(drain.files)
        self.identifier = Identifier(drain, self.images, self.inspectors)
        self.mappings = MappingChecker(drain, self.identifier)
        self.kernel = KernelTracker(drain, self.images)
        self._module_events = netlink.subscribe_to_devices()
        self._cpu_events = netlink.subscribe_to_devices()
        self._dispatching = threading.Lock()

    def configure(self, settings: Settings) -> None:
        self.settings = self.identifier.inspections.settings = self.kernel.settings = settings
        if settings.callgraph == "none":
            self._drain.unwinder.tables.clear()
        self.identifier.interpreters.is_on = settings.has_python_frames
        self._drain.python.configure(frames=settings.has_python_frames, scripts=settings.python)
        self.proc_scanner.cgroup_resolver.patterns = settings.job_pattern
        self.image_filter.set_entries(settings.image)
        tracked_threads = self._drain.processes.tracks_threads
        self._drain.samples.configure(
            dependents=settings.dependents,
            separate=settings.separate,
            slice_ns=settings.slice,
            pid_zero_is_foreign=procfs.in_pid_namespace(),
        )
        if self._drain.processes.tracks_threads and not tracked_threads:
            self.proc_scanner.scan_threads(self.time_budget())

    def run(self, make_room: Callable[[], None], follow_cpus: Callable[[], None]) -> NoReturn:
        """Wait for requests, for ever. This thread only hands them on, so nothing can hang it."""
        set_low_latency(True)
        for _ in range(WATCHERS):
            with contextlib.suppress(RuntimeError):  # At RLIMIT_NPROC, the passes alone must do.
                threading.Thread(target=self._drain.watch_processes, daemon=True).start()
        poller = select.poll()
        poller.register(self._drain, select.POLLIN)
        for events in filter(None, (self._module_events, self._cpu_events)):
            poller.register(events, select.POLLIN)
        while True:
            seconds = self.identifier.release_if_due(self._dispatch_mappings)
            ready = dict(poller.poll(seconds and seconds * 1000))
            modules, cpus = self._module_events, self._cpu_events
            if (
                modules
                and modules.fileno() in ready
                and (changes := netlink.module_changes(modules))
            ):
                self.kernel.refresh(changes)
            if cpus and cpus.fileno() in ready and netlink.cpus_changed(cpus):
                follow_cpus()
            wakeups = self._drain.take_wakeups()
            self.answer(wakeups)
            if wakeups & Wakeup.CROWDED:
                make_room()

    def answer(self, wakeups: int) -> None:
        """Start on what the drain has asked for."""
        if wakeups & (Wakeup.MMAPS | Wakeup.UNRESOLVED):
            self._dispatch_mappings()
            self.identifier.schedule_release()
        if wakeups & Wakeup.PROCESS_STARTS:
            self.counting.attached.attach_new_processes()
        if wakeups & Wakeup.SWEEP:
            self.counting.attached.sweep()
        if wakeups & Wakeup.PROCESSES:
            self._answer_about_processes()
        if wakeups & Wakeup.DEFINITIONS:
            self.python.take_definitions()
        if wakeups & Wakeup.FILTER:
            self.image_filter.refresh(then=self._resume_after_reads)
        elif wakeups & Wakeup.RESUME:
            self._resume_after_reads()
        if wakeups & Wakeup.KERNEL:
            self.kernel.refresh()

    def time_budget(self) -> TimeBudget:
        return TimeBudget(
            lambda: max(_WAIT_SECONDS, _WAIT_STARTS * self.inspectors.start_seconds())
        )

    def catch_up(self, budget: TimeBudget | None = None) -> None:
        """Learn what could change how the samples that are still in the rings count."""
        self._drain.track()
        self.image_filter.refresh()
        self.kernel.refresh()
        self._answer_about_processes()
        self.image_filter.wait()
        self.kernel.wait()
        self.proc_scanner.wait(budget or self.time_budget())
        self.mappings.wait(budget or self.time_budget())

    def resolve_mappings(self, budget: TimeBudget | None) -> None:
        """Identify the files sampled so far: within the budget, or else short of those that hang.

        Each table lets the sealed samples' stacks go on, perhaps into yet another file.
        """
        self.mappings.check(self._drain.corrections.unchecked(), with_files=True)
        deadline = time.monotonic() + _MAX_STACK_SECONDS
        for _ in range(_MAX_STACK_ROUNDS):
            self._dispatch_mappings()
            self.identifier.wait(budget)
            if not self._drain.resume_stacks() or time.monotonic() > deadline:
                break
        self.identifier.release_files(self._dispatch_mappings(), unless_busy=False)
        self.identifier.wait(budget)
        self.mappings.wait(budget)
        self.inspectors.reap()
        PROXIES.reap()
        self.kernel.wait()
        self.proc_scanner.cgroup_resolver.catch_up()

    def images_in_use(self) -> set[int]:
        return self._drain.processes.images_in_use() | self._drain.kernel.images_in_use()

    def _answer_about_processes(self) -> None:
        processes = self._drain.processes
        self.jit.follow_processes(keeps_names=self.settings.keep != "none")
        asked = processes.take_wanted()
        self.proc_scanner.answer(asked)
        owner_of = processes.presumed_owner_of
        self.mappings.check((pid, owner_of(pid)) for pid, wanted in asked if wanted & Wanted.CHECK)
        for pid, wanted in asked if self.settings.keep != "none" else ():
            if wanted & Wanted.PERF_MAP and (program := processes.program_of(pid)):
                if processes.is_running(pid):
                    self.jit.process_runs(owner_of(pid), pid, program[0])
                else:
                    self.jit.process_ended(owner_of(pid), pid)

    def _resume_after_reads(self) -> None:
        self.proc_scanner.after_answers(self._drain.resume)

    def _dispatch_mappings(self) -> int:
        """Hand on the new mappings. Return the time up to which that covers every sample."""
        counted_until_ns = self._drain.counted_until
        # Under a lock, so that a flush cannot wait before another thread has handed its share on.
        with self._dispatching:
            self.identifier.note_mappings()
            sampled = self._drain.unresolved.take_new()
            for source in [source for source in sampled if source.kind != Kind.USER]:
                self.kernel.identify(source, sampled.pop(source))
            self.identifier.identify(sampled)
        return counted_until_ns
