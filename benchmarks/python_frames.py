"""Python's frames beside py-spy, on the same programs: how whole, how true, and at what cost."""

import contextlib
import functools
import json
import math
import re
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import opctl
from benchmarks import hpl
from benchmarks.callgraph import bpf_ns, timing_of_bpf
from benchmarks.harness import (
    OPCTL,
    SHIPPED,
    WORKLOAD_CPU,
    Bench,
    Figure,
    output_of,
    own_cgroup,
    pin_daemon,
    pinned,
    wait_for_tables,
)
from opcore.model.frames import UNKNOWN_SOURCE, SymbolicFunction
from opcore.model.stacks import WHOLE
from tests.support import pythons

PYTHON = pythons.SYSTEM_PYTHON
PY_SPY = str(Path(sys.executable).parent / "py-spy")
RATE_HZ, SECONDS, SHORT_SECONDS, SHORT_RUNS = 499, 10, 0.1, 50
# The slowdown is scaled from these. py-spy cannot keep up a higher rate.
FAST_HZ, PY_SPY_HZ, CYCLES_A_ROUND = 10_000, 500, 20
DEPTH = 30

_REPEAT = """
import sys, time
while time.process_time() < float(sys.argv[1]):
    step()
"""
_PURE = """
import fractions, json, textwrap
def step():
    sum(fractions.Fraction(1, number) for number in range(1, 100))
    textwrap.wrap(json.dumps(list(range(300)), indent=1), 20)
"""
_PROGRAMS = {
    "pure Python": _PURE,
    "NumPy": """
import numpy
matrix = numpy.random.rand(400, 400)
def step():
    numpy.linalg.solve(matrix @ matrix.T, numpy.sin(matrix)).sum()
    numpy.sort(numpy.fft.fft2(matrix).real, axis=None)
""",
    "pandas": """
import numpy, pandas
table = pandas.DataFrame({"key": numpy.arange(10**5) % 999, "value": numpy.random.rand(10**5)})
def step():
    means = table.groupby("key").agg({"value": ["mean", "std"]}).droplevel(0, axis=1)
    table.merge(means, on="key").head(2000).apply(lambda row: row.value - row["mean"], axis=1)
""",
    "PyTorch": """
import torch
torch.set_num_threads(1)
model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(64, 4, 128), 3)
optimiser, batch = torch.optim.Adam(model.parameters()), torch.rand(16, 8, 64)
def step():
    optimiser.zero_grad()
    model(batch).square().mean().backward()
    optimiser.step()
""",
}
# With <module>, it makes DEPTH frames of as many functions.
_DEEP = (
    "".join(f"def call_{level}():\n    call_{level + 1}()\n" for level in range(DEPTH - 2))
    + f"def call_{DEPTH - 2}():\n    for number in range(10**5):\n        number *= number\n"
    + "step = call_0\n"
)
# For each line of input, it prints the median time of some steps.
_PACED = """
import statistics, sys, time, timeit
for _ in sys.stdin:
    print(statistics.median(timeit.repeat(step, number=20, repeat=9)), flush=True)
"""


def measure(bench: Bench) -> Iterator[Figure]:
    folder = bench.new_folder()
    for name, program in _PROGRAMS.items():
        yield _whole_stacks(folder, name, _script(folder, program + _REPEAT))
    yield from _short_scripts(bench, _script(folder, _PURE + _REPEAT))
    yield _shares(bench, folder)
    system = next(one for one in pythons.installed() if one.path == PYTHON)
    for python in dict.fromkeys([system, *pythons.supported(False)]):
        yield _interrupt(bench, python.path, python.label, _script(folder, _DEEP + _REPEAT))
    yield _slowdown(bench, _script(folder, _PURE + _PACED))


def _script(folder: Path, text: str) -> Path:
    (folder / "program.py").write_text(text)
    return folder / "program.py"


def _count_whole(session_dir: str | Path) -> tuple[int, int, int]:
    """Return the samples with a whole Python stack, those that may have had one, and all.

    A whole native stack that passes through no call of the interpreter's loop has none.
    """
    profile, found = opctl.load(session_dir), Counter[str]()
    for stacks in filter(None, (series.histogram.stacks for series in profile.series)):
        for (root, frames), (samples, _) in stacks.counts().items():
            images = {code.image for code, _ in frames if isinstance(code, SymbolicFunction)}
            found["whole"] += samples * bool(images and UNKNOWN_SOURCE not in images)
            found["none"] += samples * (root == WHOLE and not images)
    return found["whole"], profile.total - found["none"], profile.total


