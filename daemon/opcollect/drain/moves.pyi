class Moves:
    def expect(self, hierarchy_at: int, pid_at: int, path_at: int) -> None:
        """Take samples in the process rings for moves, with their fields at these offsets."""

    def take(self) -> list[tuple[int, int, int, bytes]]:
        """For each move so far: the new membership, the one before, the hierarchy and the path."""
