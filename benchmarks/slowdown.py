"""How much slower HPL and LAMMPS run when profiled, beside a reader that only discards the ring.

Each reader shares HPL's CPU, as it does on a machine whose CPUs are all busy. At the default rate
the effect is below the noise. So it is measured at 10 kHz and scaled by the rate, since the cost
is that of each interrupt.
"""

import contextlib
import functools
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks import applications, hpl
from benchmarks.harness import (
    SHIPPED,
    WORKLOAD_CPU,
    Bench,
    Figure,
    own_cgroup,
    pin_daemon,
    pinned,
    wait_for_tables,
)
from benchmarks.workloads import compile_c
from opcore.settings import Settings

RATE_HZ = 10_000
CYCLES_A_ROUND = 80

# Samples one CPU, with the least that any profiler asks for, and reads nothing of it.
# Each byte on its input switches the event, and is echoed.
_DISCARDER = f"""
#include <linux/perf_event.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void) {{
    struct perf_event_attr wanted = {{
        .size = sizeof wanted, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = 1000000000 / {RATE_HZ}, .disabled = 1,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
    }};
    int event = syscall(SYS_perf_event_open, &wanted, -1, {WORKLOAD_CPU}, -1, 0);
    struct perf_event_mmap_page *ring =
        mmap(0, getpagesize() + (512 << 10), PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
    struct pollfd sources[] = {{{{0, POLLIN}}, {{event, POLLIN}}}};
    while (ring != MAP_FAILED && poll(sources, 2, -1) > 0) {{
        char is_on;
        ring->data_tail = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
        if (!sources[0].revents) continue;
        if (read(0, &is_on, 1) != 1) return 0;
        if (ioctl(event, is_on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0)) break;
        if (write(1, &is_on, 1) != 1) break;
    }}
    return 1;
}}"""


def measure(bench: Bench) -> Iterator[Figure]:
    yield from _of_hpl(bench)
    yield _of_lammps(bench)


def _of_lammps(bench: Bench) -> Figure:
    """Both CPUs are sampled and busy, so each rank waits for the other's pauses too."""
    command, folder = applications.lammps_on_two_ranks(bench.new_folder())
    with (
        own_cgroup() as group,
        bench.daemon(cgroup=str(group.path), **SHIPPED | {"frequency": RATE_HZ}) as client,
        subprocess.Popen(group.around(command), cwd=folder, stdout=subprocess.PIPE) as launcher,
    ):
        try:
            solver = hpl.Solver(launcher, re.compile(rb"(?m)^ +[1-9]\d* +([\d.]+) *$"))
            wait_for_tables(client, solver.pace)
            client.stop()
            conditions = {"stacks": functools.partial(hpl.started, client)}
            rounds = [
                hpl.log_ratios(solver, conditions, CYCLES_A_ROUND)["stacks"]
                for _ in range(bench.rounds)
            ]
        finally:
            launcher.terminate()
    pooled = hpl.slowdown([ratio for ratios in rounds for ratio in ratios])
    return Figure(
        "percent by which LAMMPS on two ranks slows with the shipped config",
        [hpl.slowdown(ratios).mean * SHIPPED["frequency"] / RATE_HZ for ratios in rounds],
        0.15,
        f"scaled to {SHIPPED['frequency']} Hz from {pooled} at {RATE_HZ} Hz",
    )


def _of_hpl(bench: Bench) -> Iterator[Figure]:
    folder = bench.new_folder()
    counting = {"event": "default", "count": "task-clock,page-faults"}
    shipped = SHIPPED | {"frequency": RATE_HZ, "cpu": WORKLOAD_CPU}
    with (
        own_cgroup() as group,
        hpl.solving(folder, group) as solver,
        bench.daemon(cgroup=str(group.path), **shipped) as walker,
        _discarder(folder) as discarding,
        bench.daemon(image=hpl.HPCC, frequency=RATE_HZ, cpu=WORKLOAD_CPU) as sampler,
        bench.daemon(image=hpl.HPCC, **counting) as counter,
    ):
        conditions = {"floor": discarding}
        wait_for_tables(walker, solver.pace)
        for name, client in (("stacks", walker), ("sampling", sampler), ("counting", counter)):
            client.stop()
            pin_daemon(client, WORKLOAD_CPU)
            conditions[name] = functools.partial(hpl.started, client)
        rounds = [hpl.log_ratios(solver, conditions, CYCLES_A_ROUND) for _ in range(bench.rounds)]
    each = [{name: hpl.slowdown(one[name]).mean for name in conditions} for one in rounds]
    pooled = {name: hpl.slowdown([r for one in rounds for r in one[name]]) for name in conditions}
    cycles = f"at 95% over {CYCLES_A_ROUND * bench.rounds} cycles"
    yield Figure(
        f"HPL's slowdown at {RATE_HZ} Hz, as a multiple of that under a reader that discards",
        [one["sampling"] / one["floor"] for one in each],
        1.1,
        f"{pooled['sampling']} against {pooled['floor']}, {cycles}",
    )
    scale = Settings().frequency / RATE_HZ
    yield Figure(
        "percent by which HPL slows at the default rate",
        [one["sampling"] * scale for one in each],
        0.2,
        f"scaled from the above; the reader that discards comes to "
        f"{pooled['floor'].mean * scale:.2f}",
    )
    yield Figure(
        "percent by which HPL slows with the shipped config, and so with stacks",
        [one["stacks"] * SHIPPED["frequency"] / RATE_HZ for one in each],
        0.15,
        f"scaled to {SHIPPED['frequency']} Hz from {pooled['stacks']} at {RATE_HZ} Hz, {cycles}",
    )
    yield Figure(
        "percent by which HPL slows in counting mode, at the least",
        [pooled["counting"].mean - pooled["counting"].error],
        0,
        f"{pooled['counting']}, {cycles}",
    )


@contextlib.contextmanager
def _discarder(folder: Path) -> Iterator[hpl.Condition]:
    command = pinned(WORKLOAD_CPU, compile_c(folder / "discarder", _DISCARDER))
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:

        def switch(state: bytes) -> None:
            assert reader.stdin
            assert reader.stdout
            reader.stdin.write(state)
            if reader.stdout.read(1) != state:
                raise RuntimeError("the reader that discards could not sample")

        @contextlib.contextmanager
        def discarding() -> Iterator[None]:
            switch(b"\1")
            yield
            switch(b"\0")

        yield discarding
