"""HPL's real slowdown under `--max-overhead`.

HPL and the daemon share one CPU, as they do on a machine whose CPUs are all busy.
"""

import contextlib
import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks import hpl
from benchmarks.harness import WORKLOAD_CPU, Bench, Figure, pin_daemon

BUDGETS_PERCENT = (0.5, 2, 5)
RATE_HZ = 10_000
CYCLES_A_ROUND = 40


def measure(bench: Bench) -> Iterator[Figure]:
    with hpl.solving(bench.new_folder()) as solver:
        for budget in BUDGETS_PERCENT:
            yield _under(bench, solver, budget)


def _under(bench: Bench, solver: hpl.Solver, budget: float) -> Figure:
    options = {"cpu": WORKLOAD_CPU, "frequency": RATE_HZ, "max_overhead": f"{budget}%"}
    statuses: list[dict[str, Any]] = []
    with bench.daemon(image=hpl.HPCC, **options) as client:

        @contextlib.contextmanager
        def sampling() -> Iterator[None]:
            with hpl.started(client):
                yield
                statuses.append(client.status())

        client.stop()
        pin_daemon(client, WORKLOAD_CPU)
        ratios = hpl.log_ratios(solver, {"on": sampling}, CYCLES_A_ROUND * bench.rounds)["on"]
    slowdown = hpl.slowdown(ratios)
    shown = statistics.mean(status["overhead"]["sampling_percent"] for status in statuses)
    rate_hz = statistics.mean(status["events"][0]["frequency"] for status in statuses)
    return Figure(
        f"percent by which HPL slows under a budget of {budget}%",
        [slowdown.mean],
        budget,
        f"+-{slowdown.error:.2f} at 95% over {len(ratios)} cycles; status put the sampling at "
        f"{shown:.2f}%, at {rate_hz:.0f} Hz of {RATE_HZ}",
    )
