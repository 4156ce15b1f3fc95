"""The recorded dimensions of a count."""

from typing import NamedTuple

# A pid, and when it started.
Process = tuple[int | None, int | None]
# For each owner and process, the name of each sampled address of its JIT code.
JitNamesByOwner = dict[int, dict[Process, dict[int, str]]]


class Key(NamedTuple):
    """What a count is about, beside its image, owner, time slice and offset.

    None means not recorded. Each field is a column of the store: of text, or of numbers.
    """

    event: str
    app: str
    cgroup: str | None = None
    job: str | None = None
    guest: str | None = None
    pid: int | None = None
    process_start_ns: int | None = None
    thread: int | None = None
    cpu: int | None = None
    rank: int | None = None
    thread_name: str | None = None
