from opcollect.drain.process_table import ProcessTable
from opcollect.drain.process_table import Wanted as Wanted
from opcollect.procfs import Snapshot

UNKNOWN_OWNER: int

class Processes(ProcessTable):
    def take_wanted(self) -> list[tuple[int, int]]:
        """Return the pids of which something is to be read, each with its Wanted flags."""

    def expect(self, pid: int) -> None:
        """List a pid before /proc is read, so that `adopt` knows what happens to it meanwhile."""

    def adopt(self, snapshot: Snapshot) -> None:
        """Take what /proc said, unless records say more. Use `Drain.adopt`, which orders them."""

    def confirm_owner(
        self, pid: int, read_at: int, real_uid: int, effective_uid: int, membership: int
    ) -> None: ...
    def confirm_rank(self, pid: int, read_at: int, rank: int | None) -> None: ...
    def confirm_script(self, pid: int, read_at: int, script: bytes | None) -> None:
        """Name what a Python command runs. Empty bytes keep the script that started it."""

    @property
    def tracks_threads(self) -> bool:
        """Whether the names of threads are followed, as they are if threads are separated."""

    def take_unnamed_threads(self, pid: int) -> list[int]:
        """Return the tids whose samples wait for `confirm_thread_names`."""

    def confirm_thread_names(self, pid: int, read_at: int, names: dict[int, bytes | None]) -> None:
        """Apply names by tid from /proc, where records have given none. None is an unreadable one.

        Call `Drain.track` first. A name holds back to the thread's last record, or the last loss.
        """

    def missed_records(self, since: int, until: int) -> None:
        """Mark every process as stale, as after a loss that the kernel reports."""

    def still_maps(self, pid: int, runtime_address: int, mapped_at: int) -> bool:
        """Whether no record so far has replaced the mapping that was made at that time."""

    def mapping_ended_at(self, pid: int, runtime_address: int, mapped_at: int) -> int | None:
        """Return by when that mapping was replaced or its process ended, or None if neither."""

    def vanished(self, pid: int, read_at: int) -> None:
        """Note that the process is gone, though its exit record may never come."""

    def filter_by_pid(self, is_filtering: bool) -> None:
        """Deselect every process, and say whether only selected ones pass from now on."""

    def select(self, pid: int, *, at_exec: bool = False) -> None:
        """Select a known process and those that it forks, now or from its next exec."""

    def program_of(self, pid: int) -> tuple[int, int] | None:
        """Return its `started_at` and `known_at`, or None from a second after it has ended."""

    def executed_at(self, pid: int) -> int | None:
        """Return when its program began, which for a fork was in its parent."""

    def presumed_owner_of(self, pid: int) -> int:
        """Return its uid, its parent's or UNKNOWN_OWNER. Use it for fairness, never for access."""

    def is_running(self, pid: int) -> bool: ...
    def memberships_in_use(self) -> set[int]: ...
    def images_in_use(self) -> set[int]: ...
