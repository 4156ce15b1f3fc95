"""Half an hour of compilations, HPL, a JIT and clients that come and go, with DWARF stacks.

It times nothing, so the machine need not be quiet. It runs only when it is named.
"""

import contextlib
import itertools
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

import opctl
from benchmarks import hpl
from benchmarks.harness import OPCTL, Bench, Cgroup, Figure, output_of, own_cgroup
from opcore.locations import socket_candidates

SECONDS = 1800
RATE_HZ = 999

_PROGRAM = """
__attribute__((noinline)) long f{number}(long n) {{ return n < 2 ? n : f{number}(n - 1) * f{number}(n - 2) + 1; }}
int main(int argc, char **argv) {{ return f{number}(35 + argc) == 42; }}
"""  # noqa: E501
_SCRIPT = """
for (let n = 0; n < 40; n++) {
    const name = `f${process.pid}_${n}`;
    eval(`(function ${name}() { let s = 0; for (let i = 0; i < 2e7; i++) s ^= i * ${n}; return s })`)();
}"""  # noqa: E501


class _Reading(NamedTuple):
    rss: int
    descriptors: int
    threads: int
    imbalance: int


class _Load:
    """Each method is one round of a kind of work."""

    def __init__(self, bench: Bench, group: Cgroup, session_dir: str) -> None:
        self._folder, self._group, self._session_dir = bench.new_folder(), group, session_dir
        self._numbers = itertools.count()
        hpl.write_input(self._folder)

    def compile(self) -> None:
        """A new build under the name of the last."""
        program, source = self._folder / "program", _PROGRAM.format(number=next(self._numbers))
        output_of(*self._inside("cc", "-O1", "-x", "c", "-", "-o", program), input=source)
        output_of(*self._inside(program))

    def solve(self) -> None:
        with subprocess.Popen(self._inside(hpl.HPCC), cwd=self._folder) as solver:
            time.sleep(20)
            solver.terminate()

    def jit(self) -> None:
        command = self._inside("node", "--perf-basic-prof", "-e", _SCRIPT)
        with subprocess.Popen(command, cwd=self._folder) as node:
            node.wait()
        time.sleep(1)
        Path(f"/tmp/perf-{node.pid}.map").unlink(missing_ok=True)

    def ask(self) -> None:
        for command in (["status"], ["counters"], ["dump"], ["report", "--since", "1m"]):
            output_of(OPCTL, *command, "--session-dir", self._session_dir)
        with socket.socket(socket.AF_UNIX) as rude:
            rude.connect(next(socket_candidates(self._session_dir)))
            rude.send(b"\0")  # It leaves in the middle of a request.
        time.sleep(3)

    def _inside(self, *command: object) -> list[str]:
        return self._group.around(list(map(str, command)))


def measure(bench: Bench) -> Iterator[Figure]:
    with (
        own_cgroup() as group,
        bench.daemon(cgroup=group.path, frequency=RATE_HZ, callgraph="dwarf") as client,
    ):
        load = _Load(bench, group, client.session_dir)
        with _repeating(load.compile, load.solve, load.jit, load.ask) as rounds:
            readings = _watch(client)
        client.stop()
        samples = client.status()["samples"]
    builds, _, scripts, visits = rounds
    work = f"{builds:,} builds, {scripts:,} runs of node and {5 * visits:,} clients"
    quarter = len(readings) // 4
    # Descriptors and threads come and go with the work. A leak raises their floor.
    for name, values, summary, target in (
        ("median RSS in MB", [reading.rss / 1e6 for reading in readings], statistics.median, 2),
        ("fewest descriptors", [reading.descriptors for reading in readings], min, 0),
        ("fewest threads", [reading.threads for reading in readings], min, 0),
    ):
        quarters = [summary(values[n * quarter :][:quarter]) for n in range(4)]
        yield Figure(
            f"growth of the {name} from the second to the last quarter of {SECONDS // 60} minutes",
            [quarters[3] - quarters[1]],
            target,
            f"by quarter {', '.join(f'{value:.1f}' for value in quarters)}; peak {max(values):.1f}",
        )
    unstored = samples["received"] - samples["filtered"] - opctl.load(client.session_dir).total
    yield Figure(
        "samples that were unaccounted for at any reading, or kept and then missing from the store",
        [max(reading.imbalance for reading in readings) + abs(unstored)],
        0,
        f"{samples}, after {work}",
    )


@contextlib.contextmanager
def _repeating(*works: Callable[[], None]) -> Iterator[list[int]]:
    """Afterwards the list tells how often each ran."""
    rounds: list[int] = []
    done = threading.Event()

    def repeat(work: Callable[[], None]) -> int:
        count = 0
        while not done.is_set():
            work()
            count += 1
        return count

    with ThreadPoolExecutor(len(works)) as pool:
        results = pool.map(repeat, works)
        try:
            yield rounds
        finally:
            done.set()
        rounds += results


def _watch(client: opctl.Client) -> list[_Reading]:
    daemon, readings = psutil.Process(client.status()["pid"]), []
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        time.sleep(2)
        samples = client.status()["samples"]
        fates = sum(samples[fate] for fate in ("stored", "filtered", "dropped", "pending"))
        sizes = daemon.memory_info().rss, daemon.num_fds(), daemon.num_threads()
        readings.append(_Reading(*sizes, abs(samples["received"] - fates)))
    return readings
