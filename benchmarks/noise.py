"""The pauses that the shipped config causes, and what they cost a job on a thousand nodes.

A fixed-work-quantum test on a pinned core times each pause. To give the daemon the work of a large
node, 128 copies of LAMMPS share another CPU, which is sampled at 128 times the shipped rate.
"""

import bisect
import contextlib
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import applications
from benchmarks.collectives import CORES, NODES, Interrupts, Noise, Trace, slowdown_percent
from benchmarks.harness import (
    COLLECTOR_CPU,
    SHIPPED,
    WORKLOAD_CPU,
    Bench,
    Cgroup,
    Figure,
    family,
    output_of,
    own_cgroup,
    pin_daemon,
    pinned,
)
from opcore.settings import Settings

WARM_UP_SECONDS, TRACE_SECONDS = 240, 120
# Longer interrupts are cut to this quantile, since in a virtual machine they are its host's doing.
KEPT_QUANTILE = 0.99
_TICK_RATES = 100, 250, 300, 1000
_TOLERANCE_US = 30


class Pause(NamedTuple):
    wall_us: float
    monotonic_us: float
    duration_us: float
    cause: str


def measure(bench: Bench) -> Iterator[Figure]:
    fwq = bench.folder / "fwq"
    output_of("cc", "-O2", "-o", fwq, Path(__file__).with_name("fwq.c"))
    with own_cgroup() as job, _daemon(bench, job) as cpu_stat:
        alone = _pauses(job.around(pinned(WORKLOAD_CPU, fwq, TRACE_SECONDS / 2, cpu_stat)))
    tick, samples = _interrupts(alone)
    for name, one in ("tick", tick), ("sample", samples):
        yield Figure(
            f"microseconds that a {name} takes from a busy core",
            [statistics.median(one.durations_us)],
            None,
            f"the median of {len(one.durations_us):,}, at {1e6 / one.period_us:.0f} Hz; "
            f"the quantile {KEPT_QUANTILE} is {max(one.durations_us)}",
        )
    daemon = _of_large_node(bench, fwq)
    durations = [duration / 1000 for _, duration in daemon.pauses]
    yield Figure(
        "milliseconds that the daemon takes from a pinned, busy core, at the most",
        [max(durations)],
        1,
        f"for {CORES} ranks; the median of {len(durations):,} is {statistics.median(durations):.2f}"
        f", and together they are {1e5 * sum(durations) / daemon.length_us:.2f}% of that core",
    )
    yield from _simulations(tick, samples, daemon)


def _simulations(tick: Interrupts, samples: Interrupts, daemon: Trace) -> Iterator[Figure]:
    cases = {
        "with a housekeeping core": Noise(tick, samples, None, is_aligned=True),
        "with a housekeeping core and no tick": Noise(None, samples, None, is_aligned=True),
        "with a housekeeping core, unaligned": Noise(tick, samples),
        "with a rank on every core": Noise(tick, samples, daemon, is_aligned=True),
        "with a rank on every core, unaligned": Noise(tick, samples, daemon),
    }
    for work_ms in 1, 10, 100:
        ticked = slowdown_percent(Noise(tick), 1000 * work_ms, TRACE_SECONDS)
        for name, noise in cases.items():
            base = ticked if noise.tick else 0
            whole = slowdown_percent(noise, 1000 * work_ms, TRACE_SECONDS)
            yield Figure(
                f"percent added to {NODES:,} nodes with a collective every {work_ms} ms, {name}",
                [100 * ((100 + whole) / (100 + base) - 1)],
                0.5 if work_ms == 10 and noise.is_aligned else None,
                f"simulated; the tick alone costs {base:.2f}",
            )


