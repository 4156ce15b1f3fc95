"""Hands each of the drain's questions to the part that can answer it."""

import select
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from opcore.settings import Settings
from opcore.store.folder import Folder
from opctld.counting.counting import Counting
from opctld.drain.drain import Drain, Need
from opctld.drain.files import Kind
from opctld.inspector.pool import Inspectors
from opctld.sampling import netlink
from opctld.tracking import procfs
from opctld.tracking.census import Census
from opctld.tracking.identifier import Identifier
from opctld.tracking.image_filter import ImageFilter
from opctld.tracking.images import Images
from opctld.tracking.jit import JitNames
from opctld.tracking.kernel import KernelTracker

_MAX_STACK_ROUNDS = 32
_MAX_STACK_SECONDS = 10


class Tracker:
    def __init__(self, drain: Drain, root: Folder, *, has_one_owner: bool = False) -> None:
        self._drain = drain
        self.settings = Settings()
        self.images = Images(root)
        self.inspectors = Inspectors()
        self.jit = JitNames(self.inspectors)
        self.census = Census(drain, self.jit.process_ended, has_one_owner=has_one_owner)
        self.counting = Counting(drain, self.census.placements)
        self.image_filter = ImageFilter(drain.files)
        self.identifier = Identifier(drain, self.images, self.inspectors)
        self.kernel = KernelTracker(drain, self.images)
        self._module_news = netlink.subscribe_to_devices()
        self._cpu_news = netlink.subscribe_to_devices()
        self._dispatching = threading.Lock()

    def configure(self, settings: Settings) -> None:
        self.settings = self.identifier.settings = self.kernel.settings = settings
        if settings.callgraph != "dwarf":
            self._drain.tracer.tables.clear()
        self.census.placements.patterns = settings.job_pattern
        self.image_filter.set_entries(settings.image)
        self._drain.samples.configure(
            dependents=settings.dependents,
            separate=settings.separate,
            slice_ns=settings.slice,
            pid_zero_is_foreign=procfs.in_pid_namespace(),
        )

    def run(self, make_room: Callable[[], None], follow_cpus: Callable[[], None]) -> NoReturn:
        """Wait for questions, for ever. This thread only hands them on, so nothing can hang it."""
        poller = select.poll()
        poller.register(self._drain, select.POLLIN)
        for news in filter(None, (self._module_news, self._cpu_news)):
            poller.register(news, select.POLLIN)
        while True:
            poller.poll()
            if self._module_news and (changes := netlink.module_changes(self._module_news)):
                self.kernel.refresh(changes)
            if self._cpu_news and netlink.cpus_changed(self._cpu_news):
                follow_cpus()
            needs = self._drain.take_needs()
            self.answer(needs)
            if needs & Need.ROOM:
                make_room()

    def answer(self, needs: int) -> None:
        """Start on what the drain has asked for."""
        if needs & Need.ARRIVALS:
            self.counting.attached.attach_arrivals()
        if needs & Need.SWEEP:
            self.counting.attached.sweep()
        if needs & Need.PROCESSES:
            self.census.answer()
        if needs & Need.FILTER:
            self.image_filter.refresh(then=self._resume_after_census)
        elif needs & Need.RESUME:
            self._resume_after_census()
        if needs & Need.KERNEL:
            self.kernel.refresh()
        if needs & Need.TICKETS:
            self._dispatch_tickets()

    def catch_up(self) -> None:
        """Learn what could change how the samples that are still in the rings count."""
        self._drain.track()
        self.image_filter.refresh()
        self.kernel.refresh()
        self.census.answer()
        self.image_filter.wait()
        self.kernel.wait()
        self.census.wait()

    def resolve_tickets(self) -> None:
        """Identify every file sampled so far, short of those that hang.

        Each table lets the sealed samples' stacks go on, perhaps into yet another file.
        """
        deadline = time.monotonic() + _MAX_STACK_SECONDS
        for _ in range(_MAX_STACK_ROUNDS):
            self._dispatch_tickets()
            self.identifier.wait()
            if not self._drain.resume_stacks() or time.monotonic() > deadline:
                break
        self._dispatch_tickets()
        self.identifier.wait()
        self.inspectors.reap()
        self.kernel.wait()
        self.census.placements.catch_up()

    def images_in_use(self) -> set[int]:
        return self._drain.processes.images_in_use() | self._drain.kernel.images_in_use()

    def _resume_after_census(self) -> None:
        self.census.after_answers(self._drain.resume)

    def _dispatch_tickets(self) -> None:
        # Under a lock, so that a flush cannot wait before another thread has handed its share on.
        with self._dispatching:
            for source, tickets in self._drain.tickets.take_new().items():
                resolver = self.identifier if source.kind == Kind.USER else self.kernel
                resolver.identify(source, tickets)
