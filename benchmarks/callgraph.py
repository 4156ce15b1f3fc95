"""What DWARF stacks cost, beside `perf record --call-graph dwarf`: CPU, disk and memory."""

import contextlib
import glob
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

import opctl
from benchmarks import workloads
from benchmarks.harness import (
    WORKLOAD_CPU,
    Bench,
    Cgroup,
    Figure,
    own_cgroup,
    perf_samples,
    pinned,
    process_ns,
    pss_while,
    size_of,
)
from opcollect.bpf.syscall import bpf, buffer

_ENABLE_RUN_TIME = 32
RATE_HZ = 5000
SECONDS, SHORT_SECONDS = 20, 1
_USES_LLVM = """
import ctypes, sys, time
llvm = ctypes.CDLL(sys.argv[1])
llvm.LLVMContextCreate.restype = ctypes.c_void_p
while time.process_time() < 15:
    llvm.LLVMContextDispose(ctypes.c_void_p(llvm.LLVMContextCreate()))
"""


class _Cost(NamedTuple):
    """Of each sample."""

    cpu_ns: float
    disk_bytes: float
    bpf_ns: float = 0


def measure(bench: Bench) -> Iterator[Figure]:
    programs: dict[str, list[object]] = {
        "2,000 functions": [workloads.skewed(bench.folder)],
        "CPython": [*workloads.DEEP_PYTHON],
    }
    for name, program in programs.items():
        pairs = [(_opctl(bench, program), _perf(bench, program)) for _ in range(bench.rounds)]
        ours, theirs = (
            _Cost(*map(statistics.median, zip(*side, strict=True)))
            for side in zip(*pairs, strict=True)
        )
        yield Figure(
            f"CPU for each further stack of {name}, in the kernel and out, as a share of perf's",
            [(mine.cpu_ns + mine.bpf_ns) / peer.cpu_ns for mine, peer in pairs],
            0.1,
            f"{ours.bpf_ns:.0f} ns in BPF and {ours.cpu_ns:.0f} ns in the daemon, against "
            f"{theirs.cpu_ns:.0f} ns for perf without its copy in the interrupt, at {RATE_HZ} Hz",
        )
        yield Figure(
            f"times less disk than perf for 100,000 stacks of {name}",
            [peer.disk_bytes / mine.disk_bytes for mine, peer in pairs],
            500,
            f"{ours.disk_bytes / 10:.3f} MB against {theirs.disk_bytes / 10:.0f} MB",
            higher_is_better=True,
        )
    yield _memory(bench)


def _options(group: Cgroup, rate_hz: int) -> dict[str, object]:
    """Without Python's frames, which perf does not read. `python_frames` has their cost."""
    return {"python": False, "cgroup": str(group.path), "callgraph": "dwarf", "frequency": rate_hz}


def _opctl(bench: Bench, program: list[object]) -> _Cost:
    """After a short run that has its tables built. A whole run follows, with its last flush."""
    with (
        own_cgroup() as group,
        timing_of_bpf(),
        bench.daemon(**_options(group, RATE_HZ)) as client,
    ):
        pid, readings = client.status()["pid"], []
        for seconds in (SHORT_SECONDS, SECONDS):
            subprocess.run(group.around(pinned(WORKLOAD_CPU, *program, seconds)), check=True)
            client.dump()
            readings.append((process_ns(pid), bpf_ns(pid), client.status()["samples"]["stored"]))
    (before, bpf_before, few), (after, bpf_after, many) = readings
    size = size_of(Path(client.session_dir, "samples"))
    further = many - few
    return _Cost((after - before) / further, size / many, (bpf_after - bpf_before) / further)


def timing_of_bpf() -> contextlib.AbstractContextManager[object]:
    """Have the kernel time all BPF programs, for as long as this descriptor is open."""
    return open(bpf(_ENABLE_RUN_TIME, buffer(bytes(4))), "rb", buffering=0)


def bpf_ns(pid: int) -> int:
    """Return how long a process's programs have run, with their tail calls and their output."""
    texts = (info.read_text() for info in Path(f"/proc/{pid}/fdinfo").iterdir())
    return sum(int(ns) for text in texts for ns in re.findall(r"run_time_ns:\s+(\d+)", text))


def _perf(bench: Bench, program: list[object]) -> _Cost:
    """The difference of two runs, so that perf's start is left out and its pass at exit is not."""
    data, readings = bench.new_folder() / "perf.data", []
    for seconds in (SHORT_SECONDS, SECONDS):
        record = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", RATE_HZ, "-o", data]
        record += ["-m", "8M", "--call-graph", "dwarf", "--"]
        with subprocess.Popen(
            [*map(str, record), *pinned(WORKLOAD_CPU, *program, seconds)]
        ) as perf:
            os.waitid(os.P_PID, perf.pid, os.WEXITED | os.WNOWAIT)
            spent = sum(psutil.Process(perf.pid).cpu_times()[:2])
        readings.append((spent, perf_samples(data), data.stat().st_size))
        data.unlink()
    (before, few, _), (after, many, size) = readings
    return _Cost((after - before) * 1e9 / (many - few), size / many)


def _memory(bench: Bench) -> Figure:
    library = Path(max(glob.glob("/usr/lib*/*/libLLVM*.so*"), key=os.path.getsize)).resolve()
    with own_cgroup() as group, bench.daemon(**_options(group, 1999)) as client:
        readings = pss_while(client, group.around([sys.executable, "-c", _USES_LLVM, str(library)]))
    profile = opctl.load(client.session_dir)
    whole = profile.coverage.counters["stacks_whole"] / profile.total
    return Figure(
        "peak PSS of daemon and inspector with libLLVM's stacks, in MB",
        [max(readings) / 1e6],
        100,
        f"{library.name} has {library.stat().st_size / 1e6:.0f} MB; {whole:.1%} of stacks whole; "
        f"{readings[-1] / 1e6:.0f} MB once the inspector has left",
    )
