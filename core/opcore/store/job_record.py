"""What samples cannot tell of a batch job or a recording. docs/format.md gives each field."""

import re

from opcore.store.typed_map import TypedMap

_SAMPLE_FILE = re.compile(r"([0-9]+|unknown)/[\w+][\w.+-]*\.samples", re.ASCII)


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
    is_running: bool | None = None
    cpus: list[int] | None = None
    cpu_ns: int | None = None
    cpu_wait_ns: int | None = None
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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobRecord) and self.encode() == other.encode()

    def is_well_formed(self) -> bool:
        return (
            not self.unknown.keys() & {"job", "cluster", "owner"}
            and 0 <= (self.owner or 0) < 2**32 - 1
            and all(0 <= time_ns < 2**63 for time_ns in (self.start_ns, self.end_ns))
            and all(isinstance(cpu, int) for cpu in self.cpus or ())
            and all(isinstance(word, bytes) for word in self.command or ())
            and all(
                isinstance(name, str) and _SAMPLE_FILE.fullmatch(name) for name in self.files or ()
            )
        )

    def overlaps(self, since_ns: int | None, until_ns: int | None) -> bool:
        first_ns, last_ns = sorted((self.start_ns, self.end_ns))  # The clock may be stepped back.
        return (since_ns is None or last_ns >= since_ns) and (
            until_ns is None or first_ns < until_ns
        )