@contextlib.contextmanager
def _daemon(bench: Bench, job: Cgroup, **options: Any) -> Iterator[Path]:
    """Pin a daemon to the workload's CPU. Yield the file that has its CPU time."""
    options = SHIPPED | {"cgroup": job.path, "job_pattern": f"/({job.path.name})"} | options
    with own_cgroup() as own, bench.daemon(**options) as client:
        for process in family(pin_daemon(client, WORKLOAD_CPU)):
            with contextlib.suppress(ProcessLookupError):
                (own.path / "cgroup.procs").write_text(str(process.pid))
        yield own.path / "cpu.stat"
        if lost := client.status()["samples"]["lost"]:
            raise RuntimeError(f"{lost:,} samples were lost, which spared the daemon work")


def _pauses(command: list[str]) -> list[Pause]:
    rows = map(str.split, output_of(*command).splitlines())
    return [Pause(int(a) / 1000, int(b) / 1000, int(c) / 1000, cause) for a, b, c, cause in rows]


def _interrupts(pauses: list[Pause]) -> tuple[Interrupts, Interrupts]:
    """Tell the ticks and the samples from the other interrupts, by their periods."""
    pauses = [pause for pause in pauses if pause.cause == "interrupt"]
    span_us = pauses[-1].monotonic_us - pauses[0].monotonic_us
    at_rates = {rate: _in_phase(pauses, 1e6 / rate) for rate in _TICK_RATES}
    rate = max(rate for rate in at_rates if len(at_rates[rate]) > 0.8 * rate * span_us / 1e6)
    others = sorted(set(pauses) - set(at_rates[rate]))
    starts, period_us = [pause.monotonic_us for pause in others], 1e6 / SHIPPED["frequency"]

    def has_one_at(time_us: float) -> bool:
        first = bisect.bisect(starts, time_us - _TOLERANCE_US)
        return bisect.bisect(starts, time_us + _TOLERANCE_US) > first

    # An event on a cgroup stops while others run, so its phase drifts.
    samples = [
        pause
        for pause in others
        if all(has_one_at(pause.monotonic_us + n * period_us) for n in (-2, -1, 1, 2))
    ]
    return _trimmed(1e6 / rate, at_rates[rate]), _trimmed(period_us, samples)


def _in_phase(pauses: list[Pause], period_us: float) -> list[Pause]:
    """Return the pauses that begin at the commonest phase of this period."""
    bins = Counter(pause.monotonic_us % period_us // 10 for pause in pauses)
    phase_us = 10 * bins.most_common(1)[0][0] - _TOLERANCE_US / 2
    return [one for one in pauses if (one.monotonic_us - phase_us) % period_us < _TOLERANCE_US]


def _trimmed(period_us: float, pauses: list[Pause]) -> Interrupts:
    durations = sorted(round(pause.duration_us) for pause in pauses)
    longest = durations[int(KEPT_QUANTILE * len(durations))]
    return Interrupts(period_us, [min(duration, longest) for duration in durations])


def _of_large_node(bench: Bench, fwq: Path) -> Trace:
    cycle_us = Settings.parse(SHIPPED).flush_interval // 1000
    rate_hz = CORES * SHIPPED["frequency"]
    command, folder = applications.lammps(bench.new_folder(), 10**6)
    with (
        own_cgroup() as job,
        _daemon(bench, job, frequency=rate_hz, cpu=COLLECTOR_CPU) as cpu_stat,
        contextlib.ExitStack() as ranks,
    ):
        for rank in range(CORES):
            variables = f"PALS_RANKID={rank}", "OMPI_MCA_ess_singleton_isolated=1"
            line = pinned(COLLECTOR_CPU, "env", *variables, *command, "-log", "none")
            ranks.callback(ranks.enter_context(subprocess.Popen(job.around(line), cwd=folder)).kill)
        time.sleep(WARM_UP_SECONDS)
        began_us = time.time() * 1e6
        pauses = _pauses(pinned(WORKLOAD_CPU, fwq, TRACE_SECONDS, cpu_stat))
    length_us = TRACE_SECONDS * 10**6
    origin_us = began_us - began_us % cycle_us
    own = (pause for pause in pauses if pause.cause == "daemon")
    trace = [((pause.wall_us - origin_us) % length_us, pause.duration_us) for pause in own]
    return Trace(trace, length_us, cycle_us)