def _record(folder: Path, rate_hz: int, *command: object) -> str:
    options = "--event", "cpu-clock", "--frequency", rate_hz, "--session-dir", folder / "data"
    return output_of(OPCTL, "record", *options, "--", *command)


def _py_spy(folder: Path, *command: object) -> tuple[Counter[str], str]:
    """Return its samples by stack, and what it and the program printed."""
    options = "--rate", RATE_HZ, "--format", "raw", "--output", folder / "spied"
    (folder / "spied").write_text("")
    line = list(map(str, (PY_SPY, "record", *options, "--", *command)))
    printed = subprocess.run(line, capture_output=True, text=True).stdout
    rows = (row.rpartition(" ") for row in (folder / "spied").read_text().splitlines())
    return Counter({stack: int(count) for stack, _, count in rows}), printed


def _whole_stacks(folder: Path, name: str, script: Path) -> Figure:
    command = pinned(WORKLOAD_CPU, PYTHON, script, SECONDS)
    _record(folder, RATE_HZ, *command)
    whole, in_python, total = _count_whole(folder / "data")
    spied = _py_spy(folder, PYTHON, script, SECONDS)[1]
    samples, errors = map(int, re.findall(r"(?:Samples|Errors): (\d+)", spied))
    return Figure(
        f"percent of samples in Python with a whole Python stack, for {name}",
        [100 * whole / in_python],
        99,
        f"{whole / total:.2%} of all {total:,}; py-spy read {samples / (samples + errors):.2%}",
        higher_is_better=True,
    )


