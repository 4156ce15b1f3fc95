"""The limits on what a perf.data file may unpack to, and on the memory that its import may take."""

import contextlib
import os
import resource

from opcollect.perfdata.header import Unsupported
from opcore.rlimits import soft_limit

_CURE = "if you trust the file, give --no-limits"

# Samples with large copies of the stack compress several hundredfold, and cost little to read.
_FREE_BYTES, _MAX_RATIO = 256 * 1024**2, 2000
# Other records each have a time that does not compress, and most of them are remembered.
_FREE_SIDEBAND_BYTES, _MAX_SIDEBAND_RATIO = 16 * 1024**2, 64
_BASE_MEMORY_BYTES, _MEMORY_RATIO = 1536 * 1024**2, 32

MEMORY_CAUSE = (
    f"it needs more memory than the limit, which is {_BASE_MEMORY_BYTES // 1024**2:,} MiB plus "
    f"{_MEMORY_RATIO} times its size, or less under a ulimit"
)
MEMORY_CURE = f"raise any ulimit; or, {_CURE}"


def memory_capped(path: str) -> contextlib.AbstractContextManager[None]:
    """Limit this process's memory within a block, by the size of the file or folder to import."""
    size = 0
    with contextlib.suppress(OSError):  # The conversion says what is wrong with the path.
        files = [entry.path for entry in os.scandir(path)] if os.path.isdir(path) else [path]
        size = sum(map(os.path.getsize, files))
    cap = _BASE_MEMORY_BYTES + _MEMORY_RATIO * size
    soft, _ = resource.getrlimit(resource.RLIMIT_DATA)
    lower = cap if soft == resource.RLIM_INFINITY else min(cap, soft)
    return soft_limit(resource.RLIMIT_DATA, lower)


class Expansion:
    """Counts what a file's compressed records have unpacked to, over all of its streams.

    The limits grow with what has been read, so a file that is far past them is refused at once.
    """

    def __init__(self) -> None:
        self._packed = self._unpacked = self._sideband = 0

    def add(self, packed: int, unpacked: int) -> None:
        self._packed += packed
        self._unpacked += unpacked
        self._check("records", self._unpacked, _FREE_BYTES, _MAX_RATIO)

    def add_sideband(self, unpacked: int) -> None:
        self._sideband += unpacked
        self._check(
            "records other than samples", self._sideband, _FREE_SIDEBAND_BYTES, _MAX_SIDEBAND_RATIO
        )

    def _check(self, what: str, unpacked: int, free: int, ratio: int) -> None:
        if unpacked > free + ratio * self._packed:
            raise Unsupported(
                f"is refused: its {what} unpack to more than the limit, which is "
                f"{free // 1024**2} MiB plus {ratio:,} times their compressed size",
                _CURE,
            )
