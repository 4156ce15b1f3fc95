"""The collector's own CPU for each sample in the steady state, beside `perf record -z`."""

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
    family,
    perf_samples,
    pinned,
    schedstat_ns,
)

RATE_HZ = 50_000
WARM_UP_SECONDS = 3
# Twice the flush interval, so that the window holds its fair share of flushes.
WINDOW_SECONDS = 20
RUN_SECONDS = WARM_UP_SECONDS + WINDOW_SECONDS + 1


def measure(bench: Bench) -> Iterator[Figure]:
    pairs = [(_opctl_ns(bench), _perf_ns(bench)) for _ in range(bench.rounds)]
    ours, theirs = (statistics.median(column) for column in zip(*pairs, strict=True))
    yield Figure(
        "daemon CPU per sample, as a share of perf record -z's",
        [mine / peer for mine, peer in pairs],
        0.7,
        f"{ours:.0f} ns against {theirs:.0f} ns, at {RATE_HZ} Hz over {WINDOW_SECONDS} s",
    )


def _share_in_window(collectors: Callable[[], list[int]], workload: int) -> float:
    """The collector's CPU time for each second of the workload's."""

    def clocks() -> tuple[dict[str, int], int]:
        threads = {task: ns for pid in collectors() for task, ns in schedstat_ns(pid).items()}
        return threads, sum(schedstat_ns(workload).values())

    before, worked_before = clocks()
    time.sleep(WINDOW_SECONDS)
    after, worked_after = clocks()
    spent = sum(ns - before.get(task, 0) for task, ns in after.items())
    return spent / (worked_after - worked_before)


def _opctl_ns(bench: Bench) -> float:
    program = workloads.skewed(bench.folder)
    # On the workload's CPU alone, so that cheap idle samples do not flatter the figure.
    with bench.daemon(image=program, frequency=RATE_HZ, cpu=WORKLOAD_CPU) as client:
        daemon = psutil.Process(client.status()["pid"])
        for thread in daemon.threads():
            psutil.Process(thread.id).cpu_affinity([COLLECTOR_CPU])
        with subprocess.Popen(pinned(WORKLOAD_CPU, program, RUN_SECONDS)) as workload:
            time.sleep(WARM_UP_SECONDS)
            share = _share_in_window(lambda: [p.pid for p in family(daemon.pid)], workload.pid)
    return share * RUN_SECONDS * 1e9 / opctl.load(client.session_dir).total


def _perf_ns(bench: Bench) -> float:
    data = bench.new_folder() / "perf.data"
    record = ["perf", "record", "-q", "-z", "-N", "-e", "cpu-clock", "-F", RATE_HZ, "-o", data]
    command = pinned(WORKLOAD_CPU, workloads.skewed(bench.folder), RUN_SECONDS)
    with subprocess.Popen(pinned(COLLECTOR_CPU, *record, "--", *command)) as perf:
        time.sleep(WARM_UP_SECONDS)
        (workload,) = psutil.Process(perf.pid).children()
        share = _share_in_window(lambda: [perf.pid], workload.pid)
    return share * RUN_SECONDS * 1e9 / perf_samples(data)
