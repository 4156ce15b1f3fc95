"""A million samples of the skewed workload, recorded once by each profiler."""

import contextlib
import functools
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import workloads
from benchmarks.harness import WORKLOAD_CPU, Bench, family, output_of, pinned

RATE_HZ = 50_000
SECONDS = 20


@dataclass
class Recordings:
    session_dir: Path
    perf_data: Path
    peak_pss: int
    final_pss: int


@functools.cache
def record(folder: Path) -> Recordings:
    bench = Bench(folder, 1)
    command = pinned(WORKLOAD_CPU, workloads.skewed(folder), SECONDS)
    readings = []
    with (
        bench.daemon(image=workloads.skewed(folder), frequency=RATE_HZ) as client,
        subprocess.Popen(command) as workload,
    ):
        pid = client.status()["pid"]
        while workload.poll() is None:
            # A child that has yet to exec shows the daemon's own memory a second time.
            with contextlib.suppress(psutil.Error):
                processes = {tuple(process.cmdline()): process for process in family(pid)}
                readings.append(sum(p.memory_full_info().pss for p in processes.values()))
            time.sleep(0.02)
    data = bench.new_folder() / "perf.data"
    output_of("perf", "record", "-N", "-e", "cpu-clock", "-F", RATE_HZ, "-o", data, "--", *command)
    return Recordings(Path(client.session_dir), data, max(readings), readings[-1])
