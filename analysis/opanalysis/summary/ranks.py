"""Compares a job's MPI ranks, from sums that each host can make by itself."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opanalysis.aggregate import Frame
from opanalysis.summary.costs import Cost
from opanalysis.summary.findings import Finding, annotation_of, name_of, percent, place_of
from opanalysis.summary.host import Host
from opanalysis.summary.sums import largest, sum_by_label
from opcore.units import SECOND_NS

# The ranks of one launch start within this share of the busiest one's work.
_START_SPREAD = 0.1


class RankSums(NamedTuple):
    """Seconds of one program's ranks: outside MPI and thread runtimes (`work`), and within MPI.

    `first_start_ns` and `last_start_ns` bound the slices in which the ranks began.
    """

    app: str
    size: int
    work: float
    most_work: float
    busiest: int
    mpi: float
    least_mpi: float
    first_start_ns: int
    last_start_ns: int

    @property
    def waiting(self) -> float:
        """MPI also moves data, so only a rank's time beyond the least is surely waiting."""
        return max(self.mpi - self.size * self.least_mpi, 0)


def rank_sums(host: Host) -> RankSums | None:
    """Return the sums for the program that took most of the ranks' time on a host."""
    apps = host.sum_by(lambda cost: None if cost.place.rank is None else cost.place.app)
    if not apps:
        return None
    app, waits = max(apps, key=apps.__getitem__), host.waiting_categories
    in_mpi = waits - {"threading"} if host.seconds["mpi"] else set()

    def by_rank(is_wanted: Iterable[str], *, is_in: bool) -> dict[int, float]:
        return host.sum_by(
            lambda c: (
                c.place.rank
                if c.place.app == app and (c.code.category in is_wanted) == is_in
                else None
            )
        )

    work, mpi = by_rank(waits, is_in=False), by_rank(in_mpi, is_in=True)
    starts: dict[int, tuple[int, int]] = {}
    for place in {cost.place for cost in host.costs}:
        if place.app == app and place.rank is not None:
            when = place.start_ns, place.end_ns
            starts[place.rank] = min(starts.get(place.rank, when), when)
    busiest = max(starts, key=lambda rank: work.get(rank, 0))
    return RankSums(
        app,
        len(starts),
        sum(work.values()),
        work.get(busiest, 0),
        busiest,
        sum(mpi.values()),
        min(mpi.get(rank, 0) for rank in starts),
        min(starts.values())[1],
        max(starts.values())[0],
    )


def merged(of_hosts: list[RankSums]) -> RankSums | None:
    """Return the sums over all hosts, for the program that took most time, if it has ranks."""
    app = largest(sum_by_label((sums.app, sums.work + sums.mpi) for sums in of_hosts))
    parts = [sums for sums in of_hosts if sums.app == app]
    if sum(sums.size for sums in parts) < 2:
        return None
    return max(parts, key=lambda sums: sums.most_work)._replace(
        size=sum(sums.size for sums in parts),
        work=sum(sums.work for sums in parts),
        mpi=sum(sums.mpi for sums in parts),
        least_mpi=min(sums.least_mpi for sums in parts),
        first_start_ns=min(sums.first_start_ns for sums in parts),
        last_start_ns=max(sums.last_start_ns for sums in parts),
    )


def savings(sums: RankSums, idle: float, period: float) -> Iterator[Finding]:
    """Yield the findings without words. `idle` is time that uneven work may be the cause of."""
    # Ranks that began at other times are of several launches, which may have had other sizes.
    is_one_launch = (
        sums.last_start_ns - sums.first_start_ns <= _START_SPREAD * SECOND_NS * sums.most_work
    )
    if not is_one_launch:
        return
    # Sampling noise alone puts the highest of many equal ranks this far above their mean.
    variance = period * sums.work * sums.mpi / ((sums.work + sums.mpi) or 1) / sums.size
    noise = math.sqrt(2 * math.log(sums.size) * variance)
    excess = sums.size * (sums.most_work - noise) - sums.work
    excess = min(excess, sums.waiting + idle) if excess > sums.size * 2 * noise else 0
    yield Finding("rank-imbalance", excess)
    # A wait that no work explains is for a rank that sleeps, if the idle time is there for that.
    slept = (sums.waiting - excess) / (sums.size - 1)
    if 0 < slept <= 1.5 * idle:
        yield Finding("waiting", slept * sums.size)
    yield Finding("communication", sums.size * sums.least_mpi)


