from opcollect.unwind.tables import Tables

class Unwinder:
    tables: Tables
    parked_bytes: int
    max_parked_bytes: int
    """A walk that finds no room to wait for its table ends where it is."""

    def counters(self) -> dict[str, int]:
        """Return how many stacks were whole, and why the others were truncated."""
