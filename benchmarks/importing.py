"""What it costs to import a perf.data file and report on it, beside `perf report` alone."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks import million
from benchmarks.harness import OPCTL, Bench, Figure, cpu_seconds_of, output_of, perf_samples

REPEATS = 3


def measure(bench: Bench) -> Iterator[Figure]:
    yield compare(bench, million.record(bench.folder).perf_data)


def compare(bench: Bench, data: Path) -> Figure:
    theirs = "perf", "report", "--stdio", "--sort", "dso,symbol", "-i", data
    runs = []
    for _ in range(REPEATS * bench.rounds):
        store = "--session-dir", bench.new_folder()
        imported = cpu_seconds_of(OPCTL, "import", *store, data)
        reported = cpu_seconds_of(OPCTL, "report", "-l", *store)
        runs.append((imported, reported, cpu_seconds_of(*theirs)))
    if " f0\n" not in output_of(OPCTL, "report", "-l", *store):
        raise RuntimeError("the report does not name the workload's functions")
    imported, reported, peer = (statistics.median(column) for column in zip(*runs, strict=True))
    return Figure(
        "CPU of importing a perf.data file and reporting by symbol, as a share of perf report's",
        [(a + b) / c for a, b, c in runs],
        1,
        f"{imported * 1e3:.0f} ms and {reported * 1e3:.0f} ms against {peer * 1e3:.0f} ms, "
        f"for {perf_samples(data):,} samples",
    )
