"""What samples cannot tell of a batch job or a recording.

docs/reference/format.md gives each field.
"""

import re

from opcore.jobs import is_id
from opcore.store.typed_map import TypedMap
from opcore.units import SECOND_NS

_SAMPLE_FILE = re.compile(r"([0-9]+|unknown)/[\w+][\w.+-]*\.samples", re.ASCII)

# The fields that only grow while a job runs, and that add up over its runs and hosts.
COUNTERS = (
    *("cpu_ns", "cpu_wait_ns", "thread_cpu_ns", "busiest_thread_ns", "page_faults", "oom_kills"),
    *("multithreaded_ns", "seen_asleep_ns"),
    *("read_calls", "read_bytes", "write_calls", "write_bytes"),
    *("cycles", "instructions"),
)
# What an epilog needs to write into the owner's folder, where no name service tells of them.
ACCOUNT = "gid", "groups", "home", "user_name"
# Where the scheduler does not say, a job is taken to be over once it has been away for this long.
MAX_ABSENCE_NS = 86400 * SECOND_NS
_MAX_ALIASES = 16


class JobRecord(TypedMap):
    """One job's run on one host. A recording outside any job has no `job`.

    While the job `is_running`, `end_ns` is the time up to which the totals count. `files` has
    OWNER/NAME of each sample file of this session that holds its samples. None means not known.
    """

    job: str | None = None
    cluster: str | None = None
    host: str
    serial: int | None = None
    name: str | None = None
    aliases: list[str] | None = None
    run_start_ns: int | None = None
    restarts: int | None = None
    owner: int | None = None
    gid: int | None = None
    groups: list[int] | None = None
    home: bytes | None = None
    user_name: bytes | None = None
    start_ns: int
    end_ns: int
    gap_ns: int | None = None
    is_running: bool | None = None
    missed_end: bool | None = None
    cgroup_ids: list[int] | None = None
    cpus: list[int] | None = None
    threads_a_core: int | None = None
    cpu_ns: int | None = None
    cpu_wait_ns: int | None = None
    thread_cpu_ns: int | None = None
    busiest_thread_ns: int | None = None
    concurrency: list[list[int]] | None = None
    multithreaded_ns: int | None = None
    seen_asleep_ns: int | None = None
    page_faults: int | None = None
    memory_peak_bytes: int | None = None
    memory_limit_bytes: int | None = None
    oom_kills: int | None = None
    read_calls: int | None = None
    read_bytes: int | None = None
    write_calls: int | None = None
    write_bytes: int | None = None
    cycles: int | None = None
    instructions: int | None = None
    command: list[bytes] | None = None
    exit_status: int | None = None
    files: list[str] | None = None
    first_slice_ns: int | None = None
    last_slice_ns: int | None = None
    verdict: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobRecord) and self.encode() == other.encode()

    def is_well_formed(self) -> bool:
        return (
            not self.unknown.keys() & {"job", "cluster", "owner", "serial"}
            and len(self.aliases or ()) <= _MAX_ALIASES
            and all(isinstance(name, str) and is_id(name) for name in self.other_names)
            and 0 <= (self.owner or 0) < 2**32 - 1
            and all(0 <= time_ns < 2**63 for time_ns in (self.start_ns, self.end_ns))
            and all(_are_counts(numbers or []) for numbers in (self.cpus, self.cgroup_ids))
            and _are_counts(self.groups or [])
            and all(_are_counts(row) and len(row) == 3 for row in self.concurrency or ())
            and all(isinstance(word, bytes) for word in self.command or ())
            and all(
                isinstance(name, str) and _SAMPLE_FILE.fullmatch(name) for name in self.files or ()
            )
        )

    @property
    def other_names(self) -> list[str]:
        """What the job can be asked for by, beside its ID."""
        return [*filter(None, [self.name]), *(self.aliases or ())]

    def with_aliases_of(self, earlier: "JobRecord") -> "JobRecord":
        aliases = dict.fromkeys([*(earlier.aliases or ()), *(self.aliases or ())])
        return self.replace(aliases=list(aliases)[-_MAX_ALIASES:] or None)

    def continues(self, earlier: "JobRecord") -> bool:
        """Whether this is a later part of the same job, and not a new job that was given its ID.

        A job comes back after a requeue, and to a node where only its steps have cgroups.
        """
        if self.owner and earlier.owner and self.owner != earlier.owner:
            return False
        if self.restarts:
            return True
        if self.restarts == 0 and self.run_start_ns and earlier.run_start_ns:
            return self.run_start_ns == earlier.run_start_ns
        return self.start_ns - earlier.end_ns < MAX_ABSENCE_NS

    @property
    def is_measured(self) -> bool:
        """Whether its start and end were observed. Otherwise they are those of its time slices."""
        return self.is_running is not None or self.cpus is not None or self.command is not None

    @property
    def is_final(self) -> bool:
        """Whether `end_ns` is the job's end, so that no samples can be later."""
        return not (self.is_running or self.missed_end)

    @property
    def elapsed_ns(self) -> int:
        return max(self.end_ns - self.start_ns - (self.gap_ns or 0), 0)

    def overlaps(self, since_ns: int | None, until_ns: int | None) -> bool:
        first_ns, last_ns = sorted((self.start_ns, self.end_ns))  # The clock may be stepped back.
        return (since_ns is None or last_ns >= since_ns) and (
            until_ns is None or first_ns < until_ns
        )


def _are_counts(numbers: object) -> bool:
    return isinstance(numbers, list) and all(isinstance(n, int) and n >= 0 for n in numbers)
