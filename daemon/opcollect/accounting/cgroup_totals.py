"""Reads what the controllers of cgroup v1 and v2 have counted. They forget it with the cgroup."""

import contextlib
from typing import NamedTuple

from opcollect.perf import cgroups
from opcore.errors import UsageError
from opcore.units import parse_numbers

# Cgroup v1 shows no limit as the largest multiple of the page size.
_NO_LIMIT = 1 << 62


class CgroupTotals(NamedTuple):
    """One cgroup with all below it. None stands for what no controller of its hierarchy knows.

    `cpus` is empty unless it has a cpuset of its own. `oom_kills` are by the ID of the cgroup that
    counts them, which under v1 is the victim's own.
    """

    id: int
    pids: set[int]
    cpus: tuple[int, ...]
    cpu_ns: int | None
    memory_peak_bytes: int | None
    memory_limit_bytes: int | None
    oom_kills: dict[int, int]


def read_totals(folder: str) -> CgroupTotals | None:
    """Return None if the cgroup is gone."""
    tree = [(folder + path, number) for path, number in cgroups.descend(folder)]
    if not tree:
        return None

    def number(*names: str) -> int | None:
        words = (word for name in names for word in _words(f"{folder}/{name}"))
        return next((int(word) for word in words if word.isdigit()), None)

    microseconds = _value(f"{folder}/cpu.stat", "usage_usec")
    limit = number("memory.max", "memory.limit_in_bytes")
    kills = {tree[0][1]: _value(f"{folder}/memory.events", "oom_kill")}
    if kills[tree[0][1]] is None and limit is not None:
        kills = {inode: _value(f"{path}/memory.oom_control", "oom_kill") for path, inode in tree}
    return CgroupTotals(
        tree[0][1],
        # A process of another PID namespace is listed as 0.
        {int(pid) for path, _ in tree for pid in _words(f"{path}/cgroup.procs")} - {0},
        _own_cpus(folder),
        number("cpuacct.usage") if microseconds is None else microseconds * 1000,
        # v2 has the peak from Linux 5.19 on.
        number("memory.peak", "memory.max_usage_in_bytes", "memory.current"),
        limit if limit and limit < _NO_LIMIT else None,
        {inode: count for inode, count in kills.items() if count is not None},
    )


def _own_cpus(folder: str) -> tuple[int, ...]:
    if own := _words(f"{folder}/cpuset.cpus"):
        with contextlib.suppress(UsageError):
            return parse_numbers(_words(f"{folder}/cpuset.cpus.effective") or own)
    return ()


def _value(path: str, key: str) -> int | None:
    """Return one number of a file whose lines are each a key and a number."""
    words = _words(path)
    return int(words[words.index(key) + 1]) if key in words else None


def _words(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read().decode().split()
    return []
