"""A year of one node's jobs and a week of a cluster's, through the real writer and maintenance.

One recorded job is replayed under other numbers, owners, builds and times. To save time, syncs are
skipped, and several jobs share a flush.
"""

import contextlib
import os
import shutil
import statistics
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import opctl
from benchmarks import workloads
from benchmarks.harness import OPCTL, Bench, Figure, output_of, wall_seconds_of
from opanalysis.summary.judge import Judge
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import Counts, SeriesKey
from opcore.settings import Settings
from opcore.store import kept, layout, owned
from opcore.store.entries import On
from opcore.store.folder import Folder
from opcore.store.job_files import JobReader
from opcore.units import SECOND_NS
from opctld.flush.writer import SessionWriter
from opctld.jobs.meter import Measurement
from opctld.jobs.monitor import JobMonitor
from opctld.maintenance.scheduler import Maintenance
from opctld.maintenance.tiers import DAY_NS, MINUTE_NS
from opctld.resolve.images import Images

JOBS_A_YEAR, JOBS_A_BUILD, OWNERS = 100_000, 3, 20
NODES, JOBS_A_NODE_DAY = 1000, 10
REPEATS = 3
_FLUSHES_A_DAY = 6
# As many as a job of two hours gets.
_REVISIONS = 10
_REPLAYED_JOBS = 20_000
_NOW_NS = time.time_ns() // MINUTE_NS * MINUTE_NS


