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
from opctld.control.commands import Job
from opctld.control.profiler import Profiler

log = logging.getLogger(__name__)

Reply = dict[str, Any]


def reply_to(job: Job) -> Reply:
    try:
        return {"result": result_of(job)}
    except OpctlError as error:
        return protocol.failure(error)


def result_of(job: Job) -> Reply:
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
    def __init__(self, profiler: Profiler) -> None:
        self._profiler = profiler
        self._jobs: queue.SimpleQueue[tuple[Job, Callable[[Reply], None]] | None]
        self._jobs = queue.SimpleQueue()
        self._is_flush_due = False

    def submit(self, job: Job, deliver: Callable[[Reply], None]) -> None:
        self._jobs.put((job, deliver))

    def flush_early(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self._jobs.put(None)

    def follow_cpus(self) -> None:
        # The announcement comes a moment after the CPU has begun to run tasks.
        since_ns = time.monotonic_ns() - SECOND_NS // 10

        def follow() -> Reply:
            self._profiler.follow_cpus(since_ns)
            return {}

        self.submit(Job(follow), lambda _: None)

    def run(self) -> NoReturn:
        flushed_at = time.monotonic()
        while True:
            due_at = flushed_at + self._profiler.settings.flush_interval / SECOND_NS
            if self._is_flush_due or time.monotonic() >= due_at:
                flushed_at = time.monotonic()
                self._profiler.flush_periodically()
                self._is_flush_due = False
            with contextlib.suppress(queue.Empty):
                if taken := self._jobs.get(timeout=max(due_at - time.monotonic(), 0)):
                    job, deliver = taken
                    reply = reply_to(job)
                    deliver(reply)
                    while job.ends_daemon and "result" in reply:
                        time.sleep(1)  # Nothing may follow the journal's last entry.