def describe(finding: Finding, sums: RankSums, hosts: list[Host]) -> Finding:
    """Return one of the `savings` with its evidence and advice."""
    if finding.kind == "communication":
        return _communication(finding, sums, hosts)
    if finding.kind == "waiting":
        return _sleeping_rank(finding, sums, hosts)
    excess: dict[Frame, float] = {}
    where = None
    for host in hosts:
        for cost in _costs_of(sums, [host]):
            if cost.code.category not in host.waiting_categories:
                frame, is_own = cost.code.caller or cost.code.frame, cost.place.rank == sums.busiest
                excess[frame] = excess.get(frame, 0) + cost.seconds * (is_own - 1 / sums.size)
                where = host.name if is_own else where
    frame = max(excess, key=excess.__getitem__)
    mean = sums.work / sums.size
    rank = f"rank {sums.busiest}" + (f" on {where}" if hosts[1:] else "")
    return finding._replace(
        text=f"The other ranks wait for {rank}, which has {sums.most_work / mean:.1f} times the "
        f"mean work of the {sums.size}. Most of its excess is in {name_of(frame)}.",
        advice=f"Move work in {name_of(frame)} from rank {sums.busiest} to the others: change the "
        "decomposition, or turn on the code's load balancing.",
        evidence={
            **place_of(frame),
            "rank": sums.busiest,
            "host": where,
            "ranks": sums.size,
            "max_work_seconds": sums.most_work,
            "mean_work_seconds": mean,
        },
        command=("report", "--imbalance", "rank"),
    )


def _sleeping_rank(finding: Finding, sums: RankSums, hosts: list[Host]) -> Finding:
    used = sum_by_label((cost.place.rank, cost.seconds) for cost in _costs_of(sums, hosts))
    rank = min(used, key=used.__getitem__)
    return finding._replace(
        text=f"Rank {rank} was asleep for {finding.seconds / sums.size:,.1f} s, while the others "
        "waited for it in MPI.",
        advice=f"Find what rank {rank} waits for. If it does the I/O for all, use MPI-IO or a "
        "local disk, or overlap the I/O with computing.",
        evidence={"rank": rank, "asleep_seconds": finding.seconds / sums.size},
        command=("report", "--by", "rank,category"),
    )


def _communication(finding: Finding, sums: RankSums, hosts: list[Host]) -> Finding:
    in_mpi = (cost for cost in _costs_of(sums, hosts) if cost.code.category == "mpi")
    caller = largest(sum_by_label((cost.code.caller, cost.seconds) for cost in in_mpi))
    where = f", mostly called by {name_of(caller)}" if caller else ""
    return finding._replace(
        text=f"Each of the {sums.size} ranks spent at least "
        f"{percent(finding.seconds, sums.work + sums.mpi)} of its time in MPI{where}. That is the "
        "cost of messages, or a wait for a load that moves from rank to rank.",
        advice="Send fewer and larger messages, and synchronise less often. Or give each rank more "
        f"work, as with `#SBATCH --ntasks={sums.size // 2}`.",
        evidence={**place_of(caller), "ranks": sums.size, "min_mpi_seconds": sums.least_mpi},
        command=annotation_of(caller) if caller else ("report", "--by", "rank,category"),
    )


def _costs_of(sums: RankSums, hosts: list[Host]) -> Iterator[Cost]:
    """Yield the costs of the ranks that were summed."""
    costs = (cost for host in hosts for cost in host.costs)
    return (cost for cost in costs if cost.place.app == sums.app and cost.place.rank is not None)
