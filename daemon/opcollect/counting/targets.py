"""Opens counters on a command, processes, threads or CPUs, and reads them interval by interval."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Sequence

from opcollect.counting.counter import Counter, Reading
from opcollect.events.event import Event
from opcollect.perf import threads
from opcollect.perf.cpus import online_cpu_list, online_cpus
from opcore.errors import OpctlError, UsageError

# What is counted: any of `app`, `pid`, `thread` and `cpu`.
Label = dict[str, str | int]


class _NoProcess(OpctlError):
    def __init__(self, pid: int) -> None:
        super().__init__(f"there is no process {pid}", hint="give the pid of one that is running")


class CountedTarget:
    """Counters of the same events, whose readings add up. They begin disabled."""

    def __init__(self, label: Label, counters: Sequence[Counter]) -> None:
        self.label = label
        self.counters = counters
        self._last = {counter: [Reading()] * len(counter.events) for counter in counters}

    def enable(self) -> None:
        for counter in self.counters:
            counter.enable()

    def read_interval(self) -> list[Reading]:
        """Return what each event has counted since the last call."""
        by_event = zip(*map(self._advance, self.counters), strict=True)
        return [functools.reduce(Reading.plus, parts) for parts in by_event]

    def close(self) -> None:
        for counter in self.counters:
            counter.close()

    def _advance(self, counter: Counter) -> list[Reading]:
        earlier, self._last[counter] = self._last[counter], counter.read()
        return list(map(between, earlier, self._last[counter]))


def between(earlier: Reading, later: Reading) -> Reading:
    """Return an interval's reading, scaled by its own share of the counter and not the run's."""
    if not earlier.enabled_ns:
        return later
    count = max(_unscaled(later) - _unscaled(earlier), 0)
    enabled, running = later.enabled_ns - earlier.enabled_ns, later.running_ns - earlier.running_ns
    return Reading(count * enabled // running if 0 < running < enabled else count, enabled, running)


def _unscaled(reading: Reading) -> int:
    if not reading.is_scaled:
        return reading.value
    return -(-reading.value * reading.running_ns // reading.enabled_ns)  # Scaling rounded down.


def count_command(events: list[Event], pid: int, app: str) -> CountedTarget:
    """Count a child that has yet to exec, and all that it starts. Its exec enables the counters."""
    counter = Counter(events)
    try:
        counter.add_thread(pid, inherit=True, enable_on_exec=True)
    except ProcessLookupError:
        raise OpctlError("the command was killed before it ran", "try again") from None
    return CountedTarget({"app": app}, [counter])


def count_process(events: list[Event], pid: int) -> CountedTarget:
    """Count all threads of a process, and the threads and processes that they start from now on."""
    try:
        app = os.readlink(f"/proc/{pid}/exe")
    except OSError:  # A kernel thread has none.
        app = "[unknown]"
    counter = Counter(events)
    with _attaching_to(pid):
        counter.add_process(pid, inherit=True)
    return CountedTarget({"app": app, "pid": pid}, [counter])


def count_thread(events: list[Event], thread: int, *, inherit: bool = False) -> CountedTarget:
    counter = Counter(events)
    with _attaching_to(thread):
        counter.add_thread(thread, inherit=inherit)
    return CountedTarget({"thread": thread}, [counter])


def count_each_thread(events: list[Event], pid: int) -> Iterator[CountedTarget]:
    """Count as `count_process` does, but with a target for each thread that is running now."""
    for thread in threads.of_process(pid):
        with contextlib.suppress(_NoProcess):
            yield count_thread(events, thread, inherit=True)


def count_cpu(events: list[Event], cpu: int) -> CountedTarget:
    return CountedTarget({"cpu": cpu}, count_cpus(events, [cpu]).counters)


def count_cpus(events: list[Event], cpus: Sequence[int]) -> CountedTarget:
    if absent := set(cpus).difference(online_cpus()):
        raise UsageError(f"CPU {min(absent)} is not online", f"choose from {online_cpu_list()}")
    counters = [Counter(events) for _ in cpus]
    for counter, cpu in zip(counters, cpus, strict=True):
        counter.add_cpu(cpu)
    return CountedTarget({"app": f"[cpu {','.join(map(str, cpus))}]"}, counters)


def processes_of(thread_ids: Iterable[int]) -> list[int]:
    """Return the pids that these threads belong to, each once, so that none is counted twice."""
    return list(dict.fromkeys(map(_process_of, thread_ids)))


def _process_of(thread: int) -> int:
    try:
        with open(f"/proc/{thread}/status", "rb") as file:
            return next(int(line.split()[1]) for line in file if line.startswith(b"Tgid:"))
    except OSError:
        raise _NoProcess(thread) from None


@contextlib.contextmanager
def _attaching_to(pid: int) -> Iterator[None]:
    try:
        yield
    except ProcessLookupError:
        raise _NoProcess(pid) from None
    except OpctlError:
        threads.require_traceable(pid)
        raise
