"""Tells why some of a job's cores waited while others worked: serial code, or uneven work."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from opanalysis.aggregate import Frame
from opanalysis.summary.costs import Cost
from opanalysis.summary.findings import (
    THRESHOLDS,
    Finding,
    annotation_of,
    name_of,
    percent,
    place_of,
)
from opanalysis.summary.host import Host
from opanalysis.summary.sums import sum_by_label
from opanalysis.summary.usage import Usage

# A program's function. The time of a library's code goes to its caller, where that is known.
_Function = tuple[str, Frame]

# Over a whole slice, fewer busy cores than this are one, with its helpers.
_ONE_CORE = 1.2
# A function that keeps more cores than this busy is run by several threads.
_SHARED_CORES = 1.08
# Even work also waits a little at each barrier, and only samples by thread can tell that apart.
_LEAST_WITHOUT_THREADS = 0.2
_SLACK, _NOISE = 1.25, 0.1


class ThreadWaits:
    """`lost` is the time in which cores waited for other threads, spinning or idle.

    `note` says why a part of it that matters has no finding.
    """

    def __init__(self, host: Host, usage: Usage, asleep: float) -> None:
        self._host, self._usage = host, usage
        self._cores = host.cores_needed
        self._threads_a_rank = self._cores / max(host.ranks, 1)
        in_mpi = host.seconds["mpi"]
        spinning = host.seconds["threading"]
        if "kernel" in host.waiting_categories and in_mpi < 0.01 * host.used:
            spinning += host.seconds["kernel"]
        # While a rank is in MPI its other threads wait too, and that is not their fault.
        behind_mpi = in_mpi * max(self._threads_a_rank - 1, 0)
        self.lost = max(spinning + host.idle_in_use - asleep - behind_mpi, 0)
        self._work = host.sum_by(self._function_of)
        self._by_thread = host.sum_by(self._thread_and_function)
        self._ranked_apps = {c.place.app for c in host.costs if c.place.rank is not None}
        self._has_regions = any(code.is_parallel for code in host.by_code)
        least = THRESHOLDS["thread-imbalance"] if self._by_thread else _LEAST_WITHOUT_THREADS
        self._least = least * host.in_use
        self.note = ""

    def findings(self) -> Iterator[Finding]:
        if self._cores < 2 or not (self.lost and self._work):
            return
        if self._usage.takes_turns:
            if self._usage.has_team and self.lost >= self._least:
                self._explain(self.lost, "They take turns, as on a lock or on Python's GIL.")
            return
        if not (self._usage.has_team or self._has_regions):
            yield from self._lone_processes()
            return
        serial, unsure = self._serial_functions()
        rest = self.lost - self._loss_of(serial)
        fits = 0.7 * rest <= self._loss_of(unsure) <= _SLACK * rest
        if fits and not self._may_be_held_up(sum(self._work[one] for one in unsure)):
            serial, unsure = serial | unsure, set()
        saved = min(self._loss_of(serial), self.lost)
        if serial:
            yield self._serial_phase(serial, saved)
        rest = self.lost - saved
        # Threads also wait for one that another process keeps from its CPU.
        if not self._has_threads() or rest - self._host.disturbed < self._least:
            return
        if self._loss_of(unsure) > 0.3 * rest:
            self._explain(
                rest,
                "Serial code or uneven work could each be the cause; sampling with "
                "--callgraph dwarf or --separate thread tells them apart.",
            )
        elif parallel := self._work.keys() - serial - unsure:
            yield from self._imbalance(parallel, rest)

    def _lone_processes(self) -> Iterator[Finding]:
        """Yield the serial phase of a job without threads: the slices in which one process ran."""
        self._work = {one: t for one, t in self._alone().items() if self._waiters(one) > 1}
        if self._work and self._has_wide_slices():
            functions = set(self._work)
            yield self._serial_phase(functions, min(self._loss_of(functions), self.lost))

    @cached_property
    def _busy(self) -> dict[int, float]:
        """The cores that were not waiting for a thread, by the start of each slice."""
        waits = self._host.waiting_categories - {"mpi"}
        cores = self._host.cores_by(lambda cost: cost.code.category not in waits or None)
        return {start_ns: busy for (start_ns, _), busy in cores.items()}

    @cached_property
    def _cores_by_function(self) -> dict[tuple[int, _Function], float]:
        return self._host.cores_by(self._function_of)

    def _alone(self) -> dict[_Function, float]:
        """Return each function's seconds in the slices that kept only one core busy."""
        narrow = {start_ns for start_ns, cores in self._busy.items() if cores < _ONE_CORE}
        costs = (cost for cost in self._host.timeline if cost.place.start_ns in narrow)
        alone = sum_by_label((self._function_of(cost), cost.seconds) for cost in costs)
        return {} if self._may_be_held_up(sum(alone.values())) else alone

    def _may_be_held_up(self, seconds: float) -> bool:
        """Whether so much parallel work could look serial, by the time that a thread had no CPU."""
        return self._usage.seconds("cpu_wait_ns") > seconds * (1 / _ONE_CORE - 1 / self._cores)

    def _has_wide_slices(self) -> bool:
        return max(self._busy.values(), default=0) > 0.75 * self._cores

    def _function_of(self, cost: Cost) -> _Function | None:
        if cost.code.category in self._host.waiting_categories:
            return None
        return cost.place.app, cost.code.caller or cost.code.frame

    def _thread_and_function(self, cost: Cost) -> tuple[int | None, int, _Function] | None:
        function, place = self._function_of(cost), cost.place
        return (place.rank, place.thread, function) if function and place.thread else None

    def _loss_of(self, functions: set[_Function]) -> float:
        """Return how long the other cores waited for these functions, if they are serial."""
        return sum(self._work[one] * (self._waiters(one) - 1) for one in functions)

    def _waiters(self, function: _Function) -> float:
        return self._threads_a_rank if function[0] in self._ranked_apps else self._cores

    def _serial_functions(self) -> tuple[set[_Function], set[_Function]]:
        """Return the functions that are shown to be serial, and those that could be."""
        host = self._host
        stacks = host.sum_by(lambda cost: (self._function_of(cost), cost.code.is_parallel))
        alone = self._alone() if self._has_wide_slices() else {}
        # Serial code leaves the other cores waiting, so it cannot fill a slice in which few wait.
        too_long = {
            function
            for (start_ns, function), cores in self._cores_by_function.items()
            if cores * (self._waiters(function) - 1)
            > _SLACK * (self._cores - self._busy[start_ns]) + _NOISE * self._cores
        }
        by_busiest: dict[tuple[int | None, _Function], float] = defaultdict(float)
        for (rank, _, function), seconds in self._by_thread.items():
            by_busiest[rank, function] = max(by_busiest[rank, function], seconds)
        on_one_thread = sum_by_label((one, seconds) for (_, one), seconds in by_busiest.items())

        serial: set[_Function] = set()
        unsure: set[_Function] = set()
        for function, seconds in self._work.items():
            is_parallel = (
                stacks.get((function, True), 0) > seconds / 2
                or function in too_long
                or (self._by_thread and on_one_thread.get(function, 0) < 0.9 * seconds)
                or self._loss_of({function}) > _SLACK * self.lost
            )
            if is_parallel or self._waiters(function) <= 1:
                continue
            is_alone = alone.get(function, 0) > seconds / 2
            is_outside = self._has_regions and stacks.get((function, False), 0) > seconds / 2
            (serial if is_alone or is_outside else unsure).add(function)
        return serial, unsure

    def _has_threads(self) -> bool:
        """Whether the waiting can be that of threads for each other, and not that of ranks."""
        host = self._host
        if self._threads_a_rank < 1.5:
            return False
        if self._has_regions or host.seconds["threading"] > 0.02 * host.used:
            return True
        # A helper thread runs code of its own, and the threads of a team the same.
        is_shared = max(self._cores_by_function.values(), default=0) > _SHARED_CORES
        return is_shared and host.seconds["mpi"] < 0.001 * host.used

    def _serial_phase(self, functions: set[_Function], saved: float) -> Finding:
        heaviest = max(functions, key=self._work.__getitem__)
        frame, waiters = heaviest[1], self._waiters(heaviest)
        seconds = sum(self._work[one] for one in functions) * waiters / self._cores
        return Finding(
            "serial-phase",
            saved,
            f"For {percent(seconds, self._usage.elapsed)} of the time, one core of "
            f"{math.ceil(waiters)} worked, mostly in {name_of(frame)}, while the others waited.",
            f"Parallelise {name_of(frame)}, or take it out of any critical section. Or run that "
            "phase as a job of its own, with `#SBATCH --cpus-per-task=1`.",
            {**place_of(frame), "serial_seconds": seconds},
            annotation_of(frame),
        )

    def _imbalance(self, functions: set[_Function], lost: float) -> Iterator[Finding]:
        frame = max(functions, key=self._work.__getitem__)[1]
        name = name_of(frame)
        text = f"Threads waited for each other for {percent(lost, self._host.in_use)} of their time"
        evidence: dict[str, object] = {**place_of(frame)}
        command, most = annotation_of(frame), ""
        if self._by_thread:
            excess, thread, rank = self._excess(functions)
            if excess < lost / 2:
                self._explain(
                    lost,
                    "Their work is even over the whole run, so look for short parallel regions, "
                    "locks, or a load that moves from thread to thread.",
                )
                return
            lost = min(lost, excess)
            most = f" Thread {thread} had the most work."
            evidence |= {"thread": thread, "rank": rank}
            of_rank = () if rank is None else ("--rank", str(rank))
            command = "report", *of_rank, "--imbalance", "thread"
        yield Finding(
            "thread-imbalance",
            lost,
            f"{text}, mostly in {name}.{most}",
            f"Share out the work of {name} evenly, as with `schedule(dynamic)` on its loop. If it "
            "is even already, give each parallel region more work, or use fewer threads.",
            evidence,
            command,
        )

    def _excess(self, functions: set[_Function]) -> tuple[float, int, int | None]:
        """Return the time that even work would save, and the busiest thread with its rank."""
        teams: dict[tuple[str, int | None], dict[int, float]] = defaultdict(dict)
        for (rank, thread, function), seconds in self._by_thread.items():
            if function in functions:
                team = teams[function[0], rank]
                team[thread] = team.get(thread, 0) + seconds
        found = []
        for (_, rank), team in teams.items():
            busiest, size = max(team, key=team.__getitem__), self._threads_a_rank
            found.append((max(team[busiest] * size - sum(team.values()), 0), busiest, rank))
        _, busiest, rank = max(found, key=lambda one: one[0], default=(0, 0, None))
        return sum(one[0] for one in found), busiest, rank

    def _explain(self, lost: float, why: str) -> None:
        share = percent(lost, self._host.in_use)
        self.note = f"Threads waited for each other for {share} of their time. {why}"
