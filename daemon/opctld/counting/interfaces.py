"""What counting needs from the tracker above it."""

from collections.abc import Callable, Hashable
from typing import Protocol


class CgroupLookup(Protocol):
    """Tells the cgroup and the batch job of a sample, a process or a cgroup."""

    def catch_up(self) -> None:
        """Learn of the cgroups that were made, and the moves, up to the drain's last pass."""

    def of_sample(self, cgroup_id: int, membership: int, /) -> tuple[str | None, str | None]:
        """Return the cgroup's path and the job that a sample's two numbers stand for."""

    def job_of_process(self, pid: int, /) -> str | None: ...

    def job_of_cgroup(self, path: str | None, /) -> str | None: ...


class Workers(Protocol):
    """Threads for work that may hang. Work of one owner with the same key runs in order."""

    def submit(self, owner: int, key: Hashable, work: Callable[[], None], /) -> object: ...

    def wait(self) -> None:
        """Wait for the work submitted so far, except for what hangs."""
