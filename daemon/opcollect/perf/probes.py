"""Asks the kernel what it can do, by trying."""

import contextlib
import errno
import functools
import os
import select
import time
from dataclasses import replace

from opcollect.events.event import DUMMY, Attributes, Event, parse_event
from opcollect.perf import syscalls
from opcollect.perf.ring import Ring

_PROBE_CYCLES = 100_000
_PROBE_SECONDS = 0.1


def _opens(attributes: Attributes, pid: int = 0, cpu: int = -1) -> bool:
    try:
        os.close(syscalls.perf_event_open(attributes, pid, cpu))
    except OSError:
        return False
    return True


@functools.cache
def supports(feature: str) -> bool:
    """Whether the kernel takes one of the optional flags of Attributes."""
    return _opens(replace(DUMMY, **{feature: True}))


def may_sample_whole_cpus() -> bool:
    return _opens(DUMMY, pid=-1, cpu=min(os.sched_getaffinity(0)))


def is_hidden_cgroup(descriptor: int) -> bool:
    """Whether perf events cannot see this cgroup. The errno is that of an unknown event."""
    try:
        os.close(syscalls.perf_event_open(DUMMY, descriptor, min(os.sched_getaffinity(0)), True))
    except OSError as error:
        return error.errno == errno.ENOENT
    return False


def default_event(frequency: int) -> Event:
    """Return cycles, or cpu-clock with a note of why not."""
    obstacle = _why_cycles_cannot_sample()
    return replace(parse_event("cpu-clock" if obstacle else "cycles", frequency), note=obstacle)


def as_permitted(event: Event) -> Event:
    """Return the event in user mode alone, with a note, if that is all that this user may see."""
    attributes = event.attributes
    has_mode = attributes.exclude_kernel or attributes.exclude_user
    if has_mode or not _opens(DUMMY) or _opens(replace(DUMMY, exclude_kernel=False)):
        return event
    notes = event.note, "kernel.perf_event_paranoid hides kernel time from this user"
    attributes = replace(attributes, exclude_kernel=True, exclude_hypervisor=True)
    note = "; ".join(filter(None, notes))
    return replace(event, name=f"{event.name}:u", attributes=attributes, note=note)


def within_rate_limit(event: Event) -> Event:
    """Return the event at no more than the highest frequency that the kernel takes just now."""
    try:
        with open("/proc/sys/kernel/perf_event_max_sample_rate") as file:
            frequency = min(event.attributes.frequency, int(file.read()))
    except OSError:
        return event
    return replace(event, attributes=replace(event.attributes, frequency=frequency))


def refusal_of(event: Event) -> OSError | None:
    """Return the error if the event opens neither for this process nor, like uncore, for a CPU."""
    try:
        for attributes in event.on_any_cpu():
            os.close(syscalls.perf_event_open(attributes, 0, -1))
    except OSError as error:
        cpu = min(event.codes[0].cpus or [0]) if event.codes else min(os.sched_getaffinity(0))
        on_cpu = event.on_cpu(cpu)
        return None if on_cpu and _opens(on_cpu, -1, cpu) else error
    return None


@functools.cache
def _why_cycles_cannot_sample() -> str | None:
    """Return the obstacle, if any. Some hypervisors never interrupt, so wait for a real sample."""
    event = parse_event(f"cycles:{_PROBE_CYCLES}:u", 0)
    try:
        if delivers_a_sample(event):
            return None
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            return "this machine's PMU can count cycles, but has no interrupt to sample them"
        if error.errno in (errno.ENOENT, errno.ENODEV):
            return "this machine has no PMU to sample cycles with, as is usual in a VM"
        return f"the kernel refused to sample cycles: {error.strerror}"
    return "this machine's PMU accepted the cycles event, but delivered no sample"


def delivers_a_sample(event: Event) -> bool:
    """Whether a sample arrives. It is opened for every kind of core, as this may run on any."""
    poller = select.poll()
    rings: list[Ring] = []
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(rings.clear)
        for attributes in event.on_any_cpu():
            descriptor = syscalls.perf_event_open(attributes, 0, -1)
            cleanup.callback(os.close, descriptor)
            rings.append(Ring(descriptor, size=os.sysconf("SC_PAGE_SIZE")))
            poller.register(descriptor, select.POLLIN)
            syscalls.set_enabled(descriptor, True)
        return spin_until_ready(poller, _PROBE_SECONDS)


def spin_until_ready(poller: "select.poll", cpu_seconds: float) -> bool:
    """Spin until a ring has something, or this much CPU time is spent."""
    deadline = time.thread_time() + cpu_seconds
    while time.thread_time() < deadline:
        sum(range(10_000))
        if poller.poll(0):
            return True
    return False
