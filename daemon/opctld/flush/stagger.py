"""Spreads the writes of nodes that share a file system, though they were all started at once."""

import os
import zlib

# A wait that ends this early, as clocks drift apart, has still had its turn.
_SLACK = 0.02


class Stagger:
    """A node's turn comes at a point of each interval that its name and the time of day fix.

    Only a directory that is named after its host, as by %H, is taken to be shared.
    """

    def __init__(self, session_dir: str, host: str | None = None) -> None:
        host = host or os.uname().nodename
        self._phase = _phase_of(host) if host in os.path.realpath(session_dir) else None

    def wait_seconds(self, interval_seconds: float, since_seconds: float) -> float:
        """From one turn, at that time of day, to the next. It never exceeds the interval."""
        if self._phase is None:
            return interval_seconds
        share = (self._phase - since_seconds / interval_seconds) % 1
        return interval_seconds * (share if share > _SLACK else 1)


def _phase_of(host: str) -> float:
    # A CRC alone leaves patterns among names that differ in a digit, which this product scatters.
    return zlib.crc32(os.fsencode(host)) * 0x9E3779B1 % 2**32 / 2**32
