"""A month of a large node, through the real writer and maintenance, on a simulated clock.

Counts are drawn at random from the shape of a real recording. To save time, syncs are skipped, and
until the last day there is a flush a minute and maintenance once a day, to the same effect.
"""

import contextlib
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import opctl
from benchmarks import workloads
from benchmarks.harness import OPCTL, Bench, Figure, output_of, wall_seconds_of
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.settings import Settings
from opcore.store import owned
from opcore.store.entries import On
from opcore.units import SECOND_NS
from opctld.flush.writer import SessionWriter
from opctld.maintenance.scheduler import Maintenance
from opctld.maintenance.tiers import DAY_NS, HOUR_NS, MINUTE_NS
from opctld.resolve.images import Images

DAYS = 30
CPUS = 128
REPEATS = 3
# Blocks are compressed one by one, so drawing from a pool does not flatter their size.
_POOL = 24
_SETTINGS = Settings()
_PERIOD_NS = SECOND_NS // _SETTINGS.frequency

# For each image, the share of all samples at each offset.
Shape = dict[Image, dict[int, float]]


def measure(bench: Bench, days: int = DAYS) -> Iterator[Figure]:
    session_dir = bench.new_folder()
    end_ns = time.time_ns() // HOUR_NS * HOUR_NS
    samples = _simulate(
        session_dir, recorded_shape(bench, session_dir), end_ns - days * DAY_NS, end_ns
    )
    if (found := opctl.load(session_dir).total) != samples:
        raise RuntimeError(f"{samples:,} samples were written, and {found:,} read")
    sizes = [path.stat().st_size for path in session_dir.glob("samples/current/*/*")]
    journal = (session_dir / "samples/current/journal").stat().st_size
    yield Figure(
        f"MB of sample files after {days} days of {CPUS} busy CPUs",
        [sum(sizes) / 1e6],
        200,
        f"{samples:,} samples, just before maintenance; the journal has {journal / 1e6:.1f} MB",
    )
    report = OPCTL, "report", "-l", "--session-dir", session_dir
    for name, ago_ns in (("the last hour", HOUR_NS), ("an old hour", days * DAY_NS - HOUR_NS)):
        start = (end_ns - ago_ns) // SECOND_NS
        hour = "--since", f"@{start}", "--until", f"@{start + 3600}"
        seconds = [wall_seconds_of(*report, *hour) for _ in range(REPEATS * bench.rounds)]
        yield Figure(f"seconds for a report on {name} of that", seconds, 0.5, "wall clock, -l")
    seconds = [wall_seconds_of(*report) for _ in range(REPEATS * bench.rounds)]
    yield Figure("seconds for a report on all of it", seconds, 5, "wall clock, -l")


def recorded_shape(bench: Bench, session_dir: Path) -> Shape:
    """The recording leaves its kept symbols in the store, and is then removed.

    It is too short to reach every instruction of the rare functions. They are all alike, so each
    gets its known weight, spread as the samples within all of them were.
    """
    program = workloads.skewed(bench.folder)
    options = "--event", "cpu-clock", "--frequency", 9999, "--session-dir", session_dir
    output_of(OPCTL, "record", *options, "--", program, 10)
    profile = opctl.load(session_dir)
    shape: Shape = {}
    for series in profile.series:
        shares = shape.setdefault(series.image, {})
        for offset, samples, _ in series.histogram.items():
            shares[offset] = shares.get(offset, 0) + samples / profile.total
    with owned.own(str(session_dir)) as root:
        owned.discard_current(root)

    # The program is position-independent, so its addresses are also its offsets.
    symbols = (line.split() for line in output_of("nm", "-S", program).splitlines())
    extents = {s[3]: (int(s[0], 16), int(s[1], 16)) for s in symbols if len(s) == 4}
    (shares,) = (shares for image, shares in shape.items() if image.path == str(program))
    within: dict[int, float] = defaultdict(float)
    for start, size in (extents[f"f{number}"] for number in range(workloads.FUNCTIONS)):
        for offset in shares.keys() & range(start, start + size):
            within[offset - start] += shares.pop(offset)
    if sum(within.values()) < 0.5:
        raise RuntimeError("the recording's samples are not in the workload's functions")
    ranks = range(1, workloads.FUNCTIONS + 1)
    total = sum(1 / rank for rank in ranks)
    for rank in ranks:
        start, _ = extents[f"f{rank * 997 % workloads.FUNCTIONS}"]
        shares.update({start + step: share / rank / total for step, share in within.items()})
    return shape


def _simulate(session_dir: Path, shape: Shape, start_ns: int, end_ns: int) -> int:
    """Returns the number of samples written."""
    rng = random.Random(0)
    pools = {
        length_ns: [draw(rng, shape, length_ns) for _ in range(_POOL)]
        for length_ns in (MINUTE_NS, _SETTINGS.flush_interval)
    }
    key = Key("cpu-clock", max(shape, key=lambda image: len(shape[image])).path, "/")
    now_ns, total = start_ns, 0
    with contextlib.ExitStack() as stack:
        clock = SimpleNamespace(time_ns=lambda: now_ns)
        stack.enter_context(mock.patch("opctld.flush.writer.time", clock))
        stack.enter_context(mock.patch("os.fdatasync", _skip_sync))
        root = stack.enter_context(owned.own(str(session_dir)))
        writer = SessionWriter(root)
        maintenance = Maintenance(root, writer, Images(root), list)
        events = [{"name": "cpu-clock", "frequency": _SETTINGS.frequency}]
        writer.note(On(host="node", events=events))
        while now_ns < end_ns:
            is_last_day = end_ns - now_ns <= DAY_NS
            if (end_ns - now_ns) % (HOUR_NS if is_last_day else DAY_NS) == 0:
                for _ in maintenance.run(_SETTINGS, now_ns):
                    pass
                if problem := maintenance.status().problem:
                    raise RuntimeError(problem)
            slice_ns = now_ns - now_ns % MINUTE_NS
            length_ns = _SETTINGS.flush_interval if is_last_day else MINUTE_NS
            now_ns += length_ns
            drawn = rng.choice(pools[length_ns])
            stored = sum(histogram.samples for histogram in drawn.values())
            counts = {
                SeriesKey(0, image, slice_ns, MINUTE_NS, key): drawn[image] for image in drawn
            }
            writer.commit(counts, {"stored": stored})
            total += stored
    return total


def draw(rng: random.Random, shape: Shape, length_ns: int) -> dict[Image, Histogram]:
    samples = CPUS * length_ns / _PERIOD_NS
    drawn = {}
    for image, shares in shape.items():
        counts = ((offset, _poisson(rng, samples * share)) for offset, share in shares.items())
        drawn[image] = Histogram((offset, n, n * _PERIOD_NS) for offset, n in counts if n)
    return {image: histogram for image, histogram in drawn.items() if histogram.samples}


def _poisson(rng: random.Random, mean: float) -> int:
    if mean > 30:
        return max(round(rng.gauss(mean, math.sqrt(mean))), 0)
    count, elapsed = 0, rng.expovariate(1)
    while elapsed < mean:
        count, elapsed = count + 1, elapsed + rng.expovariate(1)
    return count


def _skip_sync(_: int) -> None:
    """Unlike a mock, it does not remember its hundred thousand calls."""
