from collections.abc import Sequence

from opctld.importing.events import Event
from opctld.importing.lanes import Lane

def end_of_run(data: bytes, start: int) -> int:
    """Where the whole records of the kernel that follow `start` end."""

class Decoder:
    """Reads one stream from its start. Until `convert_into`, it only takes stock of samples."""

    earliest: int
    """Of the last run's samples and process records."""
    first_time: int
    last_time: int
    samples: int
    strays: int
    """Samples of no event that the file describes."""
    digest: int

    def __init__(self, events: Sequence[Event], architecture: int | None) -> None: ...
    def convert_into(
        self, lanes: dict[object, Lane], *, shift: int, floor: int, separates_cpus: bool
    ) -> None:
        """A sample's time is raised to `floor`, and then moved by `shift`."""

    def decode(self, run: bytes) -> list[tuple[int, int, int, bytes]]:
        """The time, kind, flags and body of each record of interest but samples.

        What perf made up from /proc has the time 0. Raises ValueError.
        """
