class Totals:
    @property
    def count(self) -> int: ...
    def read(
        self, spellings: list[tuple[bytes, bool]] | None = None, pids: set[int] | None = None
    ) -> list[tuple[bytes, int | None, tuple[int, int], int, int, int, int, int, int]]:
        """Return the totals of the apps that match the spellings, and of the pids.

        Each has the app, owner, cgroup and membership, pid, its start, event, samples, events, and
        the time of the first sample.
        """
