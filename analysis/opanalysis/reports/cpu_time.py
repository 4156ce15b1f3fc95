"""Turns samples of cycles into CPU time."""

from collections import Counter

from opcore.units import SECOND_NS

# Cores differ in their clock rates, so a smaller excess does not show that samples are missing.
_LEAST_EXCESS = 1.1


def multiplexed_seconds(
    event: str, cycles: int, seconds_by_samples: float, counters: Counter[str]
) -> float | None:
    """Return the CPU time of cycles whose samples are too few for it, or else None.

    A multiplexed event takes fewer samples, each of which is scaled up to more cycles. `counters`
    are the journal's, which have the clock rate of that time. They are of the whole machine, so
    only these cycles themselves can tell whether they were among the multiplexed ones.
    """
    if event.partition(":")[0] != "cycles" or counters["multiplexed_cycles"] <= 0:
        return None
    seconds = (
        cycles * counters["multiplexed_cycles_ns"] / counters["multiplexed_cycles"] / SECOND_NS
    )
    return seconds if seconds > _LEAST_EXCESS * seconds_by_samples else None
