"""Compares a job's MPI ranks, from sums that each host can make by itself."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from opanalysis.aggregate import Frame
from opanalysis.summary.findings import Finding, annotation_of, name_of, percent, place_of
from opanalysis.summary.host import Host
from opanalysis.summary.sums import added, largest, sum_by_function, sum_by_label
from opcore.model.images import UNKNOWN_IMAGE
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


class RankEvidence(NamedTuple):
    """What the findings' words need of one host's ranks of a program. All are seconds.

    `work` is by function for all of them, and `busiest_work` for the `busiest` one. `mpi` is by
    caller. The rank `least_busy` had the least CPU time, which is `least_seconds`.
    """

    app: str
    work: dict[Frame, float]
    busiest: int
    busiest_work: dict[Frame, float]
    mpi: dict[Frame, float]
    least_busy: int
    least_seconds: float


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


def rank_evidence(host: Host, sums: RankSums) -> RankEvidence:
    costs = [c for c in host.costs if c.place.app == sums.app and c.place.rank is not None]
    work = [cost for cost in costs if cost.code.category not in host.waiting_categories]
    own = (cost for cost in work if cost.place.rank == sums.busiest)
    used = sum_by_label((cost.place.rank, cost.seconds) for cost in costs)
    return RankEvidence(
        sums.app,
        sum_by_function((cost.code.caller or cost.code.frame, cost.seconds) for cost in work),
        sums.busiest,
        sum_by_function((cost.code.caller or cost.code.frame, cost.seconds) for cost in own),
        sum_by_function((c.code.caller, c.seconds) for c in costs if c.code.category == "mpi"),
        *min(used.items(), key=lambda item: item[1]),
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


def describe(finding: Finding, sums: RankSums, hosts: Mapping[str, RankEvidence | None]) -> Finding:
    """Return one of the `savings` with its evidence and advice."""
    summed = {name: one for name, one in hosts.items() if one and one.app == sums.app}
    if finding.kind == "communication":
        return _communication(finding, sums, added(one.mpi for one in summed.values()))
    if finding.kind == "waiting":
        least = min(summed.values(), key=lambda one: one.least_seconds)
        return _sleeping_rank(finding, sums, least.least_busy)
    own = {name: one.busiest_work for name, one in summed.items() if one.busiest == sums.busiest}
    where = max(own, key=lambda name: sum(own[name].values()))
    work = added(one.work for one in summed.values())
    excess = {one: seconds - work.get(one, 0) / sums.size for one, seconds in own[where].items()}
    frame = largest(excess) or Frame(UNKNOWN_IMAGE)
    mean = sums.work / sums.size
    rank = f"rank {sums.busiest}" + (f" on {where}" if len(hosts) > 1 else "")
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


def _sleeping_rank(finding: Finding, sums: RankSums, rank: int) -> Finding:
    return finding._replace(
        text=f"Rank {rank} was asleep for {finding.seconds / sums.size:,.1f} s, while the others "
        "waited for it in MPI.",
        advice=f"Find what rank {rank} waits for. If it does the I/O for all, use MPI-IO or a "
        "local disk, or overlap the I/O with computing.",
        evidence={"rank": rank, "asleep_seconds": finding.seconds / sums.size},
        command=("report", "--by", "rank,category"),
    )


def _communication(finding: Finding, sums: RankSums, callers: dict[Frame, float]) -> Finding:
    caller = largest(callers)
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
