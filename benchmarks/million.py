"""A million samples of the skewed workload, recorded once by each profiler."""

import functools
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import WORKLOAD_CPU, Bench, output_of, pinned, pss_while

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
    with bench.daemon(image=workloads.skewed(folder), frequency=RATE_HZ) as client:
        readings = pss_while(client, command)
    data = bench.new_folder() / "perf.data"
    output_of("perf", "record", "-N", "-e", "cpu-clock", "-F", RATE_HZ, "-o", data, "--", *command)
    return Recordings(Path(client.session_dir), data, max(readings), readings[-1])
