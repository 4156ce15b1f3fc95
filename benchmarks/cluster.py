"""A report by symbol over a thousand nodes, each with an hour that maintenance has compacted.

A few nodes go through the real writer and maintenance, without syncs. The rest are renamed copies.
"""

import json
import os
import random
import shutil
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import opctl
from benchmarks.harness import OPCTL, Bench, Figure, output_of, wall_seconds_of
from benchmarks.history import CPUS, Shape, draw, recorded_shape
from opanalysis.symbols.function import Function
from opanalysis.symbols.namer import Namer
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.settings import Settings
from opcore.store import blocks, journal, kept, owned
from opcore.store.entries import On
from opctld.flush.writer import SessionWriter
from opctld.maintenance.scheduler import Maintenance
from opctld.maintenance.tiers import DAY_NS, HOUR_NS, MINUTE_NS
from opctld.resolve.images import Images

NODES = 1000
_MODELS = 4
_POOL = 6
_SETTINGS = Settings()
# In a small process of its own, because a child's peak starts at its parent's.
_PEAK_KIB = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(bench: Bench, nodes: int = NODES) -> Iterator[Figure]:
    folder = bench.new_folder()
    samples = generate(bench, folder, nodes)
    few = nodes // 10
    report = OPCTL, "report", "-l", "--session-dir"
    everyone, some = folder / "*", folder / "*0"
    if (found := json.loads(output_of(*report, everyone, "--json"))["total"]) != samples:
        raise RuntimeError(f"{samples:,} samples were written, and {found:,} read")

    seconds = [wall_seconds_of(*report, everyone) for _ in range(bench.rounds)]
    detail = f"wall clock, -l; {samples:,} samples, an hour of {CPUS} busy CPUs on each"
    yield Figure(f"seconds for a report by symbol over {nodes:,} nodes", seconds, 10, detail)
    peak_kib = int(output_of(sys.executable, "-c", _PEAK_KIB, *report, everyone))
    yield Figure("MB for that report", [peak_kib * 1024 / 1e6], 500, "peak RSS")
    base = statistics.median(wall_seconds_of(*report, some) for _ in range(bench.rounds))
    yield Figure(
        f"its time as a multiple of that for {few:,} nodes",
        [one / base for one in seconds],
        nodes / few,
        f"{base:.2f} s for {few:,} nodes",
    )
    yield _repeats(everyone)


def generate(bench: Bench, folder: Path, nodes: int) -> int:
    """Returns the number of samples."""
    shape = recorded_shape(bench, recording := bench.new_folder())
    start_ns = time.time_ns() // HOUR_NS * HOUR_NS - 2 * DAY_NS
    models = []
    for seed in range(_MODELS):
        shutil.copytree(recording, model := bench.new_folder(), dirs_exist_ok=True)
        models.append((model, _write_hour(model, shape, start_ns, random.Random(seed))))
    total = 0
    for number in range(nodes):
        model, samples = models[number // 10 % _MODELS]
        shutil.copytree(model, node := folder / f"node{number:04}", copy_function=_copy)
        _rename_host(node / "samples/current/journal", node.name)
        total += samples
    return total


def _copy(source: str, target: str) -> None:
    """What is read of every node is its own. Links for the rest save most of a gigabyte."""
    if "/samples/" in source:
        shutil.copy(source, target)
    else:
        os.link(source, target)


def _write_hour(session_dir: Path, shape: Shape, start_ns: int, rng: random.Random) -> int:
    pool = [draw(rng, shape, MINUTE_NS) for _ in range(_POOL)]
    key = Key("cpu-clock", max(shape, key=lambda image: len(shape[image])).path, "/")
    now_ns, total = start_ns, 0
    clock = SimpleNamespace(time_ns=lambda: now_ns)
    with (
        mock.patch("opctld.flush.writer.time", clock),
        mock.patch("os.fdatasync"),
        mock.patch("os.fsync"),
        owned.own(str(session_dir)) as root,
    ):
        writer = SessionWriter(root)
        events = [{"name": "cpu-clock", "frequency": _SETTINGS.frequency}]
        writer.note(On(host="model", events=events))
        for slice_ns in range(start_ns, start_ns + HOUR_NS, MINUTE_NS):
            now_ns, drawn = slice_ns + MINUTE_NS, rng.choice(pool)
            stored = sum(histogram.samples for histogram in drawn.values())
            counts = {
                SeriesKey(0, image, slice_ns, MINUTE_NS, key): drawn[image] for image in drawn
            }
            writer.commit(counts, {"stored": stored})
            total += stored
        now_ns += DAY_NS + HOUR_NS
        for _ in Maintenance(root, writer, Images(root), list).run(_SETTINGS, now_ns):
            pass
    if {series.duration_ns for series in opctl.load(session_dir).series} != {HOUR_NS}:
        raise RuntimeError("maintenance did not compact the hour")
    return total


def _rename_host(path: Path, host: str) -> None:
    pieces = [blocks.preamble(journal.MAGIC)]
    for block in blocks.scan(path.read_bytes(), journal.MAGIC, str(path)).blocks:
        entry = journal.decode_entry(block)
        if isinstance(entry, On):
            entry.host = host
        pieces.append(journal.encode_entry(entry, block.sequence))
    path.write_bytes(b"".join(pieces))


def _repeats(nodes: Path) -> Figure:
    """Counts the readings of each kept file, and the namings of each offset."""
    named: Counter[tuple[int, int]] = Counter()
    function_at = Namer.function_at

    def counted(namer: Namer, offset: int) -> Function:
        named[id(namer), offset] += 1
        return function_at(namer, offset)

    with (
        mock.patch.object(kept, "load", wraps=kept.load) as load,
        mock.patch.object(Namer, "function_at", counted),
    ):
        opctl.load(nodes, by="symbol").rows("image,symbol")
    if not named:
        raise RuntimeError("no offset was named through Namer.function_at")
    read = Counter(call.args[1] for call in load.call_args_list)
    return Figure(
        "times that a kept file was read, or an offset named",
        [max(*read.values(), *named.values())],
        1,
        f"the most, among {len(read)} kept files and {len(named):,} offsets",
    )
