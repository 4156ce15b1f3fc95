"""The whole of `opctl status`, beside an empty Python."""

import statistics
import sys
import time
from collections.abc import Iterator

from benchmarks.harness import OPCTL, Bench, Figure, cpu_seconds_of

PAIRS = 40


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.daemon(image=bench.folder / "nothing") as client:
        status = OPCTL, "status", "--session-dir", client.session_dir
        rounds = [
            [(_seconds(*status), _seconds(sys.executable, "-c", "pass")) for _ in range(PAIRS)]
            for _ in range(bench.rounds)
        ]
    medians = [[statistics.median(column) for column in zip(*r, strict=True)] for r in rounds]
    ours, theirs = (statistics.median(column) for column in zip(*medians, strict=True))
    yield Figure(
        "opctl status, in runs of python -c pass",
        [status_seconds / empty_seconds for status_seconds, empty_seconds in medians],
        3,
        f"{ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, wall clock",
    )


def _seconds(*command: object) -> float:
    start = time.perf_counter()
    cpu_seconds_of(*command)
    return time.perf_counter() - start
