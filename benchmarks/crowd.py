"""A large node by replay: 256 CPUs at 1 kHz, with 10,000 processes."""

import json
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Bench, Figure, output_of

CPUS, PROCESSES, SECONDS = 256, 10_000, 30


def measure(bench: Bench) -> Iterator[Figure]:
    runs = [replay(bench, CPUS, PROCESSES, SECONDS) for _ in range(bench.rounds)]
    each_ns = statistics.median(1e9 * run["cpu_seconds"] / run["timed_samples"] for run in runs)
    yield Figure(
        f"percent of a core for a replay of {CPUS} CPUs at 1 kHz, with {PROCESSES:,} processes",
        [100 * run["cpu_seconds"] / SECONDS for run in runs],
        4,
        f"{each_ns:.0f} ns a sample, flushes included; peak RSS {runs[-1]['peak_rss'] / 1e6:.0f} MB"
        f", with the replay's own",
    )
    yield Figure(
        "samples of that replay that are not in the store under their program",
        [run["written"] - run["named"] for run in runs],
        0,
        f"of {runs[-1]['written']:,}",
    )


def replay(bench: Bench, cpus: int, processes: int, seconds: int) -> dict[str, Any]:
    command = sys.executable, "-m", "tests.support.crowd", bench.new_folder()
    return dict(json.loads(output_of(*command, cpus, processes, seconds)))