class Replay:
    """Writes copies of one recording as jobs."""

    def __init__(self, bench: Bench) -> None:
        self._recorded = bench.new_folder()
        self._program = str(workloads.skewed(bench.folder))
        options = "--event", "cpu-clock", "--frequency", 199, "--keep", "symbols"
        output_of(
            OPCTL, "record", *options, "--session-dir", self._recorded, "--", self._program, 3
        )
        profile = opctl.load(self._recorded)
        (self._record,) = profile.coverage.records_of(None)
        (node,) = Judge(profile).judge(profile.series, [self._record]).nodes.values()
        self.verdict = node.encode()
        self._histograms: dict[Image, Histogram] = {}
        for series in profile.series:
            self._histograms.setdefault(series.image, Histogram()).add(series.histogram)

    @contextlib.contextmanager
    def writer(self, path: Path, host: str, start_ns: int) -> Iterator[SessionWriter]:
        self._now_ns = start_ns
        with (
            mock.patch("os.fsync"),
            mock.patch("os.fdatasync"),
            mock.patch("opctld.flush.writer.time", SimpleNamespace(time_ns=lambda: self._now_ns)),
            owned.own(str(path)) as root,
        ):
            writer = SessionWriter(root)
            writer.note(On(host=host, events=[{"name": "cpu-clock", "frequency": 199}]))
            writer.commit()
            yield writer

    def keep_symbols(self, root: Folder) -> None:
        for path in self._recorded.glob(f"{layout.IMAGES}/*{kept.SUFFIX}"):
            kept.store_unsynced(root.path, path.read_bytes())

    def flush(
        self,
        writer: SessionWriter,
        host: str,
        starts: dict[int, int],
        at_ns: int,
        revisions: int = 1,
    ) -> None:
        """Write the jobs with these numbers and starts, each in that many revisions."""
        counts: Counts = {}
        measurements = []
        for number, start_ns in starts.items():
            owner, times = owner_of(number), (start_ns // MINUTE_NS * MINUTE_NS, MINUTE_NS)
            for image, histogram in self._histograms.items():
                if image.path == self._program:
                    image = image._replace(build=f"{number // (OWNERS * JOBS_A_BUILD):040x}")
                key = Key("cpu-clock", self._program, job=str(number))
                counts[SeriesKey(owner, image, *times, key)] = histogram
            record = self._record.replace(
                job=str(number), host=host, owner=owner, command=None, exit_status=None
            )
            record.start_ns, record.end_ns = start_ns, start_ns + self._record.elapsed_ns
            measurements.append(Measurement(record, Counter()))
        self._now_ns = at_ns
        for share in range(1, revisions):
            writer.job_records.note(
                Measurement(record.replace(is_running=True, cpu_ns=share), initial)
                for record, initial in measurements
            )
            writer.job_records.hurry(None)
            writer.commit_job_records()
        writer.job_records.note(measurements)
        writer.job_records.note([])
        writer.commit(counts, {"stored": sum(one.samples for one in counts.values())})


def owner_of(number: int) -> int:
    return number % OWNERS and 61000 + number % OWNERS


def measure(bench: Bench) -> Iterator[Figure]:
    replay = Replay(bench)
    yield from _year(bench, replay)
    yield from _week(bench, replay)
    yield from _growth(bench)


def _year(bench: Bench, replay: Replay) -> Iterator[Figure]:
    times: dict[str, list[list[float]]] = {}
    with contextlib.ExitStack() as stack:
        commands = []
        for jobs in (JOBS_A_YEAR // 10, JOBS_A_YEAR):
            path = bench.new_folder()
            last_start_ns = _write_year(replay, path, jobs)
            client = stack.enter_context(opctl.Client(path))
            archives = f"{bench.new_folder()}/%U"
            client.start(image="/nothing", job_archives=archives, max_disk="none")
            stack.callback(client.shutdown)
            while not client.status()["store"]["passes"]:
                time.sleep(1)
            where, since = ("--session-dir", path), f"@{last_start_ns // SECOND_NS}"
            commands.append(
                {
                    "report -l": ("report", "-l", "--job", jobs, *where),
                    "summary": ("summary", "--job", jobs, *where),
                    "summary, half a year back": ("summary", "--job", jobs // 2, *where),
                    "epilog": ("handover", "--job", jobs, "--user", 0, "--since", since, *where),
                }
            )
        for _ in range(REPEATS * bench.rounds):
            for name in commands[0]:
                pair = [wall_seconds_of(OPCTL, *of_store[name]) for of_store in commands]
                times.setdefault(name, []).append(pair)
    for name, pairs in times.items():
        small = statistics.median(pair[0] for pair in pairs)
        yield Figure(
            f"one job's {name}, with ten times the jobs and builds",
            [large / small for small, large in pairs],
            1.3,
            f"{JOBS_A_YEAR:,} jobs beside {JOBS_A_YEAR // 10:,}, which takes {small:.2f} s",
        )
        builds = JOBS_A_YEAR // JOBS_A_BUILD
        yield Figure(
            f"seconds for that {name}", [pair[1] for pair in pairs], 1, f"{builds:,} builds"
        )


def _write_year(replay: Replay, path: Path, jobs: int) -> int:
    """Number the jobs from 1, and return when the last began."""
    first_ns, step_ns = _NOW_NS - 365 * DAY_NS, (365 * DAY_NS - 10 * MINUTE_NS) // jobs
    a_flush = max(jobs // 365 // _FLUSHES_A_DAY, 1)
    with replay.writer(path, layout.host_name(), first_ns) as writer:
        replay.keep_symbols(writer.root)
        at_ns = first_ns
        for first in range(1, jobs + 1, a_flush):
            numbers = range(first, min(first + a_flush, jobs + 1))
            starts = {number: first_ns + number * step_ns for number in numbers}
            end_ns = starts[numbers[-1]] + MINUTE_NS
            # The last day's journal is not compacted yet, and has a flush every 10 s.
            for empty_ns in range(max(at_ns, _NOW_NS - DAY_NS), end_ns, 10 * SECOND_NS):
                replay.flush(writer, layout.host_name(), {}, empty_ns)
            replay.flush(writer, layout.host_name(), starts, at_ns := end_ns)
        maintenance = Maintenance(writer.root, writer, Images(writer.root), list)
        for _ in maintenance.run(Settings(max_disk=0), _NOW_NS):
            pass
    return first_ns + jobs * step_ns


def _week(bench: Bench, replay: Replay) -> Iterator[Figure]:
    """Half of each node's jobs are its own, and it shares the others with seven more nodes."""
    top, first_ns = bench.new_folder(), _NOW_NS - 7 * DAY_NS + 60 * MINUTE_NS
    step_ns = DAY_NS // (JOBS_A_NODE_DAY + 1)
    for node in range(NODES):
        host = f"node{node:04}"
        with replay.writer(top / host, host, first_ns) as writer:
            for day in range(7):
                turns = range(day * JOBS_A_NODE_DAY, (day + 1) * JOBS_A_NODE_DAY)
                starts = {
                    (NODES + 1) * turn + (node // 8 * 8 if turn % 2 else node): first_ns
                    + turn * step_ns
                    for turn in turns
                }
                replay.flush(writer, host, starts, max(starts.values()) + MINUTE_NS, _REVISIONS)
                for number in starts:
                    writer.add_verdict(str(number), replay.verdict)
    command = (
        OPCTL,
        "jobs",
        "--session-dir",
        f"{top}/*",
        "--since",
        "7 days ago",
        "--sort",
        "wasted",
    )
    rows = len(output_of(*command).splitlines()) - 1
    yield Figure(
        f"seconds to rank a week of {NODES:,} nodes",
        [wall_seconds_of(*command) for _ in range(bench.rounds)],
        10,
        f"{rows:,} jobs in {7 * NODES * JOBS_A_NODE_DAY:,} records, with the epilogs' verdicts",
    )


def _growth(bench: Bench) -> Iterator[Figure]:
    """Replay jobs through the daemon's monitor and writer. Plain folders stand in for cgroups."""
    top, sizes = bench.new_folder(), []
    with (
        mock.patch("opcollect.perf.cgroups.hierarchies", return_value=[str(top)]),
        mock.patch("os.fsync", int),  # A Mock would remember each call.
        mock.patch("os.fdatasync", int),
        owned.own(str(bench.new_folder())) as root,
    ):
        monitor, writer = JobMonitor(), SessionWriter(root)
        monitor.begin(Settings(job_pattern=(r"/job_(\d+)",)))
        tracemalloc.start()
        for first in range(0, _REPLAYED_JOBS, 100):
            folders = [top / f"job_{number}" for number in range(first, first + 100)]
            for folder in folders:
                folder.mkdir()
                (folder / "cgroup.procs").write_text(str(os.getppid()))
            monitor.refresh()
            for folder in folders:
                shutil.rmtree(folder)
            monitor.refresh()
            writer.job_records.note(monitor.measurements())
            writer.commit_job_records()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        with layout.open_session(root, layout.CURRENT) as session:
            stored = len(JobReader(session).between())
    tenth = len(sizes) // 10
    half, last = min(sizes[4 * tenth : 5 * tenth]), min(sizes[-tenth:])
    yield Figure(
        f"MB of growth in the second half of {_REPLAYED_JOBS:,} jobs",
        [(last - half) / 1e6],
        0.5,
        f"of Python's heap; {stored:,} jobs have a record",
    )
