"""Shares the daemon's memory, threads and waiting time among the owners of processes."""

import functools
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from opctld.resolve.worker_pool import IDLE_SECONDS, WorkerPool

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

_MAX_THREADS_AN_OWNER = 8
# Owners beyond this many busy ones have one more pool in common.
_MAX_POOLS = 128


class Quota:
    """A limit that is shared by a dynamic threshold: no owner may hold more than is left free.

    One owner can have half of it, and there is always room for an owner who has little.
    """

    def __init__(self, limit: int) -> None:
        self._limit = self._free = limit
        self._used: Counter[int] = Counter()
        self._lock = threading.RLock()  # A finalizer may release in the middle of `take`.

    @property
    def is_in_use(self) -> bool:
        return self._free < self._limit

    def take(self, owner: int, amount: int = 1) -> bool:
        with self._lock:
            if self._used[owner] + amount > self._free - amount:
                return False
            self._used[owner] += amount
            self._free -= amount
            return True

    def release(self, owner: int, amount: int = 1) -> None:
        with self._lock:
            self._used[owner] -= amount
            self._free += amount
            if not self._used[owner]:
                del self._used[owner]


class FairCache(Generic[_Key, _Value]):
    """A cache that evicts the least recently used entry of the owner who has the most."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: dict[_Key, tuple[int, _Value]] = {}
        self._keys: dict[int, OrderedDict[_Key, None]] = {}

    def get(self, key: _Key) -> _Value | None:
        if key not in self._entries:
            return None
        owner, value = self._entries[key]
        self._keys[owner].move_to_end(key)
        return value

    def put(self, owner: int, key: _Key, value: _Value) -> None:
        self._remove(key)
        self._entries[key] = owner, value
        self._keys.setdefault(owner, OrderedDict())[key] = None
        if len(self._entries) > self._size:
            self._remove(next(iter(max(self._keys.values(), key=len))))

    def _remove(self, key: _Key) -> None:
        if key in self._entries:
            owner, _ = self._entries.pop(key)
            del self._keys[owner][key]
            if not self._keys[owner]:
                del self._keys[owner]


class TimeBudget:
    """How long one flush waits for each owner's work, over all its stages.

    It does not wait at all for work that was asked for longer ago than that.
    """

    def __init__(self, seconds: Callable[[], float]) -> None:
        self.seconds = seconds
        self.spent: dict[int | None, float] = {}


class FairWorkerPool:
    """A pool of worker threads for each owner, so that nobody's work queues behind another's."""

    def __init__(
        self, name: str, timeout_seconds: float, *, idle_seconds: float = IDLE_SECONDS
    ) -> None:
        self._new_pool = functools.partial(
            WorkerPool, name, timeout_seconds, _MAX_THREADS_AN_OWNER, idle_seconds=idle_seconds
        )
        self._lock = threading.Lock()
        self._pools: dict[int | None, WorkerPool] = {}

    def submit(
        self,
        owner: int,
        queue_key: Hashable,
        work: Callable[[], None],
        *,
        unless_busy: bool = False,
    ) -> bool:
        """Call `WorkerPool.submit` on the owner's pool."""
        with self._lock:
            if owner not in self._pools:
                self._pools = {key: pool for key, pool in self._pools.items() if pool.is_in_use}
            key = owner if owner in self._pools or len(self._pools) < _MAX_POOLS else None
            if key not in self._pools:
                self._pools[key] = self._new_pool()
            return self._pools[key].submit(queue_key, work, unless_busy=unless_busy)

    @property
    def is_busy(self) -> bool:
        with self._lock:
            return any(pool.is_busy for pool in self._pools.values())

    def wait(self, budget: TimeBudget | None = None) -> None:
        """Wait for the work submitted so far: within the budget, or as `WorkerPool.wait` does."""
        began = time.monotonic()
        with self._lock:
            busy = [(owner, pool) for owner, pool in self._pools.items() if pool.is_busy]
        for owner, pool in busy:
            if budget is None:
                pool.wait()
            elif pool.wait_for_recent(began, budget.seconds, spent := budget.spent.get(owner, 0)):
                budget.spent[owner] = spent + time.monotonic() - began
