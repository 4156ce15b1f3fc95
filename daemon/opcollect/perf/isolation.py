"""Leaves the CPUs of jobs, and those isolated with nohz_full, as quiet as sampling allows.

While any event is open in frequency mode, on whichever CPU or task, the kernel runs the tick on
all of them (account_freq_event_nohz). The clocks are never in that mode.
"""

import contextlib
import os
from collections.abc import Set
from dataclasses import replace

from opcollect.events.event import Event, parse_event
from opcollect.perf import probes
from opcollect.perf.cpus import nohz_full_cpus, online_cpus


def default_event(frequency: int) -> Event:
    """Return what is sampled if no event is named, with a note of why if that is not cycles."""
    event = probes.default_event(frequency)
    if event.attributes.frequency and nohz_full_cpus():
        note = "cycles at a frequency would turn the tick back on for the nohz_full CPUs"
        return replace(parse_event("cpu-clock", frequency), note=note)
    return event


def with_note_on_tick(event: Event) -> Event:
    if not (event.attributes.frequency and nohz_full_cpus()):
        return event
    notes = event.note, "without a period, it keeps the tick running on all nohz_full CPUs"
    return replace(event, note="; ".join(filter(None, notes)))


def leave_isolated_cpus() -> None:
    """Move this process's threads, and all that they start, to the other CPUs that they may use.

    nohz_full alone does not keep the scheduler from placing them there, and a second task on such
    a CPU brings its tick back.
    """
    if (isolated := nohz_full_cpus()) and (others := os.sched_getaffinity(0).difference(isolated)):
        _move_threads(others)


class Housekeeping:
    """Keeps this process on the CPUs that no job has, for as long as there are any.

    The scheduler alone would wake a thread beside a rank, rather than on a distant idle CPU. It
    stays within the CPUs that it was given. A helper that is already running finishes where it is.
    """

    def __init__(self) -> None:
        self._allowed = self._chosen = os.sched_getaffinity(os.getpid())

    def avoid(self, taken: Set[int]) -> None:
        present, online = os.sched_getaffinity(os.getpid()), set(online_cpus())
        if present != self._chosen & online:  # Someone has run `taskset`.
            self._allowed = self._chosen = present
        spare = self._allowed - taken
        if (wanted := spare if spare & online else self._allowed) != self._chosen:
            _move_threads(wanted)
            self._chosen = wanted


def _move_threads(cpus: Set[int]) -> None:
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread, cpus)
