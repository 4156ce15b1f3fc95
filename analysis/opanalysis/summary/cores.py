"""The findings that a job's record alone can support: too many CPUs, too few, and sleep."""

import math

from opanalysis.summary.findings import Finding, percent
from opanalysis.summary.host import Host
from opanalysis.summary.usage import Usage
from opcore.text import several

# From this share of their time on a CPU, threads that outnumber their CPUs wait too much for one.
_CROWDED = 0.3
# Beyond this, that is worth knowing even if little time is lost to it.
_VERY_CROWDED = 0.75
# A slice is serial if the cores that it kept busy are this close to one.
_SERIAL_SLACK = 0.05
_ASLEEP_SHARE = 0.05
# An MPI launcher alone sleeps for up to this long.
_MIN_ASLEEP_SECONDS = 0.9


def is_asleep(host: Host, usage: Usage) -> bool:
    """Whether the job did next to nothing here."""
    return host.used + usage.seconds("cpu_wait_ns") < _ASLEEP_SHARE * usage.elapsed


def spare_siblings(host: Host, usage: Usage) -> int:
    """Return how many idle CPUs share a core with a busy one. No other job could have those."""
    return min(host.cores_needed * usage.threads_a_core, usage.cpus) - host.cores_needed


def idle_cores(host: Host, usage: Usage) -> Finding | None:
    needed = host.cores_needed
    unused = usage.cpus - needed - spare_siblings(host, usage)
    if not unused:
        return None
    ranks = host.ranks or (needed if host.seconds["mpi"] > 0.01 * host.used else 1)
    ranks = min(ranks, needed)
    tasks = "--ntasks=1" if ranks == 1 else f"--ntasks-per-node={ranks}"
    request = f"#SBATCH {tasks} --cpus-per-task={math.ceil(needed / ranks)}"
    return Finding(
        "idle-cores",
        unused * usage.elapsed,
        f"It had {usage.cpus} CPUs, and never kept more than {needed} busy.",
        f"Ask for what it uses, with `{request}`, and for memory with --mem. "
        "Or start more threads or ranks.",
        {"cpus": usage.cpus, "cpus_needed": needed, "sbatch": request},
        ("report", "--by", "time"),
    )


def _idle_in_serial_slices(host: Host) -> float:
    """Return the core-seconds that went unused in the time slices that kept one core busy."""
    return sum(
        cost.seconds * max(host.cores_needed / cores - 1, 0)
        for cost in host.timeline
        if abs((cores := host.busy_cores[cost.place.start_ns]) - 1) < _SERIAL_SLACK
    )


def oversubscribed(host: Host, usage: Usage) -> Finding | None:
    crowded = {level: share for level, share in usage.levels.items() if level[0] > level[1]}
    waited = usage.seconds("cpu_wait_ns")
    ratio = waited / (usage.seconds("thread_cpu_ns") or math.inf)
    if sum(crowded.values()) < _CROWDED or ratio < _CROWDED:
        return None
    threads, cpus = max(crowded, key=crowded.__getitem__)
    # Threads that share a CPU spin for one that is not running, or pay for switching to it.
    lost = host.seconds["mpi"] + host.seconds["threading"]
    asleep = min(usage.asleep, max(usage.elapsed - host.used / cpus, 0))
    if lost > 0.05 * host.used:  # Then they also sleep at barriers, with CPUs left idle.
        lost += host.seconds["kernel"]
        asleep = min(asleep, usage.levels.get((0, 0), 0) * usage.elapsed)
    idle = max(host.in_use - host.used - host.cores_needed * asleep, 0)
    if cpus == usage.cpus:  # Otherwise one busy core is the sign of their binding.
        idle = max(idle - _idle_in_serial_slices(host), 0)
    # Threads that share a CPU also sleep for each other, where they would have run side by side.
    lost += min(idle, waited * (2 if cpus < usage.cpus else 1))
    is_cheap = lost < 0.1 * host.in_use
    if is_cheap and ratio < _VERY_CROWDED:
        return None
    shared = f"{cpus} of its {usage.cpus} CPUs" if cpus < usage.cpus else several(cpus, "CPU")
    text = (
        f"{threads} busy threads shared {shared}, and spent "
        f"{percent(ratio, 1 + ratio)} of their time waiting for one."
    )
    ranks = max(host.ranks, 1)
    if cpus < usage.cpus:
        advice = "Its threads are bound to too few CPUs: check taskset and OMP_PLACES."
        if host.ranks:
            advice += (
                f" Give each rank more, with `srun --cpus-per-task={max(usage.cpus // ranks, 1)}` "
                "or `mpirun --bind-to none`."
            )
    elif ranks > cpus or (not host.ranks and host.seconds["mpi"] > host.seconds["threading"]):
        advice = (
            f"Start at most {cpus} ranks here, with one thread each, or ask for more CPUs with "
            f"`#SBATCH --ntasks-per-node={threads}`."
        )
    else:
        advice = (
            f"Start fewer, as with `export OMP_NUM_THREADS={cpus // ranks}`, which OpenBLAS and "
            f"MKL follow too; or ask for `#SBATCH --cpus-per-task={math.ceil(threads / ranks)}`."
        )
    return Finding(
        "oversubscribed",
        lost,
        text + " That cost little here, but gained nothing." * is_cheap,
        advice,
        {"threads": threads, "cpus": cpus, "cpu_wait_seconds": waited},
        ("report", "--by", "category,symbol"),
    )


def waiting(host: Host, usage: Usage) -> Finding | None:
    if is_asleep(host, usage):
        share, seconds = 1 - host.used / usage.elapsed, usage.cpus * usage.elapsed - host.used
    else:
        seconds = min(host.cores_needed * usage.asleep, host.idle_in_use)
        share = seconds / host.in_use
    if share * usage.elapsed < _MIN_ASLEEP_SECONDS:
        return None
    moved = usage.totals["read_bytes"] + usage.totals["write_bytes"]
    cause = "Find what it waits for: a sleep, a file system, the network, a GPU or another program."
    if moved > 10**6 * usage.elapsed:
        cause = (
            f"It read and wrote {moved / 10**6:,.0f} MB, so look at its files first: use a local "
            "disk, or overlap the I/O with computing."
        )
    return Finding(
        "waiting",
        seconds,
        f"Even its busiest thread was asleep for {percent(share, 1)} of the time.",
        f"{cause} Move a wait that must stay into a job with one CPU.",
        {"asleep_seconds": share * usage.elapsed, "io_bytes": moved},
        ("report", "--by", "time") if host.samples else ("summary", "--json"),
    )
