"""The collector's own CPU for each sample in mid-run, beside `perf record -z` and `-B`.

Each collector takes over five million samples in one run, which is timed in windows.
"""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

import psutil

import opctl
from benchmarks import workloads
from benchmarks.harness import (
    COLLECTOR_CPU,
    WORKLOAD_CPU,
    Bench,
    Figure,
    daemon_ns,
    perf_samples,
    pin_daemon,
    pinned,
    process_ns,
)

RATE_HZ = 50_000
WARM_UP_SECONDS = 3
# Twice the flush interval, so that a window holds its fair share of flushes.
WINDOW_SECONDS = 20
WINDOWS_A_ROUND = 2


def measure(bench: Bench) -> Iterator[Figure]:
    windows = WINDOWS_A_ROUND * bench.rounds
    ours, samples = _opctl_ns(bench, windows)
    for mode, target in (("-z", 0.3), ("-B", None)):
        theirs, peer_samples = _perf_ns(bench, windows, mode)
        yield Figure(
            f"daemon CPU per sample, as a share of perf record {mode}'s",
            [mine / peer for mine, peer in zip(ours, theirs, strict=True)],
            target,
            f"{statistics.median(ours):.0f} ns against {statistics.median(theirs):.0f} ns, in runs "
            f"of {samples:,} and {peer_samples:,} samples at {RATE_HZ} Hz",
        )


def _run_seconds(windows: int) -> int:
    return WARM_UP_SECONDS + windows * WINDOW_SECONDS + 1


def _shares(collector_ns: Callable[[], int], workload: int, windows: int) -> list[float]:
    """For each window, the collector's CPU time for each second of the workload's."""
    shares = []
    for _ in range(windows):
        spent, worked = collector_ns(), process_ns(workload)
        time.sleep(WINDOW_SECONDS)
        shares.append((collector_ns() - spent) / (process_ns(workload) - worked))
    return shares


def _opctl_ns(bench: Bench, windows: int) -> tuple[list[float], int]:
    program, seconds = workloads.skewed(bench.folder), _run_seconds(windows)
    # On the workload's CPU alone, so that cheap idle samples do not flatter the figure.
    with bench.daemon(image=program, frequency=RATE_HZ, cpu=WORKLOAD_CPU) as client:
        pid = pin_daemon(client, COLLECTOR_CPU)
        with subprocess.Popen(pinned(WORKLOAD_CPU, program, seconds)) as workload:
            time.sleep(WARM_UP_SECONDS)
            shares = _shares(lambda: daemon_ns(pid), workload.pid, windows)
    samples = opctl.load(client.session_dir).total
    return [share * seconds * 1e9 / samples for share in shares], samples


def _perf_ns(bench: Bench, windows: int, mode: str) -> tuple[list[float], int]:
    data, seconds = bench.new_folder() / "perf.data", _run_seconds(windows)
    record = ["perf", "record", "-q", mode, "-N", "-e", "cpu-clock", "-F", RATE_HZ, "-o", data]
    command = pinned(WORKLOAD_CPU, workloads.skewed(bench.folder), seconds)
    with subprocess.Popen(pinned(COLLECTOR_CPU, *record, "--", *command)) as perf:
        time.sleep(WARM_UP_SECONDS)
        (workload,) = psutil.Process(perf.pid).children()
        shares = _shares(lambda: process_ns(perf.pid), workload.pid, windows)
    samples = perf_samples(data)
    data.unlink()
    return [share * seconds * 1e9 / samples for share in shares], samples
