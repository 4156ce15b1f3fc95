"""The real slowdown under `--max-overhead`, from interleaved pairs of runs of a fixed job.

The job and the daemon share one CPU, as they do on a machine whose CPUs are all busy. The budgets
are wide enough for the slowdown to stand clear of the noise.
"""

import math
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import opctl
from benchmarks.harness import WORKLOAD_CPU, Bench, Figure, pinned, wall_seconds_of
from benchmarks.workloads import compile_c

BUDGETS_PERCENT = (0.5, 2, 5)
RATE_HZ = 10_000
PAIRS_A_ROUND = 10

# Its table fills the second-level cache, so that what an interrupt evicts is missed.
_JOB = """
static unsigned long table[1 << 15];
int main(int argc, char **argv) {
    unsigned long state = argc;
    for (long i = 0; i < 200000000; i++)
        state = state * 6364136223846793005ul + table[state >> 49]++;
    return state == 42;
}
"""


def measure(bench: Bench) -> Iterator[Figure]:
    job = compile_c(bench.new_folder() / "job", _JOB)
    for budget in BUDGETS_PERCENT:
        options = {"cpu": WORKLOAD_CPU, "frequency": RATE_HZ, "max_overhead": f"{budget}%"}
        with bench.daemon(image=job, **options) as client:
            for thread in os.listdir(f"/proc/{client.status()['pid']}/task"):
                os.sched_setaffinity(int(thread), {WORKLOAD_CPU})
            pairs = [_pair(client, job, number) for number in range(PAIRS_A_ROUND * bench.rounds)]
        slowdowns, shown, rates = zip(*pairs, strict=True)
        error = statistics.stdev(slowdowns) / math.sqrt(len(slowdowns))
        yield Figure(
            f"percent by which a job slows under a budget of {budget}%",
            [statistics.mean(slowdowns)],
            budget,
            f"standard error {error:.2f} over {len(pairs)} pairs; status said "
            f"{statistics.mean(shown):.2f}% at {statistics.mean(rates):.0f} Hz of {RATE_HZ}",
        )


def _pair(client: opctl.Client, job: Path, number: int) -> tuple[float, float, int]:
    """The slowdown and the overhead in `status`, both in percent, and the rate."""
    seconds = {}
    for is_on in (True, False) if number % 2 else (False, True):  # So that a drift cancels out.
        if is_on:
            client.start()
        else:
            client.stop()
        seconds[is_on] = wall_seconds_of(*pinned(WORKLOAD_CPU, job))
        if is_on:
            status = client.status()
    slowdown = 100 * (seconds[True] / seconds[False] - 1)
    return slowdown, status["overhead"]["percent"], status["events"][0]["frequency"]
