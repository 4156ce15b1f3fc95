"""Adds up the verdicts on a job's hosts, so that each core-second is counted once."""

from collections.abc import Mapping
from typing import Any

from opanalysis.category_rules import CATEGORIES
from opanalysis.load.job_records import cpu_count, elapsed_ns, runs_of
from opanalysis.summary import ranks
from opanalysis.summary.findings import THRESHOLDS, Finding
from opanalysis.summary.node import NodeVerdict
from opanalysis.summary.sums import largest, sum_by_label
from opcore.store.job_record import JobRecord
from opcore.units import SECOND_NS

USEFUL = ("application", "math")
# These explain idle time and spinning, which is wasted with or without a finding.
_OF_WAITING = ("serial-phase", "thread-imbalance", "waiting")
_OF_WORK = (
    "communication",
    "small-io",
    "memory-churn",
    "unoptimised-build",
    "reference-blas",
    "interpreted-loop",
)


class Verdict:
    """A whole job's figures. Without `records`, those that need its allocation are None."""

    def __init__(self, nodes: Mapping[str, NodeVerdict], records: list[JobRecord]) -> None:
        self._nodes = nodes
        self.seconds = {name: sum(n.seconds[name] for n in nodes.values()) for name in CATEGORIES}
        self.used = sum(self.seconds.values())
        self.samples = sum(node.samples for node in nodes.values())
        self.elapsed: float | None = None
        self.cpus: int | None = None
        self.allocation: float | None = None
        if records:
            runs = [(elapsed_ns(run) / SECOND_NS, cpu_count(run)) for run in runs_of(records)]
            self.elapsed = sum(seconds for seconds, _ in runs)
            if all(record.cpus for record in records):
                self.cpus = max(cpus for _, cpus in runs)
                self.allocation = max(sum(seconds * cpus for seconds, cpus in runs), self.used)
        self.ranks = ranks.merged([node.ranks for node in nodes.values() if node.ranks])
        self.findings = self._choose()

    @property
    def is_well_sampled(self) -> bool:
        """Whether the code was judged on the hosts that have most of the CPU time."""
        nodes = [node for node in self._nodes.values() if node.is_well_sampled]
        return sum(sum(node.seconds.values()) for node in nodes) > self.used / 2

    @property
    def wasted(self) -> float | None:
        """The time in which cores were idle or waited, and the work that the findings save."""
        if self.allocation is None:
            return None
        idle = max(self.allocation - self.used - sum(n.spare for n in self._nodes.values()), 0)
        waiting = self.seconds["threading"] + (self.ranks.waiting if self.ranks else 0)
        of_work = sum(one.seconds for one in self.findings if one.kind in _OF_WORK)
        found = sum(finding.seconds for finding in self.findings)
        return min(max(idle + waiting + of_work, found), self.allocation)

    def top_app(self) -> tuple[str | None, float | None]:
        """Return the application with the most CPU time, and its percentage of all of that."""
        apps = sum_by_label(pair for node in self._nodes.values() for pair in node.apps.items())
        app = largest(apps)
        return app, None if app is None else min(100 * apps[app] / (self.used or 1), 100)

    def figures(self) -> dict[str, Any]:
        """Return the keys that `summary --json` and the rows of `jobs --json` share."""
        whole = self.allocation
        useful = sum(self.seconds[name] for name in USEFUL)
        is_known = whole and self.seconds["unknown"] <= max(self.used / 2, whole / 20)
        return {
            "elapsed_seconds": self.elapsed,
            "cpus": self.cpus,
            "used_percent": 100 * self.used / whole if whole else None,
            "useful_percent": 100 * useful / whole if whole and is_known else None,
            "wasted_seconds": self.wasted,
            "seconds": self.seconds | {"idle": None if whole is None else whole - self.used},
        }

    def _choose(self) -> list[Finding]:
        """Return the findings that pass their thresholds, the largest first."""
        nodes = self._nodes.values()
        awake = [node for node in nodes if not node.is_asleep]
        in_use = sum(node.in_use for node in awake or nodes)
        found = self._of_hosts(has_work=bool(awake))
        if self.ranks and self.is_well_sampled and "oversubscribed" not in found:
            waiting = self.seconds["threading"] + sum(node.idle_in_use for node in awake)
            disturbed = sum(node.disturbed for node in awake)
            for finding in ranks.savings(self.ranks, waiting, self.used / self.samples):
                # Others on the CPUs add to the ranks' time in MPI, but not to their work.
                doubt = disturbed * (finding.kind != "rank-imbalance")
                own = found[finding.kind].seconds if finding.kind in found else 0
                if finding.seconds - doubt > max(THRESHOLDS[finding.kind] * in_use, own):
                    found[finding.kind] = finding
            if uneven := found.get("rank-imbalance"):
                left = max(waiting + self.ranks.waiting - uneven.seconds, 0)
                for kind in filter(found.__contains__, _OF_WAITING):
                    found[kind] = found[kind]._replace(seconds=min(found[kind].seconds, left))
                    left -= found[kind].seconds
        passed = (one for one in found.values() if one.seconds >= THRESHOLDS[one.kind] * in_use)
        return sorted(passed, key=lambda finding: -finding.seconds)

    def _of_hosts(self, *, has_work: bool) -> dict[str, Finding]:
        """Sum each kind over the hosts. It has the words of the host where it is largest."""
        parts: dict[str, list[tuple[Finding, str]]] = {}
        unused = [name for name, node in self._nodes.items() if node.is_asleep and has_work]
        for name, node in self._nodes.items():
            for finding in node.findings:
                if name in unused and finding.kind == "waiting":
                    finding = _unused_nodes(finding.seconds, len(unused), len(self._nodes))
                parts.setdefault(finding.kind, []).append((finding, name))
        found = {}
        for kind, listed in parts.items():
            main, name = max(listed, key=lambda pair: pair[0].seconds)
            if len(self._nodes) > 1 and name not in unused:
                text = f"On {name}: {main.text}"
                main = main._replace(text=text, evidence={**main.evidence, "host": name})
            found[kind] = main._replace(seconds=sum(one.seconds for one, _ in listed))
        return found


def _unused_nodes(seconds: float, unused: int, nodes: int) -> Finding:
    request = f"#SBATCH --nodes={nodes - unused}"
    return Finding(
        "idle-cores",
        seconds,
        f"Next to nothing ran on {unused} of its {nodes} nodes.",
        f"Ask for what it uses, with `{request}`, or start the program with srun or mpirun.",
        {"nodes": nodes, "nodes_needed": nodes - unused, "sbatch": request},
        ("report", "--by", "host"),
    )
