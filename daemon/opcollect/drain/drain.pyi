import enum
from collections.abc import Sequence
from typing import NoReturn

from opcollect.drain.corrections import Corrections
from opcollect.drain.count_table import Series
from opcollect.drain.files import Files
from opcollect.drain.kernel import KernelSpace
from opcollect.drain.processes import Processes
from opcollect.drain.python_settings import PythonSettings
from opcollect.drain.samples import Samples
from opcollect.drain.sideband import Sideband
from opcollect.drain.unresolved import UnresolvedMappings
from opcollect.drain.unwinder import Unwinder
from opcollect.perf.ring import Ring
from opcollect.procfs import Snapshot

WATCHERS: int

class Wakeup(enum.IntFlag):
    """Why the drain has woken Python. With RESUME, it waits a moment for `Drain.resume`."""

    UNRESOLVED = 1
    PROCESSES = 2
    FILTER = 4
    KERNEL = 8
    CROWDED = 16
    RESUME = 32
    PROCESS_STARTS = 64
    SWEEP = 128
    MMAPS = 256
    DEFINITIONS = 512

class Drain:
    """Reads perf rings, and counts their samples. Every method may be called from any thread.

    A live drain reads the clock itself. A replaying one is told the time in `now`, and takes
    its records' times for UTC.
    """

    files: Files
    processes: Processes
    kernel: KernelSpace
    unresolved: UnresolvedMappings
    sideband: Sideband
    samples: Samples
    unwinder: Unwinder
    corrections: Corrections
    python: PythonSettings
    counted_until: int
    """Every sample from before this time has left the rings."""
    passes: int
    """How many `run` has made. It stands still only if the drain is stuck."""

    def __init__(self, *, is_live: bool = False) -> None: ...
    def set_rings(self, process_rings: Sequence[Ring], sample_rings: Sequence[Ring]) -> None: ...
    def hurry(self) -> None:
        """Make the next passes sooner, to learn about a new program while it still runs."""

    def watch(self, descriptor: int, *, has_process_records: bool = False) -> None:
        """Read this event's ring whenever it reaches its watermark, until the event is closed."""

    def watch_processes(self) -> NoReturn:
        """Apply process records as they come, and capture new programs, without the GIL.

        WATCHERS threads must call it, because a capture can hang.
        """

    def run(self) -> NoReturn:
        """Make passes for ever, without the GIL."""

    def resume(self) -> None: ...
    def fileno(self) -> int:
        """Return a descriptor that is readable when there is something to take."""

    def take_wakeups(self) -> int: ...
    def track(self, now: int = 0) -> None:
        """Apply the process records so far, and leave the samples."""

    def drain(self, now: int = 0, *, is_final: bool = True) -> None:
        """Make one pass. A final one leaves no sample waiting for a record yet to come."""

    def adopt(self, snapshot: Snapshot) -> None: ...
    def announce_programs(self, is_on: bool) -> None:
        """Have the running processes, and then each new one, turn up in `processes.arrivals`."""

    def count_lost(self, samples: int, *, was_full: bool) -> None:
        """Add a loss that no record reported, from a ring that was full or one that never was."""

    def counters(self) -> dict[str, int]: ...
    def seal(self) -> dict[str, int]:
        """Set the counts so far aside, and return the counters as of that moment.

        They include some multiplexed cycles with their time, by which readers know the clock rate.
        """

    def resume_stacks(self) -> int:
        """Go on unwinding the sealed samples. Return how many wait for further unwind tables."""

    def collect(self) -> list[Series]:
        """Return the sealed counts. Resolve their mappings first: waiting stacks are truncated."""
