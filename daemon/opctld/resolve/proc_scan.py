"""Tells the drain about processes that its records do not cover, and applies `--pid`."""

import contextlib
import functools
import time
from collections.abc import Callable, Collection

import psutil

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcollect.drain.processes import UNKNOWN_OWNER, Wanted
from opcollect.interpreter.command_line import read_script
from opcollect.perf import netlink
from opctld.resolve import ranks
from opctld.resolve.cgroup_resolver import CgroupResolver
from opctld.resolve.fairness import FairWorkerPool, TimeBudget
from opctld.resolve.worker_pool import WorkerPool

# Each round reads the children that were forked while their parents were being read.
# A script that is younger is taken to be in the folder where it was started.
_NEW_NS = 500_000_000
_SCAN_ROUNDS = 3
# As long as the drain waits for the answers.
_HOLD_SECONDS = 0.03


class ProcScanner:
    def __init__(self, drain: Drain, *, has_one_owner: bool) -> None:
        """Give `has_one_owner` for a task's own events, which the kernel ends at a set-uid."""
        self._drain = drain
        self._workers = FairWorkerPool("procfs", timeout_seconds=5)
        self._resuming = WorkerPool("resume", timeout_seconds=5)
        self.cgroup_resolver = CgroupResolver(drain)
        self._connector = None if has_one_owner else netlink.subscribe_to_owner_changes()
        if self._connector is not None:
            drain.sideband.connector = self._connector.fileno()
        gets_changes = has_one_owner or self._connector is not None
        drain.processes.gets_owner_changes = gets_changes
        drain.processes.polls_proc = not gets_changes

    def scan(self) -> None:
        """Read every process. Process records must be on already, so that none slips between."""
        self.cgroup_resolver.scan()
        self._adopt(psutil.pids())
        for _ in range(_SCAN_ROUNDS):
            self._drain.track()
            self.answer(self._drain.processes.take_wanted())
            self.wait()

    def scan_threads(self, budget: TimeBudget) -> None:
        """Read the thread names of every process that the drain knows, once it tracks threads."""
        for pid in psutil.pids():
            if self._drain.processes.program_of(pid):
                self._submit(pid, functools.partial(self._read_thread_names, pid))
        self.wait(budget)

    def answer(self, asked: list[tuple[int, int]]) -> None:
        """Start reading what the drain wants of these pids."""
        self.cgroup_resolver.catch_up()
        for pid, wanted in asked:
            if wanted & (Wanted.MAPS | Wanted.OWNER):
                self._submit(pid, functools.partial(self._read, pid, bool(wanted & Wanted.MAPS)))
            if wanted & Wanted.RANK:
                self._submit(pid, functools.partial(self._read_rank, pid))
            if wanted & Wanted.SCRIPT_NAME:
                self._submit(pid, functools.partial(self._read_script, pid))
            if wanted & Wanted.THREAD_NAMES:
                self._submit(pid, functools.partial(self._read_unnamed_threads, pid))

    def after_answers(self, then: Callable[[], None]) -> None:
        def wait_and_call() -> None:
            self.wait(TimeBudget(lambda: _HOLD_SECONDS))
            then()

        if self._workers.is_busy:
            self._resuming.submit(None, wait_and_call)
        else:
            then()

    def wait(self, budget: TimeBudget | None = None) -> None:
        self._workers.wait(budget)

    def select_families(self, roots: Collection[int]) -> None:
        """Let only these processes and their descendants, present and future, pass the filter."""
        self._drain.processes.filter_by_pid(True)
        # The second listing has those that were forked before their parent was selected.
        for _ in range(2):
            family = set(roots)
            for root in roots:
                with contextlib.suppress(psutil.Error):
                    family.update(child.pid for child in psutil.Process(root).children(True))
            self._adopt(family)
            for pid in family:
                self._drain.processes.select(pid)

    def select_command(self, pid: int) -> None:
        """Let only a waiting child pass the filter, from its next exec on."""
        self._drain.processes.filter_by_pid(True)
        self._adopt([pid])
        self._drain.processes.select(pid, at_exec=True)

    def _adopt(self, pids: Collection[int]) -> None:
        for pid in pids:
            self._submit(pid, functools.partial(self._read, pid, True))
        self.wait()

    def _submit(self, pid: int, work: Callable[[], None]) -> None:
        owner = self._drain.processes.presumed_owner_of(pid)
        if owner == UNKNOWN_OWNER:  # Or one user's hung processes could stall the whole scan.
            owner = procfs.owner_of(pid)
        self._workers.submit(owner, pid, work)

    def _read(self, pid: int, needs_mappings: bool) -> None:
        read_at = time.monotonic_ns()
        try:
            if needs_mappings:
                self._drain.processes.expect(pid)
                self._drain.adopt(procfs.read_snapshot(pid, self.cgroup_resolver.read_membership))
                self._read_thread_names(pid)
            else:
                uids, membership = procfs.read_uids(pid), self.cgroup_resolver.read_membership(pid)
                self._drain.track()
                self._drain.processes.confirm_owner(pid, read_at, *uids, membership)
        except (FileNotFoundError, ProcessLookupError):
            self._drain.processes.vanished(pid, read_at)
        except PermissionError:
            pass  # It stays unknown, and its samples say so.

    def _read_rank(self, pid: int) -> None:
        read_at = time.monotonic_ns()
        with contextlib.suppress(ranks.NoEnvironment):  # It keeps the rank that it inherited.
            rank = ranks.read_rank(pid)
            self._drain.track()
            self._drain.processes.confirm_rank(pid, read_at, rank)

    def _read_script(self, pid: int) -> None:
        read_at, script = time.monotonic_ns(), None
        age_ns = read_at - (self._drain.processes.executed_at(pid) or 0)
        try:
            script = read_script(pid, is_new=age_ns < _NEW_NS)
        except PermissionError:
            pass
        except OSError:  # It has ended, or its exec is under way and it will ask again.
            return
        self._drain.track()
        self._drain.processes.confirm_script(pid, read_at, script)

    def _read_unnamed_threads(self, pid: int) -> None:
        if tids := self._drain.processes.take_unnamed_threads(pid):
            self._read_thread_names(pid, tids)

    def _read_thread_names(self, pid: int, tids: list[int] | None = None) -> None:
        if self._drain.processes.tracks_threads:
            read_at = time.monotonic_ns()
            names = procfs.read_thread_names(pid, tids)
            self._drain.track()
            self._drain.processes.confirm_thread_names(pid, read_at, names)