def _short_scripts(bench: Bench, script: Path) -> Iterator[Figure]:
    command = [PYTHON, str(script), str(SHORT_SECONDS)]
    with (
        own_cgroup() as group,
        bench.daemon(cgroup=str(group.path), **SHIPPED | {"frequency": RATE_HZ}) as client,
    ):
        for _ in range(SHORT_RUNS):
            subprocess.run(group.around(command), check=True)
    counts = {"under the daemon": _count_whole(client.session_dir)}
    recordings, spied = [], 0
    for _ in range(SHORT_RUNS // 5):
        _record(script.parent, 1999, *command)
        recordings.append(_count_whole(script.parent / "data"))
        spied += _py_spy(script.parent, *command)[0].total()
    whole, in_python, total = map(sum, zip(*recordings, strict=True))
    counts["each under a `record` of its own"] = whole, in_python, total
    for how, (whole, in_python, total) in counts.items():
        yield Figure(
            f"the same for scripts that live {SHORT_SECONDS * 1000:.0f} ms, {how}",
            [100 * whole / in_python],
            90,
            f"{whole / total:.1%} of all {total:,}; py-spy, which must start them, took "
            f"{spied / (len(recordings) * SHORT_SECONDS * RATE_HZ):.0%} of its samples",
            higher_is_better=True,
        )


def _shares(bench: Bench, folder: Path) -> Figure:
    source = pythons.KINDS_SCRIPT.read_text().split("\n")
    marks = {"light": "        light()", "first": "# first line", "second": "# second line"}
    lines = {
        name: next(number for number, text in enumerate(source, 1) if mark in text)
        for name, mark in marks.items()
    }
    command = PYTHON, pythons.KINDS_SCRIPT, pythons.compile_library(folder), SECONDS, "shares"

    def worst(printed: str, samples: dict[str, int]) -> float:
        spent: dict[str, float] = json.loads(re.findall(r"\{.*\}", printed)[0])
        total, shares = (
            sum(samples.values()),
            {n: s / sum(spent.values()) for n, s in spent.items()},
        )
        return max(
            abs(samples[name] - total * share) / math.sqrt(total * share * (1 - share))
            for name, share in shares.items()
        )

    ours, theirs = [], []
    for _ in range(bench.rounds):
        printed = _record(folder, RATE_HZ, *command)
        rows = opctl.load(folder / "data").rows("line")
        by_line = {row["line"]: row["inclusive_samples"] for row in rows}
        found = {name: by_line[f"{pythons.KINDS_SCRIPT}:{line}"] for name, line in lines.items()}
        ours.append(worst(printed, found))
        stacks, printed = _py_spy(folder, *command)
        found = {
            name: sum(n for stack, n in stacks.items() if f"python_kinds.py:{line})" in stack)
            for name, line in lines.items()
        }
        theirs.append(worst(printed, found))
    return Figure(
        "largest error in the shares of a function and two lines, in standard deviations",
        ours,
        3,
        f"py-spy: {statistics.median(theirs):.1f}",
    )


def _interrupt(bench: Bench, python: str, label: str, script: Path) -> Figure:
    """The kernel's own time for the programs, with the unwinder and both outputs."""

    def microseconds(has_python: bool) -> float:
        with own_cgroup() as group, timing_of_bpf():
            options: dict[str, Any] = SHIPPED | {"frequency": 999, "python": has_python}
            with bench.daemon(cgroup=str(group.path), **options) as client:
                pid, readings = client.status()["pid"], []
                with subprocess.Popen(
                    group.around(pinned(WORKLOAD_CPU, python, script, 99))
                ) as job:
                    wait_for_tables(client, lambda: time.sleep(0.2))
                    for pause in (3, 0):
                        client.dump()
                        readings.append((bpf_ns(pid), client.status()["samples"]["stored"]))
                        time.sleep(pause)
                    job.kill()
        return float((readings[1][0] - readings[0][0]) / (readings[1][1] - readings[0][1]) / 1000)

    pairs = [(microseconds(True), microseconds(False)) for _ in range(bench.rounds)]
    return Figure(
        f"microseconds in the interrupt for {DEPTH} Python frames of {label}",
        [both - native for both, native in pairs],
        10,
        f"the native stack takes {statistics.median(native for _, native in pairs):.1f} more",
    )


class _Paced:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def pace(self) -> float:
        assert self._process.stdin
        assert self._process.stdout
        print(file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())


@contextlib.contextmanager
def _spying(pid: int, output: Path) -> Iterator[None]:
    options = "--rate", PY_SPY_HZ, "--format", "raw", "--output", output, "--pid", pid
    with subprocess.Popen(
        pinned(WORKLOAD_CPU, PY_SPY, "record", *options), stdout=subprocess.PIPE
    ) as spy:
        time.sleep(0.3)  # Its start is not counted.
        yield
        spy.send_signal(signal.SIGINT)
        spy.communicate()


def _slowdown(bench: Bench, script: Path) -> Figure:
    """As in `slowdown`, each profiler shares the program's CPU, and is scaled by its rate."""
    options = SHIPPED | {"frequency": FAST_HZ, "cpu": WORKLOAD_CPU}
    with (
        own_cgroup() as group,
        bench.daemon(cgroup=str(group.path), **options) as client,
        subprocess.Popen(
            group.around(pinned(WORKLOAD_CPU, PYTHON, script)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        paced = _Paced(process)
        wait_for_tables(client, paced.pace)
        client.stop()
        pin_daemon(client, WORKLOAD_CPU)
        conditions: dict[str, hpl.Condition] = {
            "opctl": functools.partial(hpl.started, client),
            "py-spy": functools.partial(_spying, process.pid, script.with_name("spied")),
        }
        rounds = [hpl.log_ratios(paced, conditions, CYCLES_A_ROUND) for _ in range(bench.rounds)]
    ours, theirs = (hpl.slowdown([r for one in rounds for r in one[name]]) for name in conditions)
    rate_hz = SHIPPED["frequency"]
    of_py_spy = theirs.mean * rate_hz / PY_SPY_HZ
    return Figure(
        "percent by which pure Python slows with the shipped config",
        [hpl.slowdown(one["opctl"]).mean * rate_hz / FAST_HZ for one in rounds],
        min(0.2, of_py_spy),
        f"scaled to {rate_hz} Hz from {ours} at {FAST_HZ} Hz; "
        f"py-spy comes to {of_py_spy:.2f}, from {theirs} at {PY_SPY_HZ} Hz",
    )
