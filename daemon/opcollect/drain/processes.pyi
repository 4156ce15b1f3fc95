import enum

from opcollect.drain.arrivals import Arrivals
from opcollect.procfs import Snapshot

class Wanted(enum.IntFlag):
    """PERF_MAP means that a process is running JIT code, or had some and has ended.

    CHECK asks for its mappings to be compared with /proc.
    """

    OWNER = 1
    MAPS = 2
    PERF_MAP = 4
    RANK = 8
    CHECK = 16

class Processes:
    """All times are those of CLOCK_MONOTONIC, in nanoseconds."""

    arrivals: Arrivals
    hears_owner_changes: bool
    """Whether every change of uid is reported, so that a child's owner is its parent's."""
    polls_proc: bool
    """Whether to ask for the owner and cgroup of each new process, and each second it runs."""
    misses_moves: bool
    """The same, because moves between cgroups matter and are not reported."""

    @property
    def count(self) -> int: ...
    def take_wanted(self) -> list[tuple[int, int]]:
        """The pids that something is to be read of, each with its Wanted flags."""

    def expect(self, pid: int) -> None:
        """Before /proc is read, so that `adopt` knows of what happens to it meanwhile."""

    def adopt(self, snapshot: Snapshot) -> None:
        """Take what /proc said, unless records say more. Use `Drain.adopt`, which orders them."""

    def confirm_owner(
        self, pid: int, read_at: int, real_uid: int, effective_uid: int, membership: int
    ) -> None: ...
    def confirm_rank(self, pid: int, read_at: int, rank: int | None) -> None: ...
    def missed_records(self, since: int, until: int) -> None:
        """Doubt every process, as after a loss that the kernel reports."""

    def still_maps(self, pid: int, runtime_address: int, mapped_at: int) -> bool:
        """Whether no record so far has replaced the mapping that was made at that time."""

    def mapping_ended_at(self, pid: int, runtime_address: int, mapped_at: int) -> int | None:
        """By when that mapping was replaced, or its process ended. None if neither is so."""

    def vanished(self, pid: int, read_at: int) -> None:
        """The process is gone, though its exit record may never come."""

    def filter_by_pid(self, is_filtering: bool) -> None:
        """Deselect every process, and say whether only selected ones are kept from now on."""

    def select(self, pid: int, *, at_exec: bool = False) -> None:
        """Select a known process and those that it forks, now or from its next exec."""

    def program_of(self, pid: int) -> tuple[int, int] | None:
        """An Arrival's `started_at` and `known_at`. None from a second after the process ended."""

    def presumed_owner_of(self, pid: int) -> int:
        """Its uid or that of its parent, or else 2**32 - 1. It serves fairness, never access."""

    def is_running(self, pid: int) -> bool: ...
    def memberships_in_use(self) -> set[int]: ...
    def images_in_use(self) -> set[int]: ...
