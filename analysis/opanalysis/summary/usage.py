"""What one host's job records say that a job was given, and what the kernel counted of its use."""

from collections import Counter

from opanalysis.load.job_records import cpu_count, elapsed_ns, runs_of
from opcore.store.job_record import COUNTERS, JobRecord
from opcore.units import SECOND_NS

# A number of busy threads that was reached for less of the time than this is a mere burst.
_BURST_SHARE = 0.05


class Usage:
    """The sum of a host's records: one for each run, or for each rank that recorded by itself.

    `totals` has only the counters that were measured. `levels` has the share of the time at each
    number of busy threads, with the number of CPUs that those threads could run on.
    """

    def __init__(self, records: list[JobRecord]) -> None:
        runs = runs_of(records)
        self.start_ns = min(record.start_ns for record in records)
        self.end_ns = max(record.end_ns for record in records)
        self.elapsed = sum(map(elapsed_ns, runs)) / SECOND_NS
        self.cpus = max(map(cpu_count, runs))
        self.threads_a_core = max(record.threads_a_core or 1 for record in records)
        self.memory_peak_bytes = max(sum(one.memory_peak_bytes or 0 for one in r) for r in runs)
        self.memory_limit_bytes = max(record.memory_limit_bytes or 0 for record in records)
        self.totals: Counter[str] = Counter()
        for record in records:
            values = {name: getattr(record, name) for name in COUNTERS}
            self.totals.update({name: n for name, n in values.items() if n is not None})
        times: Counter[tuple[int, int]] = Counter()
        for run in runs:
            for threads, cpus, time_ns in (row for one in run for row in one.concurrency or ()):
                times[threads * len(run), min(cpus * len(run), self.cpus)] += time_ns
        self._observed_ns = times.total() or 1
        self.levels = {level: time_ns / self._observed_ns for level, time_ns in times.items()}

    def seconds(self, counter: str) -> float:
        return self.totals[counter] / SECOND_NS

    @property
    def busy_threads(self) -> int:
        """The most threads that were busy together for any length of time."""
        share = 0.0
        for level in sorted(self.levels, reverse=True):
            if (share := share + self.levels[level]) >= _BURST_SHARE:
                return level[0]
        return 0

    @property
    def has_lasting_threads(self) -> bool:
        """Whether most CPU time went to threads that lived long enough to be read."""
        return self.totals["thread_cpu_ns"] >= 0.7 * self.totals["cpu_ns"] > 0

    @property
    def has_team(self) -> bool:
        """Whether one process had several busy threads for any length of time."""
        return self.totals["multithreaded_ns"] >= _BURST_SHARE * self._observed_ns

    @property
    def takes_turns(self) -> bool:
        """Whether each thread often slept, and yet the readings seldom found them all asleep."""
        seen_share = self.totals["seen_asleep_ns"] / self._observed_ns
        return self.busy_threads > 1 and self._resting_share > max(4 * seen_share, 0.25)

    @property
    def asleep(self) -> float:
        """The seconds in which no thread ran, or waited for a CPU."""
        if self.takes_turns:
            return 0
        # A thread that lived between two readings may have run while all the others slept.
        unseen = max(self.seconds("cpu_ns") - self.seconds("thread_cpu_ns"), 0)
        return max(self._resting_share * self.elapsed - unseen, 0)

    @property
    def _resting_share(self) -> float:
        """The share of the time in which the busiest thread slept."""
        return 1 - self.totals["busiest_thread_ns"] / self._observed_ns if self.levels else 0


def usage_of(records: list[JobRecord]) -> Usage | None:
    """Return the sum of a host's records, unless one does not say which CPUs the job had."""
    return Usage(records) if records and all(record.cpus for record in records) else None
