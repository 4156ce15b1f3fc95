"""Memory and descriptors over a million process lifetimes, by replay with a simulated clock."""

import json
import sys
from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, output_of

LIFETIMES = 1_000_000
# One process in so many runs a new program. The daemon's tables are all full after 300,000.
NOVEL_EVERY = 25


def measure(bench: Bench, lifetimes: int = LIFETIMES) -> Iterator[Figure]:
    replay = sys.executable, "-m", "tests.support.lifetimes"
    lines = output_of(*replay, bench.new_folder(), lifetimes, NOVEL_EVERY).splitlines()
    readings = [json.loads(line) for line in lines]
    samples = readings[-1]["samples"]
    if samples["stored"] != samples["received"]:
        raise RuntimeError(f"the replay did not store every sample: {samples}")

    # Peaks, because the tables fill and are pruned in turns.
    quarter = len(readings) // 4
    early, late = (
        {name: max(reading[name] for reading in part) for name in ("rss_bytes", "descriptors")}
        for part in (readings[quarter : 2 * quarter], readings[-quarter:])
    )
    yield Figure(
        f"MB by which memory grows over the second half of {lifetimes:,} process lifetimes",
        [(late["rss_bytes"] - early["rss_bytes"]) / 1e6],
        2,
        f"peak RSS {early['rss_bytes'] / 1e6:.1f} MB in the second quarter and "
        f"{late['rss_bytes'] / 1e6:.1f} MB in the last, with {lifetimes // NOVEL_EVERY:,} programs "
        f"and {lifetimes // 5:,} cgroups",
    )
    yield Figure(
        "descriptors gained meanwhile",
        [late["descriptors"] - early["descriptors"]],
        0,
        f"{early['descriptors']}, then {late['descriptors']}",
    )
