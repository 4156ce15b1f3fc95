"""Disk and memory for a million samples."""

from collections.abc import Iterator

import opctl
from benchmarks import million
from benchmarks.harness import Bench, Figure, perf_samples, size_of


def measure(bench: Bench) -> Iterator[Figure]:
    recorded = million.record(bench.folder)
    ours = size_of(recorded.session_dir / "samples") * 1e6 / opctl.load(recorded.session_dir).total
    theirs = recorded.perf_data.stat().st_size * 1e6 / perf_samples(recorded.perf_data)
    yield Figure(
        "times smaller than a plain perf.data",
        [theirs / ours],
        400,
        f"{ours / 1e3:.1f} KB against {theirs / 1e6:.1f} MB a million samples, journal included; "
        f"kept symbols take {size_of(recorded.session_dir / 'images') / 1e3:.0f} KB once",
        higher_is_better=True,
    )
    yield Figure(
        "peak PSS of daemon and inspector, in MB",
        [recorded.peak_pss / 1e6],
        40,
        f"{recorded.final_pss / 1e6:.1f} MB once the inspector has left",
    )
