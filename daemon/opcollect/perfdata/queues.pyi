from opcollect.perf.ring import Ring

MAX_LOAD_BYTES: int

def new_ring() -> Ring: ...
def load(ring: Ring, records: bytes) -> None:
    """Put the records in place of whatever the ring held."""

class SampleQueue:
    """Samples of one event, and perhaps of one CPU, in the drain's own layout."""

    size: int

    def unload(self, ring: Ring, until: int) -> bool:
        """Load the ring with samples up to that time. Repeat it until there are none."""
