"""Spreads the writes of nodes that share a file system, and aligns those of all others."""

import os
import zlib

from opcore.store.folder import Folder
from opctld import alignment
from opctld.resolve import mounts


class Stagger:
    """Gives a node a fixed phase within each interval of the wall clock.

    The phase comes from the `shared_host`, which is the name of a node whose store is on a file
    server. It is 0 otherwise, so that all nodes pause their jobs together.
    """

    def __init__(self, shared_host: str | None = None) -> None:
        self._phase = _phase_of(shared_host) if shared_host else 0

    @classmethod
    def of(cls, root: Folder) -> "Stagger":
        is_shared = mounts.is_networked(os.fstat(root.descriptor).st_dev)
        return cls(os.uname().nodename if is_shared else None)

    def wait_seconds(self, interval_seconds: float, since_seconds: float) -> float:
        """Return the wait from a write at that time of day to the next, at most the interval."""
        return alignment.seconds_to_next(interval_seconds, since_seconds, self._phase)

    def first_wait_seconds(self, interval_seconds: float, since_seconds: float) -> float:
        """Return the wait from the daemon's start, which is a whole interval unless it shares."""
        wait_seconds = self.wait_seconds(interval_seconds, since_seconds)
        return wait_seconds if self._phase else interval_seconds


def _phase_of(host: str) -> float:
    # A CRC alone leaves patterns among names that differ in a digit, which this product scatters.
    return zlib.crc32(os.fsencode(host)) * 0x9E3779B1 % 2**32 / 2**32
