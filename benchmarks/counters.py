"""A paced `counters` call beside a bare msgpack echo, and how soon counters attach."""

import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import msgpack

from benchmarks import workloads
from benchmarks.harness import (
    OPCTL,
    WORKLOAD_CPU,
    Bench,
    Figure,
    output_of,
    pinned,
    process_ns,
)

RATE_HZ = 100
CALLS = 300
ATTACHES = 40

_ECHO = """
import msgpack, socket
peer = socket.socket(fileno=0)
while data := peer.recv(65536):
    peer.sendall(msgpack.packb(msgpack.unpackb(data)))
"""
_FAULTS = """
#include <sys/mman.h>
int main(void) {
    for (int i = 0; i < 200000; i++) {
        char *page = mmap(0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *(volatile char *)page = 1;
        munmap(page, 4096);
    }
}"""


def measure(bench: Bench) -> Iterator[Figure]:
    yield from _beside_echo(bench, "sampling", {})
    yield from _beside_echo(bench, "counting", {"event": "default", "count": "task-clock,faults"})
    yield _attach_delay(bench)
    yield _beside_perf_stat(bench)


def _beside_echo(bench: Bench, mode: str, options: dict[str, str]) -> Iterator[Figure]:
    program = workloads.skewed(bench.folder)
    ours, theirs = socket.socketpair()
    with (
        bench.daemon(image=program, **options) as client,
        subprocess.Popen([sys.executable, "-c", _ECHO], stdin=theirs.fileno()) as echo,
        subprocess.Popen(pinned(WORKLOAD_CPU, program, 3600)) as workload,
        ours,
    ):
        try:
            theirs.close()
            while not (reply := client.counters(image=program))["rows"]:
                time.sleep(0.1)

            def call_echo() -> object:
                ours.sendall(msgpack.packb(reply))
                return msgpack.unpackb(ours.recv(65536))

            daemon = client.status()["pid"]
            rounds = [
                (
                    *_paced(lambda: client.counters(image=program), daemon),
                    *_paced(call_echo, echo.pid),
                )
                for _ in range(bench.rounds)
            ]
        finally:
            workload.kill()
    latency, cpu, echo_latency, echo_cpu = map(statistics.median, zip(*rounds, strict=True))
    yield Figure(
        f"latency of a counters call while {mode}, in echoes",
        [one[0] / one[2] for one in rounds],
        2,
        f"{latency * 1e6:.0f} us against {echo_latency * 1e6:.0f} us, at {RATE_HZ} Hz",
    )
    yield Figure(
        f"CPU of counters calls while {mode}, in echoes",
        [one[1] / one[3] for one in rounds],
        2,
        f"{cpu:.2%} of a core against {echo_cpu:.2%}, both ends, and all else that the daemon does",
    )


def _paced(call: Callable[[], object], server: int) -> tuple[float, float]:
    """The median latency, and the share of a core that client and server take together."""

    def cpu_seconds() -> float:
        return process_ns(server) / 1e9 + time.process_time()

    latencies = []
    cpu_before, start = cpu_seconds(), time.perf_counter()
    for number in range(CALLS):
        time.sleep(max(start + number / RATE_HZ - time.perf_counter(), 0))
        before = time.perf_counter()
        call()
        latencies.append(time.perf_counter() - before)
    return statistics.median(latencies), (cpu_seconds() - cpu_before) / (
        time.perf_counter() - start
    )


def _attach_delay(bench: Bench) -> Figure:
    program = workloads.skewed(bench.folder)
    delays = []
    with bench.daemon(image=program, event="default", count="task-clock") as client:
        for _ in range(ATTACHES):
            began = time.time()
            with subprocess.Popen([program, "0.107"]) as process:
                pass
            (row,) = client.counters(pid=process.pid)["rows"]
            delays.append(1e3 * (row["since"] - began))
    detail = (
        f"the worst of {ATTACHES}, from before the fork; median {statistics.median(delays):.0f}"
    )
    return Figure("milliseconds until counters are attached", [max(delays)], 50, detail)


def _beside_perf_stat(bench: Bench) -> Figure:
    program = workloads.compile_c(bench.folder / "faults", _FAULTS)
    counts = bench.folder / "perf-stat.csv"
    perf = "perf", "stat", "-x", ",", "-e", "page-faults", "-o", counts, "--", program
    differences = []
    for _ in range(bench.rounds):
        ours = json.loads(
            output_of(OPCTL, "stat", "--json", "--event", "page-faults", "--", program)
        )
        output_of(*perf)
        theirs = int(counts.read_text().splitlines()[-1].partition(",")[0])
        differences.append(100 * abs(ours["rows"][0]["value"] / theirs - 1))
    detail = f"{ours['rows'][0]['value']:,} page faults against {theirs:,}"
    return Figure("percent by which opctl stat differs from perf stat", differences, 1, detail)
