"""Time and memory at a size, and at ten times that size. Neither may grow more than the work."""

import functools
import os
import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import crowd, workloads
from benchmarks.execs import Storm
from benchmarks.harness import OPCTL, Bench, Figure, output_of, own_cgroup, peak_rss, process_ns

FACTOR = 10


class _Cost(NamedTuple):
    cpu_seconds: float
    peak_rss: float


# Given 1 or FACTOR, it gives the cost of collecting, and the session directory.
_Collect = Callable[[int], tuple[_Cost, Path]]


def measure(bench: Bench) -> Iterator[Figure]:
    storm, skewed = Storm.build(bench.new_folder()), workloads.skewed(bench.folder)
    live = functools.partial(_live, bench)
    cases: dict[str, tuple[_Collect, list[str]]] = {
        "100,000 samples": (lambda n: live([skewed, 2 * n], frequency=50_000), ["-l"]),
        "5,000 stacks of CPython": (
            lambda n: live([*workloads.DEEP_PYTHON, n], frequency=5000, callgraph="dwarf"),
            ["--tree"],
        ),
        "2,000 execs, each recorded apart": (
            lambda n: live(storm.words(2000 * n), frequency=10_000, separate="process"),
            ["--by", "pid"],
        ),
        "25 CPUs and 1,000 processes, by replay": (
            functools.partial(_replayed, bench),
            ["--by", "app,image,address"],
        ),
    }
    for name, (collect, options) in cases.items():
        rounds = [(collect(1), collect(FACTOR)) for _ in range(bench.rounds)]
        yield from _figures(f"collecting {name}", [(few[0], many[0]) for few, many in rounds])
        reports = [(_report(few[1], options), _report(many[1], options)) for few, many in rounds]
        yield from _figures(f"`report {' '.join(options)}` on those", reports)


def _figures(name: str, pairs: list[tuple[_Cost, _Cost]]) -> Iterator[Figure]:
    for index, (kind, unit, scale) in enumerate((("CPU", "ms", 1e3), ("peak RSS", "MB", 1e-6))):
        few, many = (statistics.median(pair[n][index] for pair in pairs) * scale for n in (0, 1))
        yield Figure(
            f"growth of {kind} at {FACTOR} times the size, {name}",
            [large[index] / small[index] for small, large in pairs],
            FACTOR,
            f"from {few:.0f} to {many:.0f} {unit}",
        )


def _live(bench: Bench, command: list[object], **options: object) -> tuple[_Cost, Path]:
    with own_cgroup() as group, bench.daemon(cgroup=group.path, **options) as client:
        pid = client.status()["pid"]
        before = process_ns(pid)
        output_of(*group.around(list(map(str, command))))
        client.dump()
        return _Cost((process_ns(pid) - before) / 1e9, peak_rss(pid)), Path(client.session_dir)


def _replayed(bench: Bench, size: int) -> tuple[_Cost, Path]:
    run = crowd.replay(bench, 25 * size, 1000 * size, 10)
    return _Cost(run["cpu_seconds"], run["peak_rss"]), Path(run["session_dir"])


def _report(session_dir: Path, options: list[str]) -> _Cost:
    command = [OPCTL, "report", "--session-dir", str(session_dir), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as report:
        _, status, usage = os.wait4(report.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    return _Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
