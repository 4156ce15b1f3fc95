"""What samples cannot tell of a batch job or a recording. docs/format.md gives each field."""

import re

from opcore.store.typed_map import TypedMap

_SAMPLE_FILE = re.compile(r"([0-9]+|unknown)/[\w+][\w.+-]*\.samples", re.ASCII)

# The fields that only grow while a job runs, and that add up over its runs and hosts.
COUNTERS = (
    *("cpu_ns", "cpu_wait_ns", "thread_cpu_ns", "busiest_thread_ns", "page_faults", "oom_kills"),
    *("multithreaded_ns", "seen_asleep_ns"),
    *("read_calls", "read_bytes", "write_calls", "write_bytes"),
)


class JobRecord(TypedMap):
    """One job's run on one host. A recording outside any job has no `job`.

    While the job `is_running`, `end_ns` is the time up to which the totals count. `files` has
    OWNER/NAME of each sample file of this session that holds its samples. None means not known.
    """

    job: str | None = None
    cluster: str | None = None
    host: str
    owner: int | None = None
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
            not self.unknown.keys() & {"job", "cluster", "owner"}
            and 0 <= (self.owner or 0) < 2**32 - 1
            and all(0 <= time_ns < 2**63 for time_ns in (self.start_ns, self.end_ns))
            and all(_are_counts(numbers or []) for numbers in (self.cpus, self.cgroup_ids))
            and all(_are_counts(row) and len(row) == 3 for row in self.concurrency or ())
            and all(isinstance(word, bytes) for word in self.command or ())
            and all(
                isinstance(name, str) and _SAMPLE_FILE.fullmatch(name) for name in self.files or ()
            )
        )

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
