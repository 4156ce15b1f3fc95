"""Holds the counters of `opctl stat`: `open`, then `enable`, then any number of `read`."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opcollect.counting.counter import Counter, Reading
from opcollect.events.event import Event, parse_counted_events
from opcollect.perf import probes, threads
from opcollect.sampling.descendants import Descendants
from opcollect.sampling.sampler import online_cpus
from opcore.errors import OpctlError, UsageError
from opcore.metrics import metrics_of
from opcore.units import parse_numbers
from opctld.private import leave_the_job
from opctld.tools.serving import Message, serve

_SOFTWARE = "task-clock", "context-switches", "cpu-migrations", "page-faults"
_HARDWARE = "cycles", "instructions", "branches", "branch-misses"
# These happen in kernel mode alone, so in user mode they would always read zero.
_BLIND = "context-switches:u", "cpu-migrations:u"


class _NoProcess(OpctlError):
    def __init__(self, pid: int) -> None:
        super().__init__(f"there is no process {pid}", hint="give the pid of one that is running")


@dataclass
class _Target:
    """`label` is how its rows begin. The counters add up."""

    label: Message
    counters: list[Counter]


class Stat:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._targets: list[_Target] = []
        self._last: dict[Counter, list[Reading]] = {}
        self._starts_at_exec = False
        self._descendants: Descendants | None = None
        self._last_time = 0.0

    def answer(self, request: Message) -> Message:
        if request["command"] == "open":
            return self._open(request)
        if request["command"] == "descendants":
            return {"are_running": bool(self._descendants and self._descendants.are_running())}
        return self._enable() if request["command"] == "enable" else self._read()

    def _open(self, request: Message) -> Message:
        events, notes = choose_events(request["events"])
        self._names = [event.name for event in events]
        # Rows are for each process, or for all the CPUs together, unless this says otherwise.
        rows_for = request.get("rows_for")
        if request["pids"]:
            processes = dict.fromkeys(map(_process_of, request["pids"]))
            if rows_for == "thread":
                self._targets = [t for pid in processes for t in _count_threads_of(events, pid)]
            else:
                self._targets = [_count_process(events, pid) for pid in processes]
        elif request.get("threads"):
            self._targets = [_count_thread(events, thread) for thread in request["threads"]]
        elif request["cpus"]:
            cpus = list(online_cpus()) if request["cpus"] == "all" else request["cpus"]
            if rows_for == "cpu":
                self._targets = [_count_cpu(events, cpu) for cpu in cpus]
            else:
                self._targets = [_count_cpus(events, cpus)]
        else:
            counter = Counter(events)
            try:
                counter.add_thread(request["held_pid"], inherit=True, enable_on_exec=True)
            except ProcessLookupError:
                raise OpctlError("the command was killed before it ran", "try again") from None
            self._targets = [_Target({"app": request["app"]}, [counter])]
            self._descendants = Descendants(request["held_pid"])
            self._starts_at_exec = True
        if rows_for == "all":
            self._targets = [_Target({}, [c for target in self._targets for c in target.counters])]
        return {"notes": notes}

    def _enable(self) -> Message:
        for target in self._targets:
            for counter in target.counters:
                self._last[counter] = [Reading()] * len(self._names)
                if not self._starts_at_exec:
                    counter.enable()
        self._last_time = time.monotonic()
        return {}

    def _read(self) -> Message:
        """What was counted since the last read."""
        rows = []
        for target in self._targets:
            by_event = zip(*map(self._advance, target.counters), strict=True)
            sums = (functools.reduce(Reading.plus, parts) for parts in by_event)
            rows += rows_of(target.label, dict(zip(self._names, sums, strict=True)))
        began, self._last_time = self._last_time, time.monotonic()
        return {"rows": rows, "seconds": self._last_time - began}

    def _advance(self, counter: Counter) -> list[Reading]:
        earlier, self._last[counter] = self._last[counter], counter.read()
        return list(map(between, earlier, self._last[counter]))


def between(earlier: Reading, later: Reading) -> Reading:
    """An interval is scaled by its own share of the counter, and not by that of the whole run."""
    if not earlier.enabled_ns:
        return later
    count = max(_unscaled(later) - _unscaled(earlier), 0)
    enabled, running = later.enabled_ns - earlier.enabled_ns, later.running_ns - earlier.running_ns
    return Reading(count * enabled // running if 0 < running < enabled else count, enabled, running)


def _unscaled(reading: Reading) -> int:
    if not reading.is_scaled:
        return reading.value
    return -(-reading.value * reading.running_ns // reading.enabled_ns)  # Scaling rounded down.


def rows_of(label: Message, readings: dict[str, Reading]) -> list[Message]:
    values = {name: each.value if each.was_counted else None for name, each in readings.items()}
    metrics = metrics_of(values)
    return [
        label
        | {
            "event": name,
            "value": values[name],
            "exact": not reading.is_scaled,
            "scaled": reading.is_scaled,
            "running": reading.running_ns / reading.enabled_ns if reading.is_scaled else 1.0,
            "metrics": metrics.get(name, {}),
        }
        for name, reading in readings.items()
    ]


def choose_events(specs: Sequence[str]) -> tuple[list[Event], list[str]]:
    """The events, and what a person should know about the choice."""
    if list(specs) == ["default"]:
        if cycles := _if_it_opens("cycles"):
            return [cycles], list(filter(None, [cycles.note]))
        return _parse(["task-clock"]), ["no PMU here counts cycles, so this counts nanoseconds"]
    events = _parse(specs or _SOFTWARE)
    notes = list(dict.fromkeys(event.note for event in events if event.note))
    if blind := [event.name for event in events if event.name in _BLIND]:
        outcome = "always zero" if specs else "left out"
        notes.append(f"{outcome}, since only kernel mode has any: {', '.join(blind)}")
    if specs:
        return events, notes
    hardware = {name: _if_it_opens(name) for name in _HARDWARE}
    if absent := [name for name, event in hardware.items() if event is None]:
        notes.append(
            f"no PMU here counts {', '.join(absent)}"
            + "; `opctl doctor` says why" * (len(absent) == len(hardware))
        )
    seeing = [event for event in events if event.name not in _BLIND]
    return seeing + list(filter(None, hardware.values())), notes


def _parse(specs: Sequence[str]) -> list[Event]:
    events = map(probes.as_permitted, parse_counted_events(tuple(specs)))
    return list({event.name: event for event in events}.values())


def _if_it_opens(name: str) -> Event | None:
    try:
        with contextlib.closing(Counter(_parse([name]))) as counter:
            counter.add_thread(0)
    except OpctlError:
        return None
    return counter.events[0]


def _process_of(thread: int) -> int:
    """Two threads of one process must not have it counted twice."""
    try:
        with open(f"/proc/{thread}/status", "rb") as file:
            return next(int(line.split()[1]) for line in file if line.startswith(b"Tgid:"))
    except OSError:
        raise _NoProcess(thread) from None


def _count_process(events: list[Event], pid: int) -> _Target:
    counter = Counter(events)
    with _attaching_to(pid):
        counter.add_process(pid, inherit=True)
    try:
        app = os.readlink(f"/proc/{pid}/exe")
    except OSError:  # A kernel thread has none.
        app = "[unknown]"
    return _Target({"app": app, "pid": pid}, [counter])


def _count_thread(events: list[Event], thread: int, *, inherit: bool = False) -> _Target:
    counter = Counter(events)
    with _attaching_to(thread):
        counter.add_thread(thread, inherit=inherit)
    return _Target({"thread": thread}, [counter])


def _count_threads_of(events: list[Event], pid: int) -> Iterator[_Target]:
    """Each with the threads and processes that it starts from now on."""
    for thread in threads.of_process(pid):
        with contextlib.suppress(_NoProcess):
            yield _count_thread(events, thread, inherit=True)


@contextlib.contextmanager
def _attaching_to(pid: int) -> Iterator[None]:
    try:
        yield
    except ProcessLookupError:
        raise _NoProcess(pid) from None
    except OpctlError:
        threads.require_in_reach(pid)
        raise


def _count_cpu(events: list[Event], cpu: int) -> _Target:
    return _Target({"cpu": cpu}, _count_cpus(events, [cpu]).counters)


def _count_cpus(events: list[Event], cpus: list[int]) -> _Target:
    with open("/sys/devices/system/cpu/online") as file:
        online = file.read().strip()
    if absent := set(cpus).difference(parse_numbers(online)):
        raise UsageError(f"CPU {min(absent)} is not online", hint=f"choose from {online}")
    counters = [Counter(events) for _ in cpus]
    for counter, cpu in zip(counters, cpus, strict=True):
        counter.add_cpu(cpu)
    return _Target({"app": f"[cpu {','.join(map(str, cpus))}]"}, counters)


if __name__ == "__main__":
    leave_the_job()
    serve(Stat().answer)
