from collections.abc import Sequence

from opcollect.perfdata.events import Event
from opcollect.perfdata.queues import SampleQueue

MIN_SIDEBAND_BYTES: int

def end_of_run(data: bytes, start: int) -> int:
    """Return where the whole records of the kernel that follow `start` end."""

def sideband_bytes(run: bytes) -> int:
    """Return the size of the records that `decode` returns, each at least MIN_SIDEBAND_BYTES."""

class Decoder:
    """Reads one stream from its start. Until `convert_into`, it only counts samples."""

    earliest: int
    """The earliest time of the last run's samples and process records."""
    first_time: int
    last_time: int
    samples: int
    strays: int
    """Samples of no event that the file describes."""
    off_cpu_totals: int
    """Samples that have no time, so that nothing says what their process had mapped."""
    digest: int
    first_hits: dict[int, int]
    """For each watched pid, the time of its earliest sample in the watched range."""

    def __init__(self, events: Sequence[Event], architecture: int | None) -> None: ...
    def convert_into(
        self, queues: dict[object, SampleQueue], *, shift: int, floor: int, separates_cpus: bool
    ) -> None:
        """Queue samples from now on, their times raised to `floor` and then moved by `shift`."""

    def watch(self, ranges: dict[int, tuple[int, int]]) -> None:
        """Fill in `first_hits` for these pids, each with a start and an end address."""

    def decode(self, run: bytes) -> list[tuple[int, int, int, bytes]]:
        """Return the time, kind, flags and body of each record of interest but samples.

        What perf made up from /proc has the time 0. Raises ValueError.
        """
