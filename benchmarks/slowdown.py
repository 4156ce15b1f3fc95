"""How much slower HPL runs while it is profiled, from interleaved pairs of runs.

At the default rate the effect is far below the noise. So it is measured at 10 kHz and scaled by
the rate, since the cost is that of each interrupt.
"""

import math
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import opctl
from benchmarks.harness import WORKLOAD_CPU, Bench, Figure, output_of, pinned
from opcore.settings import Settings

HPCC = "/usr/bin/hpcc"
RATE_HZ = 10_000
PAIRS_A_ROUND = 8
_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


def measure(bench: Bench) -> Iterator[Figure]:
    folder = bench.new_folder()
    (folder / "hpccinf.txt").write_text(re.sub(r"(?m)^2( +[PQ]s)", r"1\1", _INPUT.read_text()))
    pairs = PAIRS_A_ROUND * bench.rounds

    mean, error = _slowdown(bench, folder, pairs, {"frequency": RATE_HZ})
    scale = Settings().frequency / RATE_HZ
    yield Figure(
        "percent by which HPL slows at the default rate",
        [mean * scale],
        0.2,
        f"+-{error * scale:.3f} at 95%; scaled from {mean:.2f} +-{error:.2f} at {RATE_HZ} Hz, "
        f"over {pairs} pairs",
    )
    counting = {"event": "default", "count": "task-clock,page-faults"}
    mean, error = _slowdown(bench, folder, pairs, counting)
    yield Figure(
        "percent by which HPL slows in counting mode, at the least",
        [mean - error],
        0,
        f"{mean:.2f} +-{error:.2f} at 95%, over {pairs} pairs",
    )


def _slowdown(
    bench: Bench, folder: Path, pairs: int, options: dict[str, Any]
) -> tuple[float, float]:
    """The mean in percent, and half the width of its 95% confidence interval."""
    with bench.daemon(image=HPCC, **options) as client:
        logs = []
        for pair in range(pairs):
            order = (True, False) if pair % 2 else (False, True)  # So that a drift cancels out.
            seconds = {is_on: _hpl_seconds(client, folder, is_on=is_on) for is_on in order}
            logs.append(math.log(seconds[True] / seconds[False]))
    z = statistics.NormalDist().inv_cdf(0.975)
    # Student's t, by its expansion in the degrees of freedom.
    student = (
        z
        + (z**3 + z) / (4 * (pairs - 1))
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * (pairs - 1) ** 2)
    )
    error = student * statistics.stdev(logs) / math.sqrt(pairs)
    return 100 * math.expm1(statistics.mean(logs)), 100 * error


def _hpl_seconds(client: opctl.Client, folder: Path, *, is_on: bool) -> float:
    """HPL's own timing of its solve, without the other tests of hpcc."""
    if is_on:
        client.start()
    else:
        client.stop()
    results = folder / "hpccoutf.txt"
    results.unlink(missing_ok=True)
    output_of(*pinned(WORKLOAD_CPU, HPCC), cwd=folder)
    return float(re.findall(r"(?m)^HPL_time=(\S+)", results.read_text())[0])
