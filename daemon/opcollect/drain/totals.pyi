class Totals:
    @property
    def count(self) -> int: ...
    def read(
        self, spellings: list[tuple[bytes, bool]] | None = None, pids: set[int] | None = None
    ) -> list[tuple[bytes, int | None, tuple[int, int], int, int, int, int, int, int]]:
        """App, owner, cgroup and membership, pid, its start, event, samples, events, since when."""
