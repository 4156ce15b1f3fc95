"""HPL as an instrument: one process solves the same system over and over, and times each solve.

Conditions take turns in blocks of a few solves. A machine's speed drifts over seconds, so that
resolves differences that whole runs would hide.
"""

import contextlib
import math
import os
import random
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import opctl
from benchmarks.harness import WORKLOAD_CPU, Cgroup, pinned

HPCC = "/usr/bin/hpcc"
ORDER = 400
SOLVES_A_BLOCK = 5
EXAMPLE_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
_RESULT = re.compile(rb"^W[RC]\w+ .* (\S+)$", re.MULTILINE)
# HPL solves once for each combination of these settings, of which it takes 20 each.
_REPEATED = ("PFACTs", "NBMINs", "NDIVs", "RFACTs")

Condition = Callable[[], AbstractContextManager[object]]


class Slowdown(NamedTuple):
    """In percent. `error` is half the width of the 95% confidence interval."""

    mean: float
    error: float

    def __str__(self) -> str:
        return f"{self.mean:.2f}% +-{self.error:.2f}"


class Paced(Protocol):
    def pace(self) -> float:
        """Do a block of work, and return the time that a unit of it took."""


class Solver:
    """A program that prints the speed of each unit of its work, where `result` finds it."""

    def __init__(self, process: subprocess.Popen[bytes], result: re.Pattern[bytes]) -> None:
        assert process.stdout
        self._result = result
        self.pid = process.pid
        self._output = process.stdout.fileno()
        self._rest = b""

    def pace(self) -> float:
        """The median time of a block of solves that all begin after this call, in any unit."""
        os.set_blocking(self._output, False)
        with contextlib.suppress(BlockingIOError):
            while True:
                self._read()
        os.set_blocking(self._output, True)
        speeds: list[float] = []
        while len(speeds) <= SOLVES_A_BLOCK:
            speeds += self._read()
        return 1 / statistics.median(speeds[1 : SOLVES_A_BLOCK + 1])

    def _read(self) -> list[float]:
        if not (piece := os.read(self._output, 1 << 16)):
            raise RuntimeError("the solver has ended early")
        lines, _, self._rest = (self._rest + piece).rpartition(b"\n")
        return [float(speed) for speed in self._result.findall(lines)]


def write_input(folder: Path) -> None:
    """For one process, and more solves than any benchmark waits for."""
    lines = re.sub(r"(?m)^2( +[PQ]s)", r"1\1", EXAMPLE_INPUT.read_text()).splitlines()
    for number, line in enumerate(lines):
        value, name = line.split()[:2]
        if name == "Ns":
            lines[number] = f"{ORDER} Ns"
        elif name in _REPEATED:
            lines[number - 1 : number + 1] = "20 values", " ".join([value] * 20)
    (folder / "hpccinf.txt").write_text("\n".join(lines) + "\n")


@contextlib.contextmanager
def solving(folder: Path, group: Cgroup | None = None) -> Iterator[Solver]:
    write_input(folder)
    (folder / "hpccoutf.txt").symlink_to("/dev/stdout")
    command = pinned(WORKLOAD_CPU, HPCC)
    command = group.around(command) if group else command
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            solver = Solver(process, _RESULT)
            solver.pace()  # The other tests of hpcc come first.
            yield solver
        finally:
            process.terminate()


@contextlib.contextmanager
def started(client: opctl.Client) -> Iterator[None]:
    client.start()
    yield
    client.stop()


def log_ratios(
    solver: Paced, conditions: Mapping[str, Condition], cycles: int
) -> dict[str, list[float]]:
    """For each condition and cycle, its time over that of a block with no condition."""
    turns: list[tuple[str, Condition]] = [("", contextlib.nullcontext), *conditions.items()]
    ratios: dict[str, list[float]] = {name: [] for name in conditions}
    for _ in range(cycles):
        random.shuffle(turns)
        paces = {}
        for name, condition in turns:
            with condition():
                paces[name] = solver.pace()
        for name in conditions:
            ratios[name].append(math.log(paces[name] / paces[""]))
    return ratios


def slowdown(ratios: list[float]) -> Slowdown:
    """The median, since a neighbour's burst spoils whole blocks. Its bounds are ranks."""
    ordered = sorted(ratios)
    rank = max(round(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))) - 1, 0)
    low, middle, high = ordered[rank], statistics.median(ordered), ordered[-1 - rank]
    return Slowdown(100 * math.expm1(middle), 50 * (math.exp(high) - math.exp(low)))
