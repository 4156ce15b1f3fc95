from typing import NamedTuple

from opcollect.drain.unresolved import UnresolvedFile
from opcore.model.histogram import Histogram

class Series(NamedTuple):
    """The counts of one image in one context. `image` is a number, or an unresolved file.

    So are the images of the histogram's stacks, but for the CodeReference of a Python frame.
    """

    image: int | UnresolvedFile
    event: int
    slice_start_ns: int
    slice_length_ns: int
    app: bytes
    app_inode: int
    owner: int | None
    cgroup: int
    in_guest: bool
    pid: int | None
    started_at: int | None
    tid: int | None
    cpu: int | None
    membership: int
    rank: int | None
    thread_name: bytes | None
    script: bytes | None
    histogram: Histogram
