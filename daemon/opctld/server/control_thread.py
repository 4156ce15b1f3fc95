"""The control thread: runs commands one at a time, and flushes between them."""

import contextlib
import logging
import queue
import time
from collections.abc import Callable
from typing import Any, NoReturn

from opcore import protocol
from opcore.errors import OpctlError
from opcore.units import SECOND_NS
from opctld.budget.governor import review_seconds
from opctld.control.profiler import Profiler
from opctld.flush.stagger import Stagger
from opctld.server.commands import Request

log = logging.getLogger(__name__)

Reply = dict[str, Any]


def reply_to(job: Request) -> Reply:
    try:
        return {"result": result_of(job)}
    except OpctlError as error:
        return protocol.failure(error)


def result_of(job: Request) -> Reply:
    """Whatever goes wrong is raised as an OpctlError."""
    try:
        return job.run()
    except OpctlError:
        raise
    except Exception as error:
        log.exception("a command failed")
        hint = "this is a fault in opctl: please report it; `opctl doctor` checks the machine"
        raise OpctlError(f"the daemon failed: {error!r}", hint) from error


class Worker:
    def __init__(self, profiler: Profiler, stagger: Stagger) -> None:
        self._profiler = profiler
        self._stagger = stagger
        self._jobs: queue.SimpleQueue[tuple[Request, Callable[[Reply], None]] | None]
        self._jobs = queue.SimpleQueue()
        self._is_drain_crowded = False

    def submit(self, job: Request, deliver: Callable[[Reply], None]) -> None:
        self._jobs.put((job, deliver))

    def make_room(self) -> None:
        if not self._is_drain_crowded:
            self._is_drain_crowded = True
            self._jobs.put(None)

    def follow_cpus(self) -> None:
        announced_at_ns = time.monotonic_ns()

        def follow() -> Reply:
            self._profiler.follow_cpus(announced_at_ns)
            return {}

        self.submit(Request(follow), lambda _: None)

    def run(self) -> NoReturn:
        flushed_at = reviewed_at = time.monotonic()
        flushed_on_clock = time.time()
        while True:
            review_at = reviewed_at + review_seconds(self._profiler.settings)
            if time.monotonic() >= review_at:
                reviewed_at = time.monotonic()
                self._profiler.review()
            interval_seconds = self._profiler.settings.flush_interval / SECOND_NS
            due_at = flushed_at + self._stagger.wait_seconds(interval_seconds, flushed_on_clock)
            if self._is_drain_crowded:
                self._profiler.flusher.make_room()
                self._is_drain_crowded = False
            if time.monotonic() >= due_at or self._profiler.flusher.is_overdue:
                flushed_at, flushed_on_clock = time.monotonic(), time.time()
                self._profiler.flush_periodically()
            idle_seconds = min(due_at, review_at) - time.monotonic()
            idle_seconds = min(idle_seconds, self._profiler.maintain_store())
            idle_seconds = min(idle_seconds, self._profiler.check_pauses())
            with contextlib.suppress(queue.Empty):
                if taken := self._jobs.get(timeout=max(idle_seconds, 0)):
                    job, deliver = taken
                    reply = reply_to(job)
                    deliver(reply)
                    while job.ends_daemon and "result" in reply:
                        time.sleep(1)  # Nothing may follow the journal's last entry.
