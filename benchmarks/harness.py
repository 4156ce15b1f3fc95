"""What the benchmarks share: scratch space, daemons, clocks, and the form of a result."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import opctl

OPCTL = str(Path(sys.executable).parent / "opctl")
SHIPPED = tomllib.loads((Path(__file__).parent.parent / "etc/opctl.toml").read_text())
# The workload has a CPU to itself, and the collector runs on another.
COLLECTOR_CPU, WORKLOAD_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


@dataclass
class Figure:
    name: str
    values: Sequence[float]
    target: float | None
    detail: str
    higher_is_better: bool = False

    def __str__(self) -> str:
        median = statistics.median(self.values)
        spread = f" ({min(self.values):.4g} to {max(self.values):.4g})" if self.values[1:] else ""
        verdict, goal = "", ""
        if self.target is not None:
            is_met = median >= self.target if self.higher_is_better else median <= self.target
            verdict = "met" if is_met else "MISSED"
            goal = f", target at {'least' if self.higher_is_better else 'most'} {self.target:.4g}"
        return f"{verdict:6} {self.name}: {median:.4g}{spread}{goal}\n       {self.detail}"


@dataclass
class Bench:
    folder: Path
    rounds: int

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    @contextlib.contextmanager
    def daemon(self, **options: Any) -> Iterator[opctl.Client]:
        """A daemon on cpu-clock, which perf can match on any machine."""
        with opctl.Client(self.new_folder()) as client:
            client.start(**{"event": "cpu-clock", **options})
            try:
                yield client
            finally:
                client.shutdown()


@dataclass
class Cgroup:
    path: Path

    def around(self, command: list[str]) -> list[str]:
        return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(self.path), *command]


@contextlib.contextmanager
def own_cgroup() -> Iterator[Cgroup]:
    """So that nobody else's stacks are copied."""
    mounts = psutil.disk_partitions(all=True)
    root = next(mount.mountpoint for mount in mounts if mount.fstype == "cgroup2")
    path = Path(tempfile.mkdtemp(prefix="opctl-bench-", dir=root))
    try:
        yield Cgroup(path)
    finally:
        while (path / "cgroup.procs").read_text():  # Open MPI's daemon outlives its program.
            time.sleep(0.1)
        path.rmdir()


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def pss_while(client: opctl.Client, command: list[str]) -> list[int]:
    """The memory of the daemon and its inspectors, every 20 ms while the command runs."""
    pid, readings = client.status()["pid"], []
    with subprocess.Popen(command) as workload:
        while workload.poll() is None:
            # A child that has yet to exec shows the daemon's own memory a second time.
            with contextlib.suppress(psutil.Error):
                processes = {tuple(process.cmdline()): process for process in family(pid)}
                readings.append(sum(p.memory_full_info().pss for p in processes.values()))
            time.sleep(0.02)
    return readings


def wait_for_tables(client: opctl.Client, work: Callable[[], object]) -> None:
    """Have some work done until the kernel has walked a good many stacks alone."""
    deadline = time.monotonic() + 60
    while client.status()["reasons"].get("stacks_without_copy", 0) < 1000:
        if time.monotonic() > deadline:
            raise RuntimeError("the kernel walks no stacks: has it refused BPF?")
        work()


def output_of(*command: object, **options: Any) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, check=True, capture_output=True, text=True, **options)
    return str(result.stdout)


def pinned(cpu: int, *command: object) -> list[str]:
    return ["taskset", "-c", str(cpu), *map(str, command)]


def family(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children()]


def pin_daemon(client: opctl.Client, cpu: int) -> int:
    """Returns its pid."""
    pid = int(client.status()["pid"])
    for thread in psutil.Process(pid).threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {cpu})
    return pid


def process_ns(pid: int) -> int:
    """The CPU time of a process, with its threads that have ended."""
    return time.clock_gettime_ns(~pid << 3 | 2)  # What clock_getcpuclockid(3) gives.


def daemon_ns(pid: int) -> int:
    """With its inspectors. The kernel rounds those that have been reaped to its ticks."""
    reaped = psutil.Process(pid).cpu_times()[2:4]
    return round(sum(reaped) * 1e9) + sum(process_ns(process.pid) for process in family(pid))


def peak_rss(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def cpu_seconds_of(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall_seconds_of(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def wall_seconds_of(*command: object) -> float:
    words = list(map(str, command))
    start = time.perf_counter()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def perf_samples(data: Path) -> int:
    stats = output_of("perf", "report", "--stats", "-i", data)
    return next(int(line.split()[2]) for line in stats.splitlines() if "SAMPLE events" in line)
