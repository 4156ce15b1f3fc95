import enum

from opcollect.drain.interpreters import Interpreters
from opcollect.drain.jit_events import JitEvents
from opcollect.drain.process_starts import ProcessStarts
from opcollect.drain.published import PublishedMappings

class Wanted(enum.IntFlag):
    """What the drain wants Python to read of a process.

    PERF_MAP means that it is running JIT code, or had some and has ended. CHECK asks for its
    mappings to be compared with /proc.
    """

    OWNER = 1
    MAPS = 2
    PERF_MAP = 4
    RANK = 8
    CHECK = 16
    THREAD_NAMES = 32
    SCRIPT_NAME = 64

class ProcessTable:
    """Applies process records. All times are those of CLOCK_MONOTONIC, in nanoseconds."""

    starts: ProcessStarts
    jit_events: JitEvents
    published: PublishedMappings
    interpreters: Interpreters
    gets_owner_changes: bool
    """Whether every change of uid is reported, so that a child's owner is its parent's."""
    polls_proc: bool
    """Whether to ask for the owner and cgroup of each new process, and each second it runs."""
    misses_moves: bool
    """The same, because moves between cgroups matter and are not reported."""

    @property
    def count(self) -> int: ...
