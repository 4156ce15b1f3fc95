"""Bounds on the UTC of a recording's times, which count from no known moment."""

from typing import NamedTuple

# The most by which NTP steers the system's clock. perf's default clock is not steered.
DRIFT = 500e-6


class Anchor(NamedTuple):
    """Says that the recording's time `own_ns` was no earlier, or no later, than `utc_ns`."""

    own_ns: int
    utc_ns: int
    drift: float = DRIFT

    def at(self, own_ns: int, direction: int) -> int:
        """Carry the bound to another time. The drift widens it in `direction`, 1 or -1."""
        elapsed_ns = own_ns - self.own_ns
        return self.utc_ns + elapsed_ns + direction * int(abs(elapsed_ns) * self.drift)


class Clock(NamedTuple):
    """Turns a time of the recording into the earliest and the latest UTC that it can have been."""

    lower: tuple[Anchor, ...]
    upper: tuple[Anchor, ...]

    def earliest(self, own_ns: int) -> int:
        return max((anchor.at(own_ns, -1) for anchor in self.lower), default=0)

    def latest(self, own_ns: int) -> int:
        return min(anchor.at(own_ns, 1) for anchor in self.upper)

    def not_before(self, *anchors: Anchor) -> "Clock":
        return self._replace(lower=self.lower + anchors)

    def not_after(self, *anchors: Anchor) -> "Clock":
        return self._replace(upper=self.upper + anchors)
