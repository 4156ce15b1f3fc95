"""Ratios between events, such as instructions per cycle."""

import functools
from collections.abc import Mapping

# Each metric's numerator and denominator.
_RATIOS = {
    "ipc": ("instructions", "cycles"),
    "cache_miss_rate": ("cache-misses", "cache-references"),
    "branch_miss_rate": ("branch-misses", "branches"),
    "l1_dcache_miss_rate": ("l1-dcache-load-misses", "l1-dcache-loads"),
    "llc_miss_rate": ("llc-load-misses", "llc-loads"),
    "dtlb_miss_rate": ("dtlb-load-misses", "dtlb-loads"),
}


def metrics_of(values: Mapping[str, int | None]) -> dict[str, dict[str, float]]:
    """Return the ratios that these counts allow, by the event that is their numerator.

    Both events must be of the same mode, as `instructions:u` and `cycles:u` are.
    """
    found = {}
    for event, metric, denominator in ratios_among(tuple(values)):
        value, base = values[event], values[denominator]
        if value is not None and base:
            found[event] = {metric: value / base}
    return found


@functools.lru_cache(maxsize=64)
def ratios_among(events: tuple[str, ...]) -> list[tuple[str, str, str]]:
    """Return the numerator, the metric and the denominator of each ratio among these events."""
    spelt = {event.lower(): event for event in events}
    return [
        (event, metric, spelt[denominator + colon + mode])
        for event in events
        for name, colon, mode in [event.lower().partition(":")]
        for metric, (numerator, denominator) in _RATIOS.items()
        if name == numerator and denominator + colon + mode in spelt
    ]


def events_of(metric: str) -> tuple[str, str]:
    """Return a metric's numerator and denominator, in lower case and without a mode."""
    return _RATIOS[metric]


def format_metric(name: str, value: float) -> str:
    return f"{value:.2f}" if name == "ipc" else f"{value:.2%}"


def describe_metrics(metrics: Mapping[str, float]) -> list[str]:
    return [
        format_metric(name, value) + (" per cycle" if name == "ipc" else " miss rate")
        for name, value in metrics.items()
    ]
