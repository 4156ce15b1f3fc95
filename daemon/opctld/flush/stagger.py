"""Spreads the writes of nodes that share a file system, though they were all started at once."""

import os
import zlib

# A wait that ends this share early, as clocks drift apart, still counts for its interval.
_SLACK = 0.02


class Stagger:
    """Gives a node a fixed phase within each interval, from its name and the time of day.

    Only a directory that is named after its host, as by %H, is taken to be shared.
    """

    def __init__(self, session_dir: str, host: str | None = None) -> None:
        host = host or os.uname().nodename
        self._phase = _phase_of(host) if host in os.path.realpath(session_dir) else None

    def wait_seconds(self, interval_seconds: float, since_seconds: float) -> float:
        """Return the wait from a write at that time of day to the next, at most the interval."""
        if self._phase is None:
            return interval_seconds
        share = (self._phase - since_seconds / interval_seconds) % 1
        return interval_seconds * (share if share > _SLACK else 1)


def _phase_of(host: str) -> float:
    # A CRC alone leaves patterns among names that differ in a digit, which this product scatters.
    return zlib.crc32(os.fsencode(host)) * 0x9E3779B1 % 2**32 / 2**32
