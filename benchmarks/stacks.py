"""Stacks of real applications: how many are whole, and the memory and disk that they take."""

import contextlib
import itertools
import os
import random
import re
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import psutil

import opctl
from benchmarks import applications
from benchmarks.applications import Application
from benchmarks.harness import (
    OPCTL,
    SHIPPED,
    Bench,
    Figure,
    family,
    output_of,
    own_cgroup,
    size_of,
    wall_seconds_of,
)
from benchmarks.workloads import TEST_WORKLOADS
from opcore.model.histogram import Histogram
from opcore.model.keys import Key
from opcore.model.series import Counts, SeriesKey
from opcore.model.stacks import Stacks
from opcore.settings import Settings
from opcore.store import owned
from opcore.store.entries import On
from opcore.store.job_record import JobRecord
from opcore.units import SECOND_NS
from opctld.flush.writer import SessionWriter
from opctld.jobs.meter import Measurement
from opctld.maintenance.scheduler import Maintenance
from opctld.maintenance.tiers import DAY_NS, HOUR_NS, MINUTE_NS
from opctld.resolve.images import Images

SECONDS = 30
RATE_HZ = 499
CPUS, DAYS = 128, 30
_ENTRIES = re.compile(r"\b(__libc_start_main|start_thread|_dl_start_user|_start)\b")


def measure(bench: Bench) -> Iterator[Figure]:
    new = bench.new_folder
    named = {
        "hpcc on OpenBLAS": applications.hpcc(new(), "OpenBLAS"),
        "hpcc on MKL": applications.hpcc(new(), "MKL"),
        "NumPy on OpenBLAS": applications.numpy(new(), "OpenBLAS", SECONDS),
        "NumPy on MKL": applications.numpy(new(), "MKL", SECONDS),
        "LAMMPS": applications.lammps(new(), SECONDS),
        "GROMACS": applications.gromacs(new(), SECONDS),
        "Fortran with 1 MB frames": applications.fortran(new(), SECONDS),
    }
    for name, application in named.items():
        yield _reach(bench, name, application)
    yield _memory(bench)
    yield from _month(bench)


def _run(*prefix: object, application: Application) -> None:
    output_of(*prefix, *application.command, cwd=application.folder)


def _record(bench: Bench, application: Application, rate_hz: int, event: str = "cpu-clock") -> Path:
    store = bench.new_folder()
    options = ["--event", event, "--frequency", rate_hz, "--slice", "1h"]
    options += "--callgraph", "dwarf"
    _run(OPCTL, "record", "--session-dir", store, *options, "--", application=application)
    return store


