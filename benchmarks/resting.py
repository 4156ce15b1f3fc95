"""The daemon's own CPU on an idle node, and while every CPU is busy."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Iterator

import opctl
from benchmarks import workloads
from benchmarks.harness import SHIPPED, Bench, Figure, daemon_ns, own_cgroup, pinned

# By then the program is identified, its inspector has left, and its file is there.
WARM_UP_SECONDS = 25
WINDOW_SECONDS = 20


def measure(bench: Bench) -> Iterator[Figure]:
    yield _idle(bench)
    yield _busy(bench)


def _idle(bench: Bench) -> Figure:
    """No stacks of the machine's own processes may be read, so it samples an empty cgroup."""
    with own_cgroup() as group, bench.daemon(cgroup=group.path, **SHIPPED) as client:
        percents = _percents(bench, client)
    detail = "with the shipped config, and no samples to store"
    return Figure("percent of a core that the daemon takes on an idle node", percents, 0.02, detail)


def _busy(bench: Bench) -> Figure:
    program, cpus = workloads.skewed(bench.folder), os.sched_getaffinity(0)
    with (
        own_cgroup() as group,
        bench.daemon(cgroup=group.path, **SHIPPED) as client,
        contextlib.ExitStack() as cleanup,
    ):
        for command in (group.around(pinned(cpu, program, 3600)) for cpu in cpus):
            cleanup.callback(cleanup.enter_context(subprocess.Popen(command)).kill)
        percents = _percents(bench, client)
        stored = client.status()["samples"]["stored"]
    return Figure(
        f"percent of a core that the daemon takes with the shipped config, {len(cpus)} CPUs busy",
        percents,
        0.1,
        f"{statistics.median(percents) * 100:.1f} ms in each flush interval; "
        f"{stored:,} samples were stored",
    )


def _percents(bench: Bench, client: opctl.Client) -> list[float]:
    pid, percents = client.status()["pid"], []
    time.sleep(WARM_UP_SECONDS)
    for _ in range(bench.rounds):
        before = daemon_ns(pid)
        time.sleep(WINDOW_SECONDS)
        percents.append(100 * (daemon_ns(pid) - before) / 1e9 / WINDOW_SECONDS)
    return percents
