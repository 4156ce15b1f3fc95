"""Counts events for `opctl stat` and `ocount`. They import it late, as it needs compiled code."""

import contextlib
import errno
import math
import os
import resource
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from opcollect.counting import targets
from opcollect.counting.counter import Reading
from opcollect.counting.selection import choose_events
from opcollect.counting.targets import CountedTarget, Label
from opcollect.events.event import Event
from opcollect.perf import refusals
from opcollect.perf.cpus import online_cpus
from opcollect.sampling.descendants import Descendants
from opcore.metrics import metrics_of
from opcore.model.events import Scale, amount_of
from opcore.rlimits import raise_soft_limits
from opctl.held import HeldCommand
from opctl.output import warn
from opctl.perf_setup import prepare_for_perf_events
from opctl.runs import OpenEndedRun

# For the output file, the signal witness, and looks at /proc.
_SPARE_DESCRIPTORS = 6


class Scope(NamedTuple):
    """What to count. With no pids, threads or CPUs, that is the command.

    Without `rows_for`, each process or thread has rows of its own, and CPUs are added up.
    """

    pids: Sequence[int] = ()
    threads: Sequence[int] = ()
    cpus: Sequence[int] | Literal["all"] = ()
    rows_for: Literal["thread", "cpu", "all"] | None = None


class Measurement:
    """Holds back the command, if any, and opens the counters. `start` lets both run.

    Use it in a `with` block, whose end closes the counters, and cancels a command still held.
    """

    def __init__(
        self, specs: Sequence[str], scope: Scope, command: list[str], program: str = "opctl"
    ) -> None:
        # The command is forked first, so that it has neither the raised limits nor any counter.
        held = HeldCommand(command, program) if command else None
        self.run = held or OpenEndedRun(scope.pids or scope.threads)
        self._targets: list[CountedTarget] = []
        self._descendants: Descendants | None = None
        self._started_at: float | None = None
        try:
            raise_soft_limits(resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK)
            with _sparing_descriptors():
                prepare_for_perf_events()
                self._events, self.notes = choose_events(specs)
                self._open(scope, held)
        except BaseException:
            self.run.cancel()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._started_at is None:
            self.run.cancel()
        for target in self._targets:
            target.close()

    def start(self) -> None:
        if self._descendants is None:  # Else the command is counted, and its exec enables them.
            for target in self._targets:
                target.enable()
        self._started_at = time.monotonic()
        self.run.release()

    def counts(self, interval: float | None) -> Iterator[dict[str, Any]]:
        """Yield the counts of each interval, and lastly those that remain when the run ends."""
        assert self._started_at is not None
        began, last_read, has_ended = time.monotonic(), self._started_at, False
        while not has_ended:
            now = time.monotonic()
            # Ticks keep to their grid, and those that were missed are not made up for.
            tick = now + interval - (now - began) % interval if interval else math.inf
            has_ended = self.run.ends_by(tick)
            rows, now = self._read_rows(), time.monotonic()
            counts = {"rows": rows, "seconds": now - last_read}
            last_read = now
            yield counts | {"time": now - self._started_at} if interval else counts
        if self._descendants and self._descendants.are_running():
            warn("the command has left processes running, which are counted only up to its end")

    def _open(self, scope: Scope, held: HeldCommand | None) -> None:
        if scope.pids or scope.threads or scope.cpus:
            self._targets = _count_running(self._events, scope)
        else:
            assert held
            self._targets = [targets.count_command(self._events, held.pid, held.path)]
            self._descendants = Descendants(held.pid)
        if scope.rows_for == "all":
            counters = [counter for target in self._targets for counter in target.counters]
            self._targets = [CountedTarget({}, counters)]

    def _read_rows(self) -> list[dict[str, Any]]:
        names, rows = [event.name for event in self._events], []
        scales = {event.name: event.scale for event in self._events if event.scale}
        for target in self._targets:
            readings = dict(zip(names, target.read_interval(), strict=True))
            rows += rows_of(target.label, readings, scales)
        return rows


def rows_of(
    label: Label, readings: dict[str, Reading], scales: Mapping[str, Scale] = {}
) -> list[dict[str, Any]]:
    """Return a row for each event, as `opctl stat --json` prints it."""
    values = {name: each.value if each.was_counted else None for name, each in readings.items()}
    metrics = metrics_of(values)
    return [
        label
        | {
            "event": name,
            **amount_of(values[name], scales.get(name)),
            "exact": not reading.is_scaled,
            "scaled": reading.is_scaled,
            "running": reading.running_share,
            "metrics": metrics.get(name, {}),
        }
        for name, reading in readings.items()
    ]


def _count_running(events: list[Event], scope: Scope) -> list[CountedTarget]:
    if pids := targets.processes_of(scope.pids):
        if scope.rows_for == "thread":
            return [target for pid in pids for target in targets.count_each_thread(events, pid)]
        return [targets.count_process(events, pid) for pid in pids]
    if scope.threads:
        return [targets.count_thread(events, thread) for thread in scope.threads]
    cpus = online_cpus() if isinstance(scope.cpus, str) else scope.cpus
    if scope.rows_for == "cpu":
        return [targets.count_cpu(events, cpu) for cpu in cpus]
    return [targets.count_cpus(events, cpus)]


@contextlib.contextmanager
def _sparing_descriptors() -> Iterator[None]:
    """Hold some descriptors back within the block, so that counters cannot take the last ones."""
    with contextlib.ExitStack() as spares:
        try:
            for _ in range(_SPARE_DESCRIPTORS):
                spares.callback(os.close, os.dup(0))
            yield
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise refusals.lack_of_descriptors().error() from error
