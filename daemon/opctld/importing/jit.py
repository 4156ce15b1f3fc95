"""Names generated code from the perf map that its process left, if that can be the right one."""

import os

from opcore.units import SECOND_NS
from opctld.importing.origin import Origin, open_regular
from opctld.inspector import perfmap

# The times of a recording are known only roughly, and a map may be written as its process ends.
_SLACK_NS = 30 * SECOND_NS


def names_of(
    origin: Origin, pid: int, started_ns: int | None, addresses: list[int]
) -> dict[int, str]:
    """A map under `root` is taken at the user's word. Here, the pid may have been another's."""
    if origin.root is None and not origin.is_this_boot:
        return {}
    descriptor = open_regular(f"{origin.root or ''}/tmp/perf-{pid}.map", os.O_NOFOLLOW)
    if descriptor is None:
        return {}
    with open(descriptor, "rb") as file:
        written_ns = os.fstat(descriptor).st_mtime_ns
        if origin.root is None and not _can_have_written(origin, pid, started_ns, written_ns):
            return {}
        names, _ = perfmap.look_up(file, addresses, 0)
    return {address: os.fsdecode(name) for address, name in names.items() if name}


def _can_have_written(origin: Origin, pid: int, started_ns: int | None, written_ns: int) -> bool:
    if written_ns <= origin.end_ns + _SLACK_NS:
        return written_ns >= (started_ns or 0) - _SLACK_NS
    import psutil  # Only a process that has outlived its recording pays for this.

    try:
        return psutil.Process(pid).create_time() * SECOND_NS < origin.end_ns
    except psutil.Error:
        return False
