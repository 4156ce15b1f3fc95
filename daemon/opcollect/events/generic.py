"""The events of linux/perf_event.h, which the kernel maps to each CPU's own codes."""

from collections.abc import Iterator
from typing import NamedTuple

from opcollect.events.codes import CACHE, HARDWARE, SOFTWARE


class Generic(NamedTuple):
    name: str
    type: int
    config: int
    description: str


def _cache_events() -> Iterator[Generic]:
    caches = {
        "L1-dcache": "first-level data cache",
        "L1-icache": "first-level instruction cache",
        "LLC": "last-level cache",
        "dTLB": "data TLB",
        "iTLB": "instruction TLB",
        "branch": "branch predictor",
        "node": "local NUMA node",
    }
    operations = {"load": "loads", "store": "stores", "prefetch": "prefetches"}
    for number, (cache, meaning) in enumerate(caches.items()):
        for kind, (one, many) in enumerate(operations.items()):
            config, subject = number | kind << 8, many.capitalize()
            yield Generic(f"{cache}-{many}", CACHE, config, f"{subject} that ask the {meaning}")
            yield Generic(
                f"{cache}-{one}-misses",
                CACHE,
                config | 1 << 16,
                f"{subject} that miss the {meaning}",
            )


EVENTS = (
    Generic("cycles", HARDWARE, 0, "Clock cycles of a core that is not halted"),
    Generic("instructions", HARDWARE, 1, "Instructions retired"),
    Generic("cache-references", HARDWARE, 2, "Cache accesses, on most CPUs to the last level"),
    Generic("cache-misses", HARDWARE, 3, "Cache misses, on most CPUs in the last level"),
    Generic("branches", HARDWARE, 4, "Branch instructions retired"),
    Generic("branch-misses", HARDWARE, 5, "Branches that were mispredicted"),
    Generic("bus-cycles", HARDWARE, 6, "Cycles of the bus clock"),
    Generic("stalled-cycles-frontend", HARDWARE, 7, "Cycles spent waiting for instructions"),
    Generic("stalled-cycles-backend", HARDWARE, 8, "Cycles spent waiting for data or a unit"),
    Generic("ref-cycles", HARDWARE, 9, "Cycles at a fixed rate, whatever the core's frequency"),
    Generic("cpu-clock", SOFTWARE, 0, "Nanoseconds on a CPU, by a timer that needs no PMU"),
    Generic("task-clock", SOFTWARE, 1, "Nanoseconds for which a task ran"),
    Generic("page-faults", SOFTWARE, 2, "Page faults of any kind"),
    Generic("context-switches", SOFTWARE, 3, "Switches from one task to another"),
    Generic("cpu-migrations", SOFTWARE, 4, "Moves of a task to another CPU"),
    Generic("minor-faults", SOFTWARE, 5, "Page faults served from memory"),
    Generic("major-faults", SOFTWARE, 6, "Page faults that waited for I/O"),
    Generic("alignment-faults", SOFTWARE, 7, "Unaligned accesses that the kernel fixed up"),
    Generic("emulation-faults", SOFTWARE, 8, "Instructions that the kernel emulated"),
    *_cache_events(),
)
ALIASES = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "idle-cycles-frontend": "stalled-cycles-frontend",
    "idle-cycles-backend": "stalled-cycles-backend",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}
# Without a mask these are generic, so that they work on every CPU. With one they are libpfm's.
PORTABLE = {"cpu_clk_unhalted": "cycles", "inst_retired": "instructions"}
_BY_NAME = {event.name.lower(): event for event in EVENTS}


def find(name: str) -> Generic | None:
    """Return the event with this name or alias, given in lower case."""
    return _BY_NAME.get(ALIASES.get(name) or PORTABLE.get(name, name))
