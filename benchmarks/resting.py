"""The daemon's own CPU at the default rate, while every CPU is busy."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Iterator

from benchmarks import workloads
from benchmarks.harness import Bench, Figure, daemon_ns, pinned

# By then the program is identified, its inspector has left, and its file is there.
WARM_UP_SECONDS = 15
WINDOW_SECONDS = 20


def measure(bench: Bench) -> Iterator[Figure]:
    program, cpus = workloads.skewed(bench.folder), os.sched_getaffinity(0)
    percents = []
    with bench.daemon(image=program) as client, contextlib.ExitStack() as cleanup:
        for cpu in cpus:
            workload = cleanup.enter_context(subprocess.Popen(pinned(cpu, program, 3600)))
            cleanup.callback(workload.kill)
        pid = client.status()["pid"]
        time.sleep(WARM_UP_SECONDS)
        for _ in range(bench.rounds):
            before = daemon_ns(pid)
            time.sleep(WINDOW_SECONDS)
            percents.append(100 * (daemon_ns(pid) - before) / 1e9 / WINDOW_SECONDS)
        stored = client.status()["samples"]["stored"]
    yield Figure(
        f"percent of a core that the daemon takes at the default rate, with {len(cpus)} CPUs busy",
        percents,
        0.1,
        f"{statistics.median(percents) * 100:.1f} ms in each flush interval; "
        f"{stored:,} samples were stored",
    )
