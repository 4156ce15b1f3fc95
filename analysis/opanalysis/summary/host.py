"""One host's samples and records together, with the sums that several findings need."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property

from opanalysis.aggregate import Frame
from opanalysis.category_rules import CATEGORIES
from opanalysis.summary.costs import Code, Cost, Costs
from opanalysis.summary.sums import Label, largest, sum_by_label
from opanalysis.summary.usage import Usage
from opcore.units import SECOND_NS

# With fewer samples, a share of a fifth is not known to within a third of itself.
MIN_SAMPLES = 200
# Samples and the kernel's total may differ by this, beside sampling noise, and still agree.
_SLACK = 0.03
# A slice with less of the job in it says nothing about the number of busy cores.
_MIN_SLICE_SECONDS = 0.15


class Host:
    """`seconds` has the CPU time by category, which adds up to the kernel's total if there is one.

    `costs` are by rank and thread, and the `timeline` has the same costs by time slice.
    `usage` is None if the job has no record. Without `sees_kernel`, only user mode was sampled.
    """

    def __init__(
        self, name: str, divided: Costs, usage: Usage | None, *, sees_kernel: bool = True
    ) -> None:
        self.name, self.usage, self.sees_kernel = name, usage, sees_kernel
        costs = divided.by_thread
        self.samples = sum(cost.samples for cost in costs)
        sampled = sum(cost.seconds for cost in costs)
        counted = usage.seconds("cpu_ns") if usage else 0
        noise = sampled * (_SLACK + 3 / math.sqrt(self.samples or 1))
        used = counted if counted and counted > sampled - noise else sampled
        if usage:
            used = min(used, usage.cpus * usage.elapsed)
        scale = used / sampled if sampled and used < sampled + noise * sees_kernel else 1
        self.costs, self.timeline = (
            [Cost(place, code, samples, seconds * scale) for place, code, samples, seconds in some]
            for some in divided[:2]
        )
        self.interpreted = {
            line: cost._replace(seconds=cost.seconds * scale)
            for line, cost in divided.interpreted.items()
        }
        self.seconds = dict.fromkeys(CATEGORIES, 0.0) | self.sum_by(lambda c: c.code.category)
        unsampled = max(used - sampled * scale, 0) if scale == 1 else 0
        self.seconds["unknown" if sees_kernel else "kernel"] += unsampled
        self.used, self.sampled = used, sampled

    def sum_by(self, label_of: Callable[[Cost], Label | None]) -> dict[Label, float]:
        """Sum the seconds by a label, leaving out the costs that have None."""
        return sum_by_label((label_of(cost), cost.seconds) for cost in self.costs)

    @cached_property
    def by_code(self) -> dict[Code, float]:
        return self.sum_by(lambda cost: cost.code)

    def seconds_of(self, is_wanted: Callable[[Code], object]) -> float:
        return sum(seconds for code, seconds in self.by_code.items() if is_wanted(code))

    def top_frame(self, frame_of: Callable[[Code], Frame | None]) -> Frame | None:
        """Return the frame to which most time is charged."""
        return largest(sum_by_label((frame_of(code), time) for code, time in self.by_code.items()))

    @property
    def is_well_sampled(self) -> bool:
        """Whether the samples are enough, and of enough of the time, to judge the code by."""
        return self.samples >= MIN_SAMPLES and self.seconds["unknown"] <= self.used / 4

    @cached_property
    def waiting_categories(self) -> frozenset[str]:
        """The categories in which a core only waits. A library that yields waits in the kernel."""
        yields = self.seconds_of(lambda code: "sched_yield" in code.frame.function)
        is_yielding = yields >= 0.02 * self.seconds["kernel"] > 0
        return frozenset({"mpi", "threading", *["kernel"] * is_yielding})

    @cached_property
    def ranks(self) -> int:
        """How many ranks the program with the most of them had here."""
        pairs = {(cost.place.app, cost.place.rank) for cost in self.costs}
        return max(Counter(app for app, rank in pairs if rank is not None).values(), default=0)

    def slice_seconds(self, cost: Cost) -> float:
        """Return how long the job ran within a cost's time slice, or infinity if too briefly."""
        assert self.usage
        start_ns = max(cost.place.start_ns, self.usage.start_ns)
        seconds = (min(cost.place.end_ns, self.usage.end_ns) - start_ns) / SECOND_NS
        return seconds if seconds >= _MIN_SLICE_SECONDS else math.inf

    def cores_by(self, label_of: Callable[[Cost], Label | None]) -> dict[tuple[int, Label], float]:
        """Return the mean number of cores that each label kept busy, by the start of each slice."""
        return sum_by_label(
            ((cost.place.start_ns, label), cost.seconds / self.slice_seconds(cost))
            for cost in self.timeline
            if (label := label_of(cost)) is not None
        )

    @cached_property
    def busy_cores(self) -> dict[int, float]:
        """The mean number of busy cores, by the start of each slice."""
        return {start_ns: cores for (start_ns, _), cores in self.cores_by(lambda _: True).items()}

    @cached_property
    def cores_needed(self) -> int:
        """The most CPUs that the job kept busy at once."""
        assert self.usage
        mean = self.used / (self.usage.elapsed or 1)
        peak = max([mean, *self.busy_cores.values()])
        return min(max(math.ceil(peak - 0.25), self.usage.busy_threads, 1), self.usage.cpus)

    @property
    def in_use(self) -> float:
        """The core-seconds of the CPUs that the job needed, which a finding is measured against."""
        return self.cores_needed * self.usage.elapsed if self.usage else self.used

    @property
    def idle_in_use(self) -> float:
        """The core-seconds in which those CPUs had nothing of the job's to run."""
        waited = self.usage.seconds("cpu_wait_ns") if self.usage else 0
        return max(self.in_use - self.used - waited, 0)

    @property
    def disturbed(self) -> float:
        """The most core-seconds that its threads can have waited for one that had no CPU."""
        return self.usage.seconds("cpu_wait_ns") * (self.cores_needed - 1) if self.usage else 0
