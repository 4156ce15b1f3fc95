"""Runs work that may hang for ever, as any look at a user's files or processes can."""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

log = logging.getLogger(__name__)

_MAX_THREADS = 256
_MAX_QUEUE_LENGTH = 4096
# Items run one at a time, which keeps the daemon small, unless one takes longer than this.
_OVERTAKE_SECONDS = 0.2
# How long to wait for work that is slow but advancing, as on an overloaded machine.
_MAX_WAIT_SECONDS = 30
IDLE_SECONDS = 2
# For a pool that every flush uses. This is longer than the default interval between two.
FLUSH_IDLE_SECONDS = 15


@dataclass(eq=False)
class _WorkItem:
    work: Callable[[], None]
    number: int
    submitted_at: float
    started_at: float = 0.0


class WorkerPool:
    """Threads that serve serial queues, so a hung mount ties up one thread and nothing else."""

    def __init__(
        self,
        name: str,
        timeout_seconds: float,
        max_threads: int = _MAX_THREADS,
        *,
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        self._name = name
        self._max_threads = max_threads
        self._timeout_seconds = timeout_seconds
        self._idle_seconds = idle_seconds
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._has_finished = threading.Condition(self._lock)
        self._queues: dict[Hashable, deque[_WorkItem]] = {}
        self._running: dict[Hashable, _WorkItem] = {}
        self._threads = 0
        self._overtakers = 0  # Idle threads that have set themselves a time to look again.
        self._submitted = 0

    @property
    def is_busy(self) -> bool:
        with self._lock:
            return bool(self._queues or self._running)

    @property
    def is_in_use(self) -> bool:
        """Whether it has threads, or work for which none could be started yet."""
        return bool(self._threads or self._queues)

    def submit(self, key: Hashable, work: Callable[[], None], *, unless_busy: bool = False) -> bool:
        """Add work to the serial queue with this key, and return whether it will run.

        It will not if that queue is far behind or, with `unless_busy`, has anything waiting.
        """
        with self._lock:
            if len(self._queues.get(key, ())) >= (1 if unless_busy else _MAX_QUEUE_LENGTH):
                return False
            queue = self._queues.setdefault(key, deque())
            self._submitted += 1
            queue.append(_WorkItem(work, self._submitted, time.monotonic()))
            if len(queue) == 1 or not self._threads:
                self._alert_one()
        return True

    def wait(self) -> None:
        """Wait for the work submitted so far, except in queues whose item has timed out."""
        with self._lock:
            last = self._submitted
            deadline = time.monotonic() + max(self._timeout_seconds, _MAX_WAIT_SECONDS)
            while (now := time.monotonic()) < deadline and self._is_working_on(last, now):
                self._has_finished.wait(min(deadline - now, _OVERTAKE_SECONDS))

    def wait_for_recent(self, began: float, seconds: Callable[[], float], spent: float) -> bool:
        """Wait for the work submitted by `began`, except in queues that are `seconds` behind.

        It gives up that long after `began`, less what is `spent`. Return whether it had to wait.
        """
        has_waited = False
        with self._lock:
            while True:
                heads = {key: queue[0] for key, queue in self._queues.items()} | self._running
                times = [item.submitted_at for item in heads.values() if item.submitted_at <= began]
                left = min(max(times, default=-math.inf), began - spent) + seconds()
                if (left := left - time.monotonic()) <= 0:
                    return has_waited
                self._has_finished.wait(left)
                has_waited = True

    def _is_working_on(self, last: int, now: float) -> bool:
        working = [
            item for item in self._running.values() if now - item.started_at < self._timeout_seconds
        ]
        if any(item.number <= last for item in working):
            return True
        return (bool(working) or len(self._running) < self._threads) and any(
            queue[0].number <= last and key not in self._running
            for key, queue in self._queues.items()
        )

    def _alert_one(self) -> None:
        """See that a thread will serve each free queue. Waking one costs more than most work."""
        if self._queues.keys() <= self._running.keys():
            return
        if self._overtakers and time.monotonic() < self._overtake_at():
            return  # An item is under way, and a thread stands by in case it hangs.
        if self._threads == len(self._running) < self._max_threads:
            with contextlib.suppress(RuntimeError):  # At RLIMIT_NPROC. The next item tries again.
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._threads += 1
        self._has_work.notify()

    def _overtake_at(self) -> float:
        starts = (item.started_at for item in self._running.values())
        return max(starts, default=-math.inf) + _OVERTAKE_SECONDS

    def _serve(self) -> None:
        while taken := self._take():
            key, work = taken
            try:
                work()
            except Exception:
                log.exception("a %s worker failed", self._name)
            del taken, work  # It may hold a descriptor.
            with self._lock:
                del self._running[key]
                self._has_finished.notify_all()

    def _take(self) -> tuple[Hashable, Callable[[], None]] | None:
        with self._lock:
            is_idle = False
            while True:
                key = next((key for key in self._queues if key not in self._running), self)
                now = time.monotonic()
                if key is self:
                    if is_idle or self._threads - len(self._running) > 2:
                        self._threads -= 1
                        return None
                    is_idle = not self._has_work.wait(self._idle_seconds)
                elif now < self._overtake_at():
                    self._overtakers += 1
                    self._has_work.wait(self._overtake_at() - now)
                    self._overtakers -= 1
                else:
                    break
            queue = self._queues.pop(key)
            item = self._running[key] = queue.popleft()
            if queue:
                self._queues[key] = queue  # At the back, so that queues are served round-robin.
            item.started_at = now
            self._alert_one()
            return key, item.work
