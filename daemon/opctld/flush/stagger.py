"""Spreads the writes of nodes that share a file system, and aligns those of all others."""

import os
import zlib

from opctld import alignment


class Stagger:
    """Gives a node a fixed phase within each interval of the wall clock.

    Only a directory that is named after its host, as by %H, is taken to be shared. The phase then
    comes from that name. It is 0 otherwise, so that all nodes pause their jobs together.
    """

    def __init__(self, session_dir: str, host: str | None = None) -> None:
        host = host or os.uname().nodename
        self._phase = _phase_of(host) if host in os.path.realpath(session_dir) else 0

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
