"""The second pass: hands the drain each record once nothing earlier is left in the file."""

import bisect
import heapq
from itertools import chain, islice
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from opcollect.drain.drain import Drain
from opcollect.perfdata import processes, queues
from opcollect.perfdata.collector import Collector
from opcollect.perfdata.header import Header, Unsupported
from opcollect.perfdata.processes import Record, Translator
from opcollect.perfdata.records import Decoder
from opcollect.perfdata.stream import Stream
from opcollect.perfdata.survey import Survey

# Enough for two rounds of perf's usual rings on a thousand CPUs. Buffers grow by doubling, so this
# stays below a power of two.
MAX_HELD_BYTES = 10**9
_BATCH_BYTES = 256 * 1024
_BYTES_A_RECORD = 200
_RECORDS_A_LOAD = queues.MAX_LOAD_BYTES // 8192
_time_of = itemgetter(0)


class Replay:
    """Feeds the drain. Samples need no order among themselves: each is resolved at its own time.

    At each of the times `flushes`, the samples up to it are flushed apart from those after it.
    """

    def __init__(
        self,
        drain: Drain,
        translator: Translator,
        collector: Collector,
        survey: Survey,
        shift: int,
        flushes: list[int],
    ) -> None:
        self._drain, self._translator, self._collector = drain, translator, collector
        self._survey, self._shift = survey, shift
        self._process_ring, self._sample_ring = queues.new_ring(), queues.new_ring()
        self._queues: dict[object, queues.SampleQueue] = {}
        self._records: list[Record] = []
        self._record_bytes = 0
        self._flushes = sorted(flushes, reverse=True)
        self._now = 0
        drain.set_rings([self._process_ring], [self._sample_ring])

    def run(
        self, header: Header, streams: list[Stream], architecture: int | None, *, by_cpu: bool
    ) -> None:
        self._adopt_kernel_threads()
        watermarks = self._survey.watermarks
        runs = [stream.runs() for stream in streams]
        decoders = [Decoder(header.events, architecture) for _ in streams]
        for decoder in decoders:
            decoder.convert_into(
                self._queues,
                shift=self._shift,
                floor=self._survey.first_time,
                separates_cpus=by_cpu,
            )
        # The stream that holds the others back is read next: its watermark, index and next run.
        waiting = sorted(
            (times[0], index, 0) for index, times in enumerate(watermarks) if times[1:]
        )
        left = 0
        while waiting:
            _, index, position = heapq.heappop(waiting)
            if (run := next(runs[index], None)) is None:
                raise ValueError("it has changed while it was being read")
            records = [r for r in decoders[index].decode(run) if r[1] in processes.ORDERED]
            self._records += records
            self._record_bytes += _size_of(records)
            if position + 2 < len(watermarks[index]):
                heapq.heappush(waiting, (watermarks[index][position + 1], index, position + 1))
            # What stays is gone through each time, so wait until as much again has come.
            if (
                waiting
                and waiting[0][0]
                and self._held() >= min(2 * left + _BATCH_BYTES, MAX_HELD_BYTES)
            ):
                self._advance(min(waiting[0][0] - 1, self._survey.last_time))
                left = self._held()
            if self._held() > MAX_HELD_BYTES:
                raise Unsupported(
                    "is too far out of order to be sorted in 1 GB of memory",
                    "sort it with `perf inject -b`, or record with a smaller --mmap-pages",
                )
        self._advance(self._survey.last_time)
        self._collector.flush()

    def _held(self) -> int:
        samples = sum(queue.size for queue in self._queues.values())
        return samples + self._record_bytes

    def _advance(self, until: int) -> None:
        """Give the drain everything up to a time of the file's."""
        while self._flushes and self._flushes[-1] <= until:
            self._feed(self._flushes[-1])
            self._collector.flush()
            self._collector.since = self._flushes.pop()
        self._feed(until)

    def _feed(self, until: int) -> None:
        now = max(until + self._shift, 1)
        self._records.sort(key=_time_of)
        due = bisect.bisect_right(self._records, until, key=_time_of)
        translated = chain.from_iterable(map(self._translate, islice(self._records, due)))
        while load := list(islice(translated, _RECORDS_A_LOAD)):
            queues.load(self._process_ring, b"".join(load))
            self._drain.track(now)
            self._collector.learn_cgroups()
        self._record_bytes -= _size_of(self._records[:due])
        del self._records[:due]
        # The drain forgets what is a second older than its clock, so that moves only at the end.
        for queue in self._queues.values():
            while queue.unload(self._sample_ring, now):
                self._drain.drain(self._now)
                self._collector.after_pass(self._now)
        self._now = now
        self._drain.drain(now)

    def _translate(self, record: Record) -> list[bytes]:
        time = _time_of(record)
        return self._translator.translate(record, time + self._shift if time else 1)

    def _adopt_kernel_threads(self) -> None:
        for pid in self._survey.kernel_threads - {0, 2**32 - 1}:
            snapshot: Any = SimpleNamespace(
                **dict.fromkeys(("started_ns", "parent_pid", "real_uid", "effective_uid"), 0),
                pid=pid,
                begun_ns=1,
                ended_ns=1,
                membership=0,
                app=None,
                mappings=(),
            )
            self._drain.processes.adopt(snapshot)


def _size_of(records: list[Record]) -> int:
    return sum(len(record[3]) + _BYTES_A_RECORD for record in records)
