"""The whole of `opctl status`, beside an empty Python."""

import statistics
import sys
from collections.abc import Iterator

from benchmarks.harness import OPCTL, Bench, Figure, wall_seconds_of

PAIRS = 40


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.daemon(image=bench.folder / "nothing") as client:
        status = OPCTL, "status", "--session-dir", client.session_dir
        rounds = [
            [
                (wall_seconds_of(*status), wall_seconds_of(sys.executable, "-c", "pass"))
                for _ in range(PAIRS)
            ]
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
