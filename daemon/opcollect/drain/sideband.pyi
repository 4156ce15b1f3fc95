from opcollect.drain.mmaps import Mmaps
from opcollect.drain.moves import Moves

class Sideband:
    moves: Moves
    mmaps: Mmaps
    connector: int
    """A subscribed proc connector socket, or -1."""

    def take_new_cgroups(self) -> dict[int, bytes]:
        """Return the paths of the cgroups created since the last call, by ID."""

    def replay_owner_change(self, time: int, pid: int, real_uid: int, effective_uid: int) -> None:
        """Queue what the proc connector would have reported."""
