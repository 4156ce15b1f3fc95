"""Says which cgroup and which batch job the drain's numbers stand for."""

import threading
from collections.abc import Iterable
from os import fsdecode
from typing import NamedTuple

from opcollect import procfs
from opcollect.accounting import sluids
from opcollect.drain.drain import Drain
from opcollect.perf import cgroups
from opcore.schedulers import job_of

_UNIFIED = 0  # The number of cgroup v2's hierarchy.
_MAX_MEMBERSHIPS = 16384


class CgroupInfo(NamedTuple):
    cgroup: str | None
    job: str | None


class CgroupResolver:
    """Resolves a sample's two numbers to its cgroup and batch job.

    They are the kernel's ID of its cgroup, and its process's membership. That stands for the
    process's cgroup in each hierarchy, from /proc and from its moves since.
    """

    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        self.patterns: tuple[str, ...] = ()
        self._names = cgroups.CgroupNames()
        self._samples_carry_cgroup = cgroups.samples_carry_cgroup()
        self._needs_memberships = not cgroups.samples_tell_all()
        self._lock = threading.Lock()
        # Paths by hierarchy, with the membership that was used last at the end.
        self._memberships: dict[int, dict[int, str]] = {}

    def scan(self) -> None:
        if self._samples_carry_cgroup:
            self._names.walk()

    def catch_up(self) -> None:
        """Learn of the cgroups that were made, and the moves, up to the drain's last pass."""
        self._names.learn(self._drain.sideband.take_new_cgroups())
        with self._lock:
            for number, before, hierarchy, path in self._drain.sideband.moves.take():
                self._remember(number, self._paths_of(before) | {hierarchy: fsdecode(path)})

    def read_membership(self, pid: int) -> int:
        if not self._needs_memberships:
            return 0
        paths = procfs.read_cgroups(pid)
        number = hash(tuple(paths.items())) % (1 << 64) | 1
        with self._lock:
            self._remember(number, paths)
        return number

    def of_sample(self, cgroup_id: int, membership: int) -> CgroupInfo:
        with self._lock:
            paths = self._paths_of(membership)
        if own := self._names.path_of(cgroup_id):
            paths = paths | {_UNIFIED: own}
        # Under cgroup v1, the longest path is the most telling.
        by_length = sorted(paths.values(), key=len, reverse=True)
        return self._in_job(by_length) or CgroupInfo(own or next(iter(by_length), None), None)

    def job_of_process(self, pid: int) -> str | None:
        """Return the process's batch job, as /proc has it now."""
        info = self._in_job(procfs.read_cgroups(pid).values())
        return info.job if info else None

    def job_of_cgroup(self, path: str | None) -> str | None:
        job = job_of(path, self.patterns) if path else None
        return job and sluids.number_of(job)

    def _in_job(self, paths: Iterable[str]) -> CgroupInfo | None:
        candidates = (CgroupInfo(path, self.job_of_cgroup(path)) for path in paths)
        return next((info for info in candidates if info.job), None)

    def _paths_of(self, membership: int) -> dict[int, str]:
        if (paths := self._memberships.pop(membership, None)) is None:
            return {}
        self._memberships[membership] = paths
        return paths

    def _remember(self, membership: int, paths: dict[int, str]) -> None:
        self._memberships.pop(membership, None)
        self._memberships[membership] = paths
        if len(self._memberships) > _MAX_MEMBERSHIPS:
            # A batch script may sleep for days, and then start the next step.
            in_use = self._drain.processes.memberships_in_use()
            for number in list(self._memberships)[: _MAX_MEMBERSHIPS // 2]:
                if number in in_use:
                    self._paths_of(number)
                else:
                    del self._memberships[number]