def _reach(bench: Bench, name: str, application: Application) -> Figure:
    """Count from a cold start, in which the tables are still being built."""
    profile = opctl.load(_record(bench, application, RATE_HZ))
    counters = profile.coverage.counters
    copied = opctl.load(_record(bench, application, RATE_HZ // 2, "cpu-clock:u"))
    data = bench.new_folder() / "perf.data"
    perf = "perf", "record", "-N", "-e", "cpu-clock", "-F", 49, "--call-graph", "dwarf", "-o", data
    _run(*perf, "--", application=application)
    script = output_of("perf", "script", "-i", data, "--no-inline", "-F", "tid,ip,sym")
    theirs = [bool(_ENTRIES.search(sample)) for sample in script.strip().split("\n\n")]
    return Figure(
        f"percent of the stacks of {name} that reach their thread's entry",
        [100 * counters["stacks_whole"] / profile.total],
        99,
        f"of {profile.total:,}; {counters['stacks_without_copy'] / profile.total:.1%} had no copy; "
        f"without BPF, {copied.coverage.counters['stacks_whole'] / copied.total:.1%}; "
        f"perf has {sum(theirs) / len(theirs):.1%} of {len(theirs):,}",
        higher_is_better=True,
    )


def _memory(bench: Bench) -> Figure:
    new, source = bench.new_folder, TEST_WORKLOADS / "languages"
    javascript = "for (let s = 0, t = Date.now(); Date.now() < t + 5000; ) s += Math.random()"
    ten = [
        applications.hpcc(new(), "OpenBLAS"),
        applications.numpy(new(), "MKL", 5),
        applications.lammps(new(), 5),
        applications.gromacs(new(), 5),
        *(
            applications.repeated(new(), 5, script)
            for script in (
                f"clang++ -O2 -c {source}/grid.cc",
                f"g++ -O2 -c {source}/grid.cc",
                f"rustc -O {source}/shapes.rs",
                "GOCACHE=$(mktemp -d -p $PWD) go build net/http",
                f"node -e '{javascript}'",
                "echo 'class A {}' > A.java; javac A.java",
            )
        ),
    ]
    readings = []
    with own_cgroup() as group, bench.daemon(cgroup=str(group.path), **SHIPPED) as client:
        pid = client.status()["pid"]
        for command, folder in ten:
            quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(group.around(command), cwd=folder, **quiet) as process:
                while process.poll() is None:
                    with contextlib.suppress(psutil.Error, OSError):
                        readings.append(_bytes_of(pid))
                    time.sleep(0.05)
            if process.returncode:
                raise RuntimeError(f"{command} has failed")
        client.dump()
        while psutil.Process(pid).children():
            time.sleep(1)
        at_rest = _bytes_of(pid)
    return Figure(
        "MB of memory after ten large applications, with the kernel's maps and rings",
        [at_rest / 1e6],
        100,
        f"{max(readings) / 1e6:.0f} MB at the peak, with inspectors at work",
    )


def _bytes_of(pid: int) -> int:
    """Return the PSS of a daemon and its inspectors, and all that the kernel holds for them."""
    total = 0
    for process in {tuple(one.cmdline()): one for one in family(pid)}.values():
        for region in process.memory_maps():
            is_kernels = region.path.endswith(("[perf_event]", "bpf-map"))
            total += region.size if is_kernels else region.pss
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        total += sum(map(int, re.findall(r"(?m)^memlock:\s+(\d+)", info.read_text())))
    return total


def record_minute(bench: Bench, application: Callable[[Path, float], Application]) -> Path:
    return _record(bench, application(bench.new_folder(), 60), 9999)


def _month(bench: Bench) -> Iterator[Figure]:
    """Store an hour of a job, and scale its size before and after its minutes are merged."""
    recordings = [record_minute(bench, one) for one in (applications.lammps, applications.gromacs)]
    for ranks in (CPUS, 1):
        hours = [_hour(bench.new_folder(), recording, ranks) for recording in recordings]
        months = [24 * (minutes + (DAYS - 1) * merged) / 1e9 for minutes, merged, _ in hours]
        yield Figure(
            f"GB for {DAYS} days of {CPUS} busy CPUs in {ranks} ranks, with the shipped config",
            [sum(months) / len(months)],
            1,
            f"the mean of {months[0]:.2f} for LAMMPS and {months[1]:.2f} for GROMACS. "
            f"The summary of an hour takes {hours[0][2]:.1f} s and {hours[1][2]:.1f} s",
        )


def _hour(store: Path, recording: Path, ranks: int) -> tuple[int, int, float]:
    """Return an hour's bytes on the next hour and on the next day, and its summary's seconds."""
    start_ns, sizes, seconds = write_hour(store, recording, ranks), [], []
    with owned.own(str(store)) as root:
        maintenance = Maintenance(root, SessionWriter(root), Images(root), list)
        for age_ns in (2 * HOUR_NS, 2 * DAY_NS):
            for _ in maintenance.run(Settings(), start_ns + age_ns):
                pass
            sizes.append(size_of(store / "samples"))
            seconds.append(wall_seconds_of(OPCTL, "summary", "--session-dir", store, "--job", 1))
    return sizes[0], sizes[1], seconds[0]


def write_hour(store: Path, recording: Path, ranks: int) -> int:
    """Store an hour of job 1, with samples drawn from a recording. Return when it began."""
    recorded: Counter[Any] = Counter()
    for series in opctl.load(recording).series:
        for stack, (samples, _) in (series.histogram.stacks or Stacks()).counts().items():
            recorded[stack] += samples
    stacks, bounds = list(recorded), list(itertools.accumulate(recorded.values()))
    rng, rate_hz = random.Random(0), SHIPPED["frequency"]
    period_ns = SECOND_NS // rate_hz
    start_ns = time.time_ns() // DAY_NS * DAY_NS - 3 * DAY_NS

    def draw() -> dict[Any, Histogram]:
        histograms: dict[Any, Histogram] = {}
        by_image = defaultdict(list)
        numbers = rng.choices(
            range(len(stacks)), cum_weights=bounds, k=60 * rate_hz * CPUS // ranks
        )
        for number, samples in Counter(numbers).items():
            root, frames = stacks[number]
            by_image[frames[-1][0]].append((frames, samples, samples * period_ns, root))
        for image, rows in by_image.items():
            histograms[image] = Histogram((frames[-1][1], n, ns) for frames, n, ns, _ in rows)
            histograms[image].stacks = tree = Stacks()
            for row in rows:
                tree.add_stack(*row)
        return histograms

    pool = [draw() for _ in range(60 + ranks)]  # No rank gets a draw twice, and no minute does.
    minute = 0
    clock = SimpleNamespace(time_ns=lambda: start_ns + minute * MINUTE_NS)
    with mock.patch("opctld.flush.writer.time", clock), owned.own(str(store)) as root:
        writer = SessionWriter(root)
        writer.note(On(host="node", events=[{"name": "cpu-clock", "frequency": rate_hz}]))
        for minute in range(60):
            counts: Counts = {}
            for rank in range(ranks):
                key = Key("cpu-clock", "/app", "/job", job="1", rank=rank)
                for image, histogram in pool[(minute + rank) % len(pool)].items():
                    slice_ns = start_ns + minute * MINUTE_NS
                    counts[SeriesKey(os.getuid(), image, slice_ns, MINUTE_NS, key)] = histogram
            writer.commit(counts, {"stored": sum(one.samples for one in counts.values())})
        minute = 60
        record = JobRecord(job="1", host="node", start_ns=start_ns, end_ns=start_ns + HOUR_NS)
        record = record.replace(owner=os.getuid(), cpus=list(range(CPUS)), is_running=False)
        writer.job_records.note([Measurement(record, Counter())])
        writer.commit({}, {})
    shutil.copytree(recording / "images", store / "images", dirs_exist_ok=True)
    return start_ns
