"""The control thread: runs requests one at a time, and flushes and maintains between them.

While the store hangs, so does this thread, and with it changes of rate and CPU hotplug. A command
whose client gives up before it begins is called off, unless it is `dump` or `resume`.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from opcore.units import SECOND_NS
from opctld import alignment
from opctld.budget.governor import review_seconds
from opctld.control.profiler import Profiler
from opctld.flush.stagger import Stagger
from opctld.server.request import Reply, Request, Result, reply_to


class ControlThread:
    """The only caller of the profiler. Other threads hand it work through these methods."""

    def __init__(self, profiler: Profiler, stagger: Stagger) -> None:
        self._profiler = profiler
        self._stagger = stagger
        # None only wakes the thread.
        self._queue: queue.SimpleQueue[tuple[Request, Callable[[Reply], None]] | None]
        self._queue = queue.SimpleQueue()
        self._drain_needs_room = False

    def submit(self, request: Request, deliver: Callable[[Reply], None]) -> None:
        """Queue a request. `deliver` gets its reply, on the control thread."""
        self._queue.put((request, deliver))

    def call(self, action: Callable[[], None]) -> None:
        """Run an action on the control thread, and wait for it."""
        done = threading.Event()
        self.submit(_internal(action), lambda _: done.set())
        done.wait()

    def make_room(self) -> None:
        """Have the drain's count table emptied, ahead of any queued request."""
        if not self._drain_needs_room:
            self._drain_needs_room = True
            self._queue.put(None)

    def follow_cpus(self) -> None:
        """Have the events reopened, since the kernel has just announced a CPU hotplug."""
        now_ns = time.monotonic_ns()
        self.submit(_internal(lambda: self._profiler.collector.follow_cpus(now_ns)), lambda _: None)

    def run(self) -> NoReturn:
        profiler = self._profiler
        flushed_at = reviewed_at = time.monotonic()
        flushed_on_clock, reviewed_on_clock = time.time(), None
        flush_wait = self._stagger.first_wait_seconds
        while True:
            review_wait = review_seconds(profiler.settings)
            if reviewed_on_clock:  # The first needs a whole interval to judge by.
                review_wait = alignment.seconds_to_next(review_wait, reviewed_on_clock)
            if time.monotonic() >= (review_at := reviewed_at + review_wait):
                reviewed_at, reviewed_on_clock = time.monotonic(), time.time()
                profiler.collector.review()
            interval_seconds = profiler.settings.flush_interval / SECOND_NS
            flush_at = flushed_at + flush_wait(interval_seconds, flushed_on_clock)
            if self._drain_needs_room:
                profiler.flusher.make_room()
                self._drain_needs_room = False
            if time.monotonic() >= flush_at or profiler.flusher.is_overdue:
                flushed_at, flushed_on_clock = time.monotonic(), time.time()
                flush_wait = self._stagger.wait_seconds
                profiler.flush_periodically()
            idle_seconds = min(flush_at, review_at) - time.monotonic()
            idle_seconds = min(idle_seconds, profiler.storage.maintain(profiler.settings))
            idle_seconds = min(idle_seconds, profiler.check_pauses())
            if profiler.recording:
                idle_seconds = min(idle_seconds, profiler.recording.monitor.step())
            else:
                idle_seconds = min(idle_seconds, profiler.collector.align_timers())
            with contextlib.suppress(queue.Empty):
                if taken := self._queue.get(timeout=max(idle_seconds, 0)):
                    request, deliver = taken
                    reply = reply_to(request)
                    deliver(reply)
                    while request.ends_daemon and "result" in reply:
                        time.sleep(1)  # Nothing may follow the journal's last entry.


def _internal(action: Callable[[], None]) -> Request:
    def run() -> Result:
        action()
        return {}

    return Request(run)
