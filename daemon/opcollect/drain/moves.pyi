class Moves:
    def expect(self, hierarchy_at: int, pid_at: int, path_at: int) -> None:
        """Treat samples in the process rings as moves, with their fields at these offsets."""

    def take(self) -> list[tuple[int, int, int, bytes]]:
        """Return each move so far: its new membership, the one before, its hierarchy and path."""
