"""The verdict on one host's part of a job. It is small, so that a job record can carry it."""

import json
import math
from typing import Any, NamedTuple

from opanalysis.category_rules import CATEGORIES
from opanalysis.summary import code, cores
from opanalysis.summary.findings import THRESHOLDS, Finding
from opanalysis.summary.host import Host
from opanalysis.summary.ranks import RankSums, rank_sums
from opanalysis.summary.threads import ThreadWaits

# A shorter job is mostly its own start.
MIN_ELAPSED_SECONDS = 1
_VERSION = 1


class NodeVerdict(NamedTuple):
    """Its `findings` have yet to pass their thresholds. Times are in core-seconds.

    `samples` are of all events. The Host has `sampled`, `in_use`, `idle_in_use` and `disturbed`.
    `spare` is the idle time of CPUs that share a core with a busy one.
    """

    samples: int
    seconds: dict[str, float]
    apps: dict[str, float]
    sampled: float
    in_use: float
    idle_in_use: float
    disturbed: float
    spare: float
    is_asleep: bool
    is_well_sampled: bool
    ranks: RankSums | None
    findings: list[Finding]
    notes: list[str]

    def encode(self) -> str:
        """Return the stored form, which has the findings' kinds and savings, but no words."""
        savings = [finding[:2] for finding in self.findings]
        apps = dict(sorted(self.apps.items(), key=lambda item: -item[1])[:3])
        seconds = [self.seconds[name] for name in CATEGORIES]
        fields = self._replace(apps=apps)._asdict() | {"seconds": seconds, "findings": savings}
        del fields["notes"]
        return json.dumps(_rounded([_VERSION, *fields.values()]), separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> "NodeVerdict | None":
        """Return None for one of another release, or one that is damaged. Archives are anyone's."""
        try:
            version, samples, seconds, apps, *times, asleep, judged, ranks, found = json.loads(text)
            sampled, in_use, idle_in_use, disturbed, spare = map(amount, times)
            verdict = cls(
                int(amount(samples)),
                dict(zip(CATEGORIES, map(amount, seconds), strict=True)),
                {app: amount(time) for app, time in apps.items()},
                *(sampled, in_use, idle_in_use, disturbed, spare),
                *(bool(asleep), bool(judged), None if ranks is None else _rank_sums(*ranks)),
                [Finding(kind, amount(saving)) for kind, saving in found if kind in THRESHOLDS],
                [],
            )
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            return None
        return verdict if version == _VERSION else None


def _rank_sums(app: Any, *numbers: Any) -> RankSums:
    size, work, most_work, busiest, mpi, least_mpi, first_ns, last_ns = map(amount, numbers)
    starts = int(first_ns), int(last_ns)
    return RankSums(str(app), int(size), work, most_work, int(busiest), mpi, least_mpi, *starts)


def amount(value: Any) -> float:
    """Return a stored number that must be finite and not negative. Raises ValueError."""
    if not 0 <= value < 1e19:
        raise ValueError(value)
    return float(value)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return round(value, 6) if isinstance(value, float) and math.isfinite(value) else value


def judge_host(host: Host, samples: int) -> NodeVerdict:
    """Apply the rules that need no other host. A cause keeps its symptoms from being looked for."""
    usage = host.usage
    notes: list[str] = []
    found: list[Finding | None] = [*code.findings(host)] if host.is_well_sampled else []
    is_asleep, spare = False, 0.0
    if usage and usage.elapsed >= MIN_ELAPSED_SECONDS:
        is_asleep = cores.is_asleep(host, usage)
        spare = cores.spare_siblings(host, usage) * usage.elapsed * (not is_asleep)
        crowding, sleep = cores.oversubscribed(host, usage), cores.waiting(host, usage)
        is_crowded = crowding is not None
        found += crowding, sleep, None if is_asleep else cores.idle_cores(host, usage)
        if host.is_well_sampled and not (is_crowded or is_asleep):
            waits = ThreadWaits(host, usage, sleep.seconds if sleep else 0)
            found += waits.findings()
            notes += filter(None, [waits.note])
        waited = usage.seconds("cpu_wait_ns")
        if not is_crowded and waited > max(0.1 * host.in_use, MIN_ELAPSED_SECONDS):
            notes.append(
                f"Its threads waited {waited:,.1f} s for CPUs that other processes held, or for "
                "its CPU quota. That counts as idle, and can hide other losses."
            )
    return NodeVerdict(
        samples,
        host.seconds,
        host.sum_by(lambda cost: cost.place.app),
        host.sampled,
        host.in_use,
        host.idle_in_use,
        host.disturbed,
        spare,
        is_asleep,
        host.is_well_sampled,
        rank_sums(host),
        list(filter(None, found)),
        notes,
    )
