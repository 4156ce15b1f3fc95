"""Names generated code from the perf map that its process left, if that can be the right one.

A map has no times. One that was written once, or only appended to, names all samples. One that
replaced an earlier map names only the samples after it.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

from opcollect import perfmap
from opcollect.perfdata import inodes
from opcollect.perfdata.clock import DRIFT
from opcollect.perfdata.header import Header
from opcollect.perfdata.origin import Origin
from opcollect.perfdata.records import Decoder
from opcollect.perfdata.stream import Stream
from opcollect.perfdata.survey import Survey
from opcore.filetimes import TICK_NS, birth_ns, latest_ns
from opcore.units import SECOND_NS

# A process that outlives the recording may be asked for its map afterwards.
_SLACK_NS = 30 * SECOND_NS
_RANGE = re.compile(rb"((?:0x)?[0-9a-fA-F]{1,16}) +((?:0x)?[0-9a-fA-F]{1,16}) ")
# The JVM spells its lines so. It never appends, but writes all of the map each time.
_JVM_LINE = re.compile(rb"0x[0-9a-f]{16} 0x[0-9a-f]{16} ")
_TAIL_BYTES = 64 * 1024
# A runtime writes a whole map at no less than a megabyte a second.
_NS_A_BYTE = 1000


class PerfMaps:
    """The perf maps of a recording's processes.

    One under `root` is trusted. One in this machine's /tmp may be a later process's of that pid.
    `rewritten` has, by pid, the time of the recording from which a rewritten map holds.
    """

    def __init__(self, origin: Origin, survey: Survey) -> None:
        self._origin, self._survey = origin, survey
        self.rewritten: dict[int, int] = {}

    def find_rewritten(self, header: Header, streams: list[Stream]) -> None:
        """Find the maps whose earlier content was replaced, and not just added to.

        The last line that is appended to a map is written before its code runs. So if that code
        was sampled before the last write, the map was written anew.
        """
        clock, first = self._origin.clock, self._survey.first_time
        written: dict[int, int] = {}
        last_ranges: dict[int, tuple[int, int]] = {}
        for pid in self._survey.jit_pids:
            with self._open(pid) as file:
                if file is None or not self._was_written_again(file):
                    continue
                status = os.fstat(file.fileno())
                written[pid] = status.st_mtime_ns
                file.seek(max(status.st_size - _TAIL_BYTES, 0))
                line = file.read(_TAIL_BYTES).rpartition(b"\n")[0].rpartition(b"\n")[2]
                if _JVM_LINE.match(line):
                    self.rewritten[pid] = 0
                elif bounds := _range_of(line):
                    last_ranges[pid] = bounds
        for pid, time in _first_hits(header, streams, last_ranges):
            if clock.latest(time) < written[pid] and not self._is_reused(pid, *last_ranges[pid]):
                self.rewritten[pid] = 0
        for pid in self.rewritten:
            elapsed_ns = latest_ns(written[pid]) - clock.earliest(first)
            self.rewritten[pid] = first + int(elapsed_ns * (1 + 2 * DRIFT))

    def names_of(
        self,
        pid: int,
        started: int,
        addresses: list[int],
        since: int,
        inherited: Mapping[int, bytes],
    ) -> dict[int, bytes]:
        """Name sorted addresses that were sampled after `since`. Times are the recording's."""
        if since < self.rewritten.get(pid, 0):
            return dict.fromkeys(inherited, b"")
        with self._open_own(pid, started) as file:
            return perfmap.look_up(file, addresses, 0, b"", inherited)[0] if file else {}

    def has_map(self, pid: int, started: int) -> bool:
        with self._open_own(pid, started) as file:
            return file is not None

    def names_at_fork(
        self,
        pid: int,
        started: int,
        addresses: list[int],
        forked_at: int,
        inherited: Mapping[int, bytes],
        *,
        has_own_map: bool,
    ) -> dict[int, bytes]:
        """Return what sorted addresses held when the process forked.

        If the child `has_own_map`, it lists what it generates, and all else is from before that.
        """
        if forked_at < self.rewritten.get(pid, 0):
            return dict.fromkeys(inherited, b"")
        with self._open_own(pid, started) as file:
            if file is None:
                return {}
            status, forked_ns = os.fstat(file.fileno()), self._origin.clock.earliest(forked_at)
            changed_by_ns = latest_ns(status.st_mtime_ns)
            sizes = status.st_size if changed_by_ns < forked_ns else 0, status.st_size
            trusts_rest = has_own_map or changed_by_ns - TICK_NS <= forked_ns
            return perfmap.look_up_at_fork(file, addresses, sizes, trusts_rest, inherited)[0]

    @contextlib.contextmanager
    def _open_own(self, pid: int, started: int) -> Iterator[BinaryIO | None]:
        with self._open(pid) as file:
            is_own = file and (
                self._origin.root is not None
                or self._can_have_written(pid, started, os.fstat(file.fileno()).st_mtime_ns)
            )
            yield file if is_own else None

    @contextlib.contextmanager
    def _open(self, pid: int) -> Iterator[BinaryIO | None]:
        root = self._origin.root
        is_at_hand = root is not None or self._origin.is_this_boot
        paths = [f"{root or ''}/tmp/perf-{pid}.map"] if is_at_hand else []
        with inodes.opened(paths, os.O_NOFOLLOW) as files:
            yield next(files, None)

    def _was_written_again(self, file: BinaryIO) -> bool:
        """Whether it was written to once the recording had begun, other than to create it."""
        status, born_ns = os.fstat(file.fileno()), birth_ns(file.fileno())
        return (
            born_ns is not None
            and latest_ns(born_ns) + TICK_NS + status.st_size * _NS_A_BYTE < status.st_mtime_ns
            and latest_ns(status.st_mtime_ns) > self._origin.clock.earliest(self._survey.first_time)
        )

    def _is_reused(self, pid: int, start: int, end: int) -> bool:
        """Whether an earlier line overlaps the last, so that the samples may be of its code."""
        with self._open(pid) as file:
            lines = iter(lambda: file.readline(_TAIL_BYTES) if file else b"", b"")
            ranges = filter(None, map(_range_of, lines))
            return sum(low < end and start < high for low, high in ranges) > 1

    def _can_have_written(self, pid: int, started: int, written_ns: int) -> bool:
        origin = self._origin
        if started and latest_ns(written_ns) < origin.clock.earliest(started):
            return False
        if ended := self._survey.lifetimes.exit_of(pid, started):
            return written_ns <= origin.clock.latest(ended)
        if written_ns <= origin.end_ns + _SLACK_NS:
            return True
        import psutil  # Only a process that has outlived its recording pays for this.

        try:
            return psutil.Process(pid).create_time() * SECOND_NS < origin.end_ns
        except psutil.Error:
            return False


def _range_of(line: bytes) -> tuple[int, int] | None:
    found = _RANGE.match(line)
    return (int(found[1], 16), int(found[1], 16) + int(found[2], 16)) if found else None


def _first_hits(
    header: Header, streams: list[Stream], ranges: dict[int, tuple[int, int]]
) -> Iterable[tuple[int, int]]:
    """Return the time of each pid's first sample in its range. That takes a pass of its own."""
    hits: dict[int, int] = {}
    for stream in streams if ranges else ():
        decoder = Decoder(header.events, None)
        decoder.watch(ranges)
        for run in stream.runs():
            decoder.decode(run)
        for pid, time in decoder.first_hits.items():
            hits[pid] = min(hits.get(pid, time), time)
    return hits.items()
