"""The daemon's status, its live counters and the totals of jobs, in Prometheus's text format.

A number that the tables here do not know becomes a gauge named after its place in the status, so
that a newer daemon's figures reach a dashboard through an older client.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from opcore.errors import DaemonTimeout, DaemonUnavailable
from opcore.model.events import is_clock
from opctl.client import Client

# A counter's name ends in _total. The others are gauges.
_NUMBERS = {
    "samples.received": ("samples_received_total", "Samples read from the kernel."),
    "samples.stored": ("samples_stored_total", "Samples written to disk."),
    "samples.filtered": ("samples_filtered_total", "Samples that were idle or failed a filter."),
    "samples.dropped": ("samples_dropped_total", "Samples that the daemon had to give up."),
    "samples.pending": ("samples_pending", "Samples in memory, waiting for a flush."),
    "samples.lost": ("samples_lost_total", "Samples that did not fit in the kernel's ring."),
    "store.bytes": ("store_bytes", "Disk space that the store takes."),
    "store.oldest": ("store_oldest_timestamp_seconds", "Start of the oldest slice of 'current'."),
    "store.expired": ("store_expired_samples_total", "Samples of 'current' that have expired."),
    "store.passes": ("store_upkeep_passes_total", "Passes of compaction and expiry."),
    "overhead.percent": ("overhead_percent", "Share of busy CPUs' time that profiling takes."),
    "overhead.budget_percent": ("overhead_budget_percent", "The most overhead that is allowed."),
    "usage.cpu_seconds": ("daemon_cpu_seconds_total", "CPU time of the daemon."),
    "usage.drain_passes": ("drain_passes_total", "Passes of the drain over the kernel's rings."),
    "usage.rss_bytes": ("daemon_resident_memory_bytes", "Resident memory of the daemon."),
}
_COUNTER_LABELS = ("event", "unit", "source", "app", "pid", "cgroup", "job")
_NOT_MEASUREMENTS = ("pid", "owner", "reasons", "settings", "unmatched")


class _Sample(NamedTuple):
    name: str
    help: str
    value: float
    labels: Mapping[str, object] = {}


def print_metrics(client: Client) -> None:
    """Print the metrics. For an absent or stuck daemon, print that it is down.

    Failing instead would leave the last metrics in place, and they would look current.
    """
    try:
        status = client.status()
    except (DaemonUnavailable, DaemonTimeout):
        status = None
    sys.stdout.buffer.write(render(status, client.session_dir).encode())


def render(status: Mapping[str, Any] | None, session_dir: str) -> str:
    """Return the text of the metrics. `status` is None if no daemon answered."""
    # The directory tells apart the daemons of one machine, whose files the collector merges.
    return _text(_samples(status), {"session_dir": session_dir})


def render_jobs(total: Mapping[str, Any]) -> str:
    """Return the totals of a listing of jobs. No label names a job or a user, so they stay few."""
    samples = [
        _Sample("jobs", "Batch jobs in the listed time.", total["jobs"]),
        _Sample("jobs_wasted_core_seconds", "What they wasted.", total["wasted_seconds"] or 0),
    ]
    for name, seconds in total["seconds"].items():
        meaning = "Their allocations, by category."
        samples.append(_Sample("jobs_core_seconds", meaning, seconds, {"category": name}))
    for kind, seconds in total["findings"].items():
        meaning = "What each kind of finding could save."
        samples.append(_Sample("jobs_finding_core_seconds", meaning, seconds, {"kind": kind}))
    return _text(samples, {})


def render_counters(reply: Mapping[str, Any], session_dir: str) -> str:
    """Return the rows of `counters`. Each value is in its `unit`, or else a number of events."""
    samples = []
    for row in reply["rows"]:
        labels = {name: row[name] for name in _COUNTER_LABELS if row.get(name) is not None}
        labels |= {"unit": "nanoseconds"} if is_clock(row["event"]) else {}
        if row["value"] is not None:
            samples.append(_Sample("events_total", "An event's total.", row["value"], labels))
    return _text(samples, {"session_dir": session_dir})


def _text(samples: Iterable[_Sample], shared_labels: Mapping[str, object]) -> str:
    families: dict[str, list[str]] = {}
    for sample in samples:
        name = f"opctl_{sample.name}"
        kind = "counter" if name.endswith("_total") else "gauge"
        lines = families.setdefault(name, [f"# HELP {name} {sample.help}", f"# TYPE {name} {kind}"])
        labels = {**shared_labels, **sample.labels}
        text = ",".join(f'{label}="{_escape(str(value))}"' for label, value in labels.items())
        braces = f"{{{text}}}" if text else ""
        lines.append(f"{name}{braces} {sample.value + 0}")  # Adding makes a bool a number.
    return "".join(f"{line}\n" for lines in families.values() for line in lines)


def _samples(status: Mapping[str, Any] | None) -> Iterator[_Sample]:
    yield _Sample("up", "Whether the daemon answered.", status is not None)
    if status is None:
        return
    yield _Sample("build_info", "The daemon's version.", 1, {"version": status["version"]})
    yield _Sample("running", "Whether profiling is on.", status["state"] == "running")
    yield _Sample("paused", "Whether the counters are lent out.", status["state"] == "paused")
    rates = {event["name"]: event.get("frequency") for event in status["events"]}
    for name, frequency in rates.items():
        yield _Sample("event_info", "An event that is sampled.", 1, {"event": name})
        if frequency:
            meaning = "Samples a second on each CPU."
            yield _Sample("event_frequency_hertz", meaning, frequency, {"event": name})
    for reason, count in sorted(status["reasons"].items()):
        meaning = "Why samples were filtered, dropped, lost or left unknown."
        yield _Sample("reasons_total", meaning, count, {"reason": reason})
    maintenance = {"upkeep_error": status["store"]["problem"]} if "store" in status else {}
    for key, value in {**status, **maintenance}.items():
        if key.endswith("_error"):
            part = key.removesuffix("_error")
            yield _Sample(
                "failing", "Whether a part reports an error.", bool(value), {"part": part}
            )
        elif key not in _NOT_MEASUREMENTS:
            yield from _numbers(key, value)


def _numbers(place: str, value: object) -> Iterator[_Sample]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _numbers(f"{place}.{key}", inner)
    elif isinstance(value, int | float):
        if place in _NUMBERS:
            yield _Sample(*_NUMBERS[place], value)
            return
        name = re.sub(r"[^a-z0-9]+", "_", place.lower())
        if name.endswith("_ns"):  # Prometheus's unit of time is the second.
            name, value = name.removesuffix("ns") + "seconds", value / 1e9
        yield _Sample(name, f"{_escape(place)} of the daemon's status.", value)


def _escape(text: str) -> str:
    """Escape a label or a help text, and make it valid UTF-8, which a path need not be."""
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
