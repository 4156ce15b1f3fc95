from opctld.tracking.procfs import Snapshot

class Processes:
    """All times are those of CLOCK_MONOTONIC, in nanoseconds."""

    hears_owner_changes: bool
    """Whether every change of uid is reported, so that a child's owner is its parent's."""
    polls_proc: bool
    """Whether to ask for the owner and cgroup of each new process, and each second it runs."""

    @property
    def count(self) -> int: ...
    def take_wanted(self) -> list[tuple[int, bool]]:
        """The pids to read from /proc, and whether each needs its mappings or only its owner."""

    def adopt(self, snapshot: Snapshot) -> None:
        """Take what /proc said, unless records say more. Use `Drain.adopt`, which orders them."""

    def confirm_owner(
        self, pid: int, read_at: int, real_uid: int, effective_uid: int, cgroup: int
    ) -> None: ...
    def vanished(self, pid: int, read_at: int) -> None:
        """The process is gone, though its exit record may never come."""

    def filter_by_pid(self, is_filtering: bool) -> None:
        """Deselect every process, and say whether only selected ones are kept from now on."""

    def select(self, pid: int, *, at_exec: bool = False) -> None:
        """Select a known process and those that it forks, now or from its next exec."""

    def is_running(self, pid: int) -> bool: ...
    def images_in_use(self) -> set[int]: ...
