"""What it costs to read a profile: many samples, many symbols, and much debug data."""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import million, workloads
from benchmarks.harness import (
    OPCTL,
    Bench,
    Figure,
    cpu_seconds_of,
    output_of,
    peak_rss,
    wall_seconds_of,
)

REPEATS = 3


def measure(bench: Bench) -> Iterator[Figure]:
    yield _many_samples(bench)
    yield from _many_symbols(bench)
    yield _much_debug_data(bench)


def _many_samples(bench: Bench) -> Figure:
    recorded = million.record(bench.folder)
    ours = OPCTL, "report", "-l", "--session-dir", recorded.session_dir
    theirs = "perf", "report", "--stdio", "--sort", "dso,symbol", "-i", recorded.perf_data
    pairs = [
        (cpu_seconds_of(*ours), cpu_seconds_of(*theirs)) for _ in range(REPEATS * bench.rounds)
    ]
    mine, peer = (statistics.median(column) for column in zip(*pairs, strict=True))
    return Figure(
        "CPU of a report by symbol on a million samples, as a share of perf report's",
        [a / b for a, b in pairs],
        0.15,
        f"{mine * 1e3:.0f} ms against {peer * 1e3:.0f} ms",
    )


def _many_symbols(bench: Bench) -> Iterator[Figure]:
    program = workloads.with_many_symbols(bench.folder)
    for keep, source in (("symbols", "from the kept table"), ("none", "from the file itself")):
        report = OPCTL, "report", "-l", "--session-dir", _record(bench, program, "--keep", keep)
        rows = len(output_of(*report).splitlines())
        yield Figure(
            f"seconds for a report on a binary with {workloads.MANY_SYMBOLS:,} symbols, {source}",
            [wall_seconds_of(*report) for _ in range(REPEATS * bench.rounds)],
            0.5,
            f"wall clock, {rows:,} lines",
        )


def _much_debug_data(bench: Bench) -> Figure:
    program = workloads.with_much_debug_data(bench.folder)
    annotate = [OPCTL, "annotate", "--session-dir", str(_record(bench, program)), "needle"]
    if "state * state" not in output_of(*annotate):
        raise RuntimeError("annotate did not show the function's source")
    return Figure(
        "peak RSS of annotating one function of a large debug build, in MB",
        [_summed_peak_rss(annotate) / 1e6 for _ in range(bench.rounds)],
        200,
        f"the file has {program.stat().st_size / 1e6:.0f} MB in {workloads.DEBUG_UNITS} units; "
        f"it takes {wall_seconds_of(*annotate):.2f} s",
    )


def _record(bench: Bench, program: Path, *options: str) -> Path:
    session_dir = bench.new_folder()
    output_of(OPCTL, "record", "--session-dir", session_dir, *options, "--", program)
    return session_dir


def _summed_peak_rss(command: list[str]) -> int:
    """The sum of the high-water marks of the command and its children."""
    peaks = {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for member in (process, *process.children(recursive=True)):
                    peaks[member.pid] = peak_rss(member.pid)
            time.sleep(0.002)
    return sum(peaks.values())
